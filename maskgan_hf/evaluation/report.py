"""The results as one page that needs no other file. The template escapes all text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from .verdict import curve_name

Line = tuple[str, list[tuple[float, float, str]]]  # a name, and points with their captions

_COLUMNS = {
    "temperature": ("Temperature", ".2f"),
    "judge_perplexity": ("Judge perplexity", ".1f"),
    "join_loss": ("Join loss", ".2f"),
    "unique_2grams": ("Unique 2-grams", ".1%"),
    "unique_3grams": ("Unique 3-grams", ".1%"),
    "unique_4grams": ("Unique 4-grams", ".1%"),
    "self_bleu": ("Self-BLEU", ".3f"),
    "exact_match": ("Exact match", ".1%"),
    "length_ratio": ("Length ratio", ".2f"),
    "reverse_perplexity": ("Reverse perplexity", ".1f"),
    "detector_accuracy": ("Detector accuracy", ".1%"),
    "mauve": ("MAUVE", ".3f"),
    "true_fill_perplexity": ("Perplexity of true fills", ".1f"),
}
_LOGGED = {
    "lm_loss": "Language-model loss",
    "mle_loss": "MaskMLE loss",
    "discriminator_accuracy": "Discriminator accuracy",
    "entropy": "Entropy of the generator",
    "quality_headline": "Validation headline",
    "quality_variety": "Variety, as a share of the real text's",
}


def render(results: dict[str, Any], logs: Mapping[str, Sequence[dict[str, float]]]) -> str:
    curves, real = results["curves"], ("Real text", results["real"])
    names = list(map(curve_name, curves))
    headlines = [
        (name, (curve["headline"] or {}) | {"true_fill_perplexity": curve["true_fill_perplexity"]})
        for name, curve in zip(names, curves)
    ]
    sweep = [(name, point) for name, curve in zip(names, curves) for point in curve["points"]]
    lines = [(name, list(map(_on_curve, curve["points"]))) for name, curve in zip(names, curves)]
    training = {title: [(name, _logged(logs.get(name, ()), key)) for name in names] for key, title in _LOGGED.items()}
    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("report.html").render(
        results=results,
        names=names,
        headlines=_table([real, *headlines]),
        sweep=_table([real, *sweep], without="reverse_perplexity"),
        frontier=_chart([*lines, (real[0], [_on_curve(real[1])])], 720, 380, log=True),
        training={title: _chart(own, 340, 190) for title, own in training.items() if any(line for _, line in own)},
        samples=[list(zip([real[0], *names], rows)) for rows in zip(*(c["samples"] for c in (real[1], *curves)))],
    )


def _on_curve(row: dict[str, Any]) -> tuple[float, float, str]:
    return row["variety"], row["judge_perplexity"], f"{row['temperature']:g}" if row["temperature"] else "real text"


def _logged(logs: Sequence[dict[str, float]], key: str) -> list[tuple[float, float, str]]:
    return [(log["step"], log[key], "") for log in logs if key in log and math.isfinite(log[key])]


def _table(rows: list[tuple[str, dict[str, Any]]], without: str = "") -> list[list[str]]:
    keys = [key for key in _COLUMNS if key != without and any(row.get(key) is not None for _, row in rows)]
    body = [
        [name, *("" if row.get(key) is None else format(row[key], _COLUMNS[key][1]) for key in keys)]
        for name, row in rows
    ]
    return [["", *(_COLUMNS[key][0] for key in keys)], *body]


def _chart(lines: Sequence[Line], width: int, height: int, log: bool = False) -> dict[str, Any]:
    """Lines and ticks in pixels."""
    points = [point for _, line in lines for point in line]
    x, x_ticks = _axis([point[0] for point in points], 56, width - 24, log=False)
    y, y_ticks = _axis([point[1] for point in points], height - 40, 14, log)
    drawn = [[(x(point[0]), y(point[1]), point[2]) for point in line] for _, line in lines]
    return {"width": width, "height": height, "lines": drawn, "x_ticks": x_ticks, "y_ticks": y_ticks}


def _axis(values: list[float], start: int, end: int, log: bool) -> tuple[Any, list[tuple[float, str]]]:
    scale, unscale = (math.log, math.exp) if log else (float, float)
    low, high = scale(min(values)), scale(max(values))
    margin = (high - low or abs(high) or 1) * 0.06
    low, high = low - margin, high + margin

    def place(value: float) -> float:
        return round(start + (scale(value) - low) / (high - low) * (end - start), 1)

    lowest, highest = unscale(low), unscale(high)
    unit = 10 ** math.floor(math.log10((highest - lowest) / 6))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 6 >= highest - lowest)
    ticks = (step * count for count in range(math.ceil(lowest / step), math.floor(highest / step) + 1))
    return place, [(place(tick), f"{tick:,.10g}") for tick in ticks]
