"""The results as one page that needs no other file. The template escapes all text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from .verdict import curve_name


class Dot(NamedTuple):
    x: float
    y: float
    caption: str = ""


class Column(NamedTuple):
    heading: str
    format: str


_REAL = "Real text"
_MARGIN, _MOST_STEPS = 0.06, 6  # of an axis
_COLUMNS = {
    "temperature": Column("Temperature", ".2f"),
    "judge_perplexity": Column("Judge perplexity", ".1f"),
    "bits_per_character": Column("Bits per character", ".3f"),
    "join_loss": Column("Join loss", ".2f"),
    "unique_2grams": Column("Unique 2-grams", ".1%"),
    "unique_3grams": Column("Unique 3-grams", ".1%"),
    "unique_4grams": Column("Unique 4-grams", ".1%"),
    "self_bleu": Column("Self-BLEU", ".3f"),
    "exact_match": Column("Exact match", ".1%"),
    "length_ratio": Column("Length ratio", ".2f"),
    "reverse_perplexity": Column("Reverse perplexity", ".1f"),
    "detector_accuracy": Column("Detector accuracy", ".1%"),
    "encoder_detector_accuracy": Column("Encoder detector's accuracy", ".1%"),
    "mauve": Column("MAUVE", ".3f"),
    "true_fill_perplexity": Column("Perplexity of true fills", ".1f"),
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
    """`logs` has each model's training logs, by its name."""
    real, curves = results["real"], results["curves"]
    names = [curve_name(curve) for curve in curves]
    headline_rows, sweep_rows = [(_REAL, real)], [(_REAL, real)]
    for name, curve in zip(names, curves):
        headline_rows.append(
            (name, {"true_fill_perplexity": curve["true_fill_perplexity"]} | (curve["headline"] or {}))
        )
        sweep_rows += [(name, point) for point in curve["points"]]
    frontier = [[_dot(point) for point in curve["points"]] for curve in curves] + [[_dot(real)]]

    training = {}
    for key, title in _LOGGED.items():
        lines = [_logged(logs.get(name, ()), key) for name in names]
        if any(lines):
            training[title] = _chart(lines, width=340, height=190)
    each_passage = zip(real["samples"], *(curve["samples"] for curve in curves))

    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("report.html").render(
        results=results,
        names=names,
        headlines=_table(headline_rows),
        sweep=_table(sweep_rows, without="reverse_perplexity"),
        frontier=_chart(frontier, width=720, height=380, log=True),
        training=training,
        samples=[list(zip([_REAL, *names], versions)) for versions in each_passage],
    )


def _dot(figures: dict[str, Any]) -> Dot:
    caption = "real text" if figures["temperature"] is None else f"{figures['temperature']:g}"
    return Dot(figures["variety"], figures["judge_perplexity"], caption)


def _logged(logs: Sequence[dict[str, float]], key: str) -> list[Dot]:
    return [Dot(log["step"], log[key]) for log in logs if key in log and math.isfinite(log[key])]


def _table(rows: list[tuple[str, dict[str, Any]]], without: str = "") -> list[list[str]]:
    """Its headings and then its rows, with only the columns that some row has a figure for."""
    keys = [key for key in _COLUMNS if key != without and any(row.get(key) is not None for _, row in rows)]
    table = [["", *(_COLUMNS[key].heading for key in keys)]]
    for name, row in rows:
        cells = ["" if row.get(key) is None else format(row[key], _COLUMNS[key].format) for key in keys]
        table.append([name, *cells])
    return table


def _chart(lines: Sequence[list[Dot]], width: int, height: int, log: bool = False) -> dict[str, Any]:
    """Lines and ticks in pixels. The margins leave room for the template's labels."""
    dots = [dot for line in lines for dot in line]
    x = _Axis([dot.x for dot in dots], start=56, end=width - 24, log=False)
    y = _Axis([dot.y for dot in dots], start=height - 40, end=14, log=log)
    drawn = [[Dot(x.pixel(dot.x), y.pixel(dot.y), dot.caption) for dot in line] for line in lines]
    return {"width": width, "height": height, "lines": drawn, "x_ticks": x.ticks(), "y_ticks": y.ticks()}


class _Axis:
    """Spreads values over the pixels from `start` to `end`."""

    def __init__(self, values: list[float], start: int, end: int, log: bool) -> None:
        self.start, self.end, self.log = start, end, log
        low, high = self._scaled(min(values)), self._scaled(max(values))
        extent = high - low if high > low else abs(high) or 1
        self.low, self.high = low - _MARGIN * extent, high + _MARGIN * extent

    def pixel(self, value: float) -> float:
        share = (self._scaled(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """The pixel and the label of some round values."""
        lowest, highest = (math.exp(self.low), math.exp(self.high)) if self.log else (self.low, self.high)
        shortest = (highest - lowest) / _MOST_STEPS
        unit = 10 ** math.floor(math.log10(shortest))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= shortest)
        values = [step * count for count in range(math.ceil(lowest / step), math.floor(highest / step) + 1)]
        return [(self.pixel(value), f"{value:,.10g}") for value in values]

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.log else value
