"""What the curves say, in plain words."""

from typing import Any

_COVERAGE = 1.05  # reverse perplexity above this many times the baseline's is worth a mention
_SHORTEST, _LONGEST = 0.8, 1.25  # and so are fills outside these multiples of the real length


def curve_name(curve: dict[str, Any]) -> str:
    if curve["num_candidates"] > 1:
        return f"{curve['model']}, best of {curve['num_candidates']}"
    return curve["model"]


def verdicts(curves: list[dict[str, Any]]) -> list[str]:
    """A few sentences for each curve. The first is the baseline."""
    return [_verdict(curve, baseline=curves[0]) for curve in curves]


def _verdict(curve: dict[str, Any], baseline: dict[str, Any]) -> str:
    name, own = curve_name(curve), curve["headline"]
    if "same_generator_as" in curve:
        return f"{name}: no gain. It has the same generator as {curve['same_generator_as']}, and so the same fills."
    if own is None:
        return f"{name}: no gain. At no temperature are its fills as varied as the real text."

    figure = f"Judge perplexity at the real text's variety is {own['judge_perplexity']:.1f}"
    bits = f"That is {own['bits_per_character']:.3f} bits per character"
    if "ratio" in own:
        sentences = [
            f"{name}: {_outcome([own['ratio_interval'], own['bits_ratio_interval']])}.",
            f"{figure}, {_change(own['ratio'], own['ratio_interval'])}.",
            f"{bits}, {_change(own['bits_ratio'], own['bits_ratio_interval'])}.",
        ]
        lost = own["reverse_perplexity"] / baseline["headline"]["reverse_perplexity"]
        if lost > _COVERAGE:
            sentences.append(f"Reverse perplexity is {lost - 1:.1%} higher, so it covers less of the real text.")
    else:
        low, high = own["interval"]
        role = "the baseline" if curve is baseline else "not comparable, as the baseline has no headline"
        sentences = [f"{name}: {role}.", f"{figure} ({low:.1f} to {high:.1f}).", f"{bits}."]
    if not _SHORTEST <= own["length_ratio"] <= _LONGEST:
        sentences.append(f"Its fills are {own['length_ratio']:.2f} times the real length, which moves the figure.")
    return " ".join(sentences)


def _change(ratio: float, interval: list[float]) -> str:
    low, high = interval
    return f"{ratio - 1:+.1%} against the baseline (95% interval {low - 1:+.1%} to {high - 1:+.1%})"


def _outcome(intervals: list[list[float]]) -> str:
    """A gain in perplexity alone may be no more than longer words."""
    if all(high < 1 for _, high in intervals):
        return "gain"
    if all(low > 1 for low, _ in intervals):
        return "no gain, and worse"
    return "no gain"
