"""Whether a model's fills are better at the same variety: metrics, the temperature sweep and the report.

Everything here works on text, so models with different tokenizers fill the same blanks and meet the same judge.
"""
