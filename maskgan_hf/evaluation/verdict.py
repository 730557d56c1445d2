"""What the curves say, in plain words."""

from typing import Any

_COVERAGE = 1.05  # reverse perplexity above this many times the baseline's is worth a mention
_LENGTHS = 0.8, 1.25


def curve_name(curve: dict[str, Any]) -> str:
    return curve["model"] + (f", best of {curve['num_candidates']}" if curve["num_candidates"] > 1 else "")


def verdicts(curves: list[dict[str, Any]]) -> list[str]:
    """A sentence or two for each curve. The first is the baseline."""
    return [" ".join(filter(None, _verdict(curve, curves[0]))) for curve in curves]


def _verdict(curve: dict[str, Any], baseline: dict[str, Any]) -> list[str]:
    name, own = curve_name(curve), curve["headline"]
    if own is None:
        return [f"{name}: no gain. At no temperature are its fills as varied as the real text."]
    figure = f"Judge perplexity at the real text's variety is {own['judge_perplexity']:.1f}"
    short_or_long = not _LENGTHS[0] <= own["length_ratio"] <= _LENGTHS[1]
    caveat = f"Its fills are {own['length_ratio']:.2f} times the real length, which moves the figure." * short_or_long
    if "ratio" not in own:
        low, high = own["interval"]
        return [
            f"{name}: {'the baseline' if curve is baseline else 'not comparable, as the baseline has no headline'}.",
            f"{figure} ({low:.1f} to {high:.1f}).",
            caveat,
        ]
    low, high = own["ratio_interval"]
    lost = own["reverse_perplexity"] / baseline["headline"]["reverse_perplexity"]
    return [
        f"{name}: {'gain' if high < 1 else 'no gain, and worse' if low > 1 else 'no gain'}.",
        f"{figure}, {own['ratio'] - 1:+.1%} against the baseline (95% interval {low - 1:+.1%} to {high - 1:+.1%}).",
        f"Reverse perplexity is {lost - 1:.1%} higher, so it covers less of the real text." * (lost > _COVERAGE),
        caveat,
    ]
