"""A model's curve of quality against variety, and the headline: its judge perplexity at the real text's variety."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .filling import PassageFiller
from .judges import Judge, Losses
from .passages import Passage, words
from .variety import unique_ngrams

LOWEST, HIGHEST = 0.2, 3.0  # temperatures
_STRIDE = 1.15


class Point(NamedTuple):
    """Passages, with a row of `totals` for each.

    Those are its distinct bigrams, its bigrams, the judge's loss, and the tokens and the characters of that loss.
    """

    temperature: float | None  # None for the real text
    passages: Sequence[Passage]
    losses: list[Losses]
    totals: np.ndarray

    @property
    def variety(self) -> float:
        return float(_variety(self.totals.sum(0)))

    @property
    def bits_per_character(self) -> float:
        return float(_bits_per_character(self.totals.sum(0)))


class Headline(NamedTuple):
    """Where a curve crosses the real text's variety."""

    temperature: float
    judge_perplexity: float


def assess(passages: Sequence[Passage], judge: Judge, temperature: float | None = None) -> Point:
    losses = judge.losses(passages)
    bigrams = unique_ngrams([[_at_least_two_words(fill) for fill in passage[1::2]] for passage in passages], 2)
    judged = np.array(
        [(sum(row.onward), len(row.onward), sum(map(len, passage[1:]))) for row, passage in zip(losses, passages)]
    )
    return Point(temperature, passages, losses, np.hstack([bigrams, judged]))


def sweep(
    filler: PassageFiller, real: Point, judge: Judge, temperatures: Sequence[float], num_candidates: int = 1
) -> list[Point]:
    """A point at each temperature, and at lower or higher ones until the real text's variety lies between two."""

    def point_at(temperature: float) -> Point:
        return assess(filler.fill(real.passages, temperature, num_candidates), judge, temperature)

    points = [point_at(temperature) for temperature in sorted(set(temperatures))]
    lowest, highest = min(temperatures), max(temperatures)
    while points[0].variety > real.variety and lowest > LOWEST:
        lowest = max(round(lowest / _STRIDE, 2), LOWEST)
        points.insert(0, point_at(lowest))
    while not _reaches(points, real) and highest < HIGHEST:
        highest = min(round(highest * _STRIDE, 2), HIGHEST)
        points.append(point_at(highest))
    return points


def headline(points: Sequence[Point], real: Point) -> Headline | None:
    """None if the model's fills are never as varied as the real text."""
    if not _reaches(points, real):
        return None
    varieties = np.maximum.accumulate([point.variety for point in points])
    temperature = np.interp(real.variety, varieties, np.array([point.temperature for point in points]))
    each_passage_once = np.ones((1, len(real.totals)))
    (perplexity,) = resampled_headlines(points, real, each_passage_once)
    return Headline(float(temperature), float(perplexity))


def resampled_headlines(points: Sequence[Point], real: Point, weights: np.ndarray) -> np.ndarray:
    """The headline for each row of [R, N] counts of the passages."""
    return np.exp(_at_real_variety(_mean_loss, points, real, weights))


def resampled_bits(points: Sequence[Point], real: Point, weights: np.ndarray) -> np.ndarray:
    """The same in bits per character, which does not flatter long words as a figure for each token does."""
    return _at_real_variety(_bits_per_character, points, real, weights)


def _at_real_variety(
    figure: Callable[[np.ndarray], np.ndarray], points: Sequence[Point], real: Point, weights: np.ndarray
) -> np.ndarray:
    """The figure is taken as linear in variety between points."""
    totals = np.stack([weights @ point.totals for point in points], axis=1)  # [R, points, columns]
    varieties = np.maximum.accumulate(_variety(totals), axis=1)  # interpolation needs them to rise
    targets = _variety(weights @ real.totals)
    return np.array([np.interp(*resample) for resample in zip(targets, varieties, figure(totals))])


def bootstrap_weights(size: int, seed: int, resamples: int = 1000) -> np.ndarray:
    """[resamples, size]: how often each resample holds each passage."""
    return np.random.default_rng(seed).multinomial(size, np.full(size, 1 / size), resamples).astype(np.float32)


def _at_least_two_words(fill: str) -> list[str]:
    """After an empty word, a fill of one word is a bigram too."""
    found = words(fill)
    return found if len(found) > 1 else ["", *found]


def _reaches(points: Sequence[Point], real: Point) -> bool:
    return any(point.variety >= real.variety for point in points)


def _variety(totals: np.ndarray) -> np.ndarray:
    return totals[..., 0] / np.maximum(totals[..., 1], 1)


def _mean_loss(totals: np.ndarray) -> np.ndarray:
    return totals[..., 2] / np.maximum(totals[..., 3], 1)


def _bits_per_character(totals: np.ndarray) -> np.ndarray:
    return totals[..., 2] / np.log(2) / np.maximum(totals[..., 4], 1)
