"""Each model's curve on the same passages, with every metric, as the dict that results.json holds."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from . import metrics
from .arguments import EvaluationArguments
from .contestants import Contestant
from .detector import Encoder
from .judges import Judge, judged
from .passages import Passage, fills_of, words
from .sweep import Point, assess, bootstrap_weights, headline, resampled_bits, resampled_headlines, sweep

_SHOWN = 8

Figures = dict[str, Any]
Token = tuple[str, float | None]  # its text, and the judge's loss on it


class Curve(NamedTuple):
    figures: Figures
    resampled_headlines: np.ndarray  # the resamples are the same for every curve, so their ratios are paired
    resampled_bits: np.ndarray


class Comparison:
    def __init__(
        self,
        passages: list[Passage],
        judge: Judge,
        args: EvaluationArguments,
        mauve: metrics.Mauve | None,
        encoder: Encoder | None,
    ) -> None:
        self.judge, self.args, self.mauve, self.encoder = judge, args, mauve, encoder
        self.real = assess(passages, judge)
        self.weights = bootstrap_weights(len(passages), args.seed)

    def real_text(self) -> Figures:
        return self._figures(self.real) | self._trained_metrics(self.real) | {"samples": self._samples(self.real)}

    def curves(self, contestants: Sequence[Contestant]) -> list[Figures]:
        """The first is the baseline, which is a model with no discriminator if there is one."""
        entries = []
        for contestant in sorted(contestants, key=lambda contestant: contestant.filler.has_discriminator):
            entries.append((contestant, 1))
            num_candidates = self.args.num_candidates or contestant.filler.usual_candidates
            if contestant.filler.can_rerank and num_candidates > 1:
                entries.append((contestant, num_candidates))
        baseline, *others = [self._curve(*entry) for entry in tqdm(entries, unit="curve", disable=None)]
        _name_twins([curve.figures for curve in (baseline, *others)])
        for curve in others:
            own, theirs = curve.figures["headline"], baseline.figures["headline"]
            if own and theirs:
                own["ratio"] = own["judge_perplexity"] / theirs["judge_perplexity"]
                own["ratio_interval"] = _interval(curve.resampled_headlines / baseline.resampled_headlines)
                own["bits_ratio"] = own["bits_per_character"] / theirs["bits_per_character"]
                own["bits_ratio_interval"] = _interval(curve.resampled_bits / baseline.resampled_bits)
        return [curve.figures for curve in (baseline, *others)]

    def _curve(self, contestant: Contestant, num_candidates: int) -> Curve:
        filler, passages = contestant.filler, self.real.passages
        points = sweep(filler, self.real, self.judge, self.args.temperatures, num_candidates)
        resampled = resampled_headlines(points, self.real, self.weights)
        found = headline(points, self.real)
        if found is None:
            shown, at_headline = points[-1], None
        else:
            shown = assess(filler.fill(passages, found.temperature, num_candidates), self.judge, found.temperature)
            at_headline = self._figures(shown) | self._trained_metrics(shown)
            at_headline |= {"judge_perplexity": found.judge_perplexity, "interval": _interval(resampled)}
            at_headline["bits_per_character"] = resampled_bits(points, self.real, np.ones((1, len(passages)))).item()
        figures = {
            "model": contestant.name,
            "num_candidates": num_candidates,
            "true_fill_perplexity": filler.perplexity(passages),
            "points": [self._figures(point) for point in points],
            "headline": at_headline,
            "samples": self._samples(shown),
        }
        return Curve(figures, resampled, resampled_bits(points, self.real, self.weights))

    def _figures(self, point: Point) -> Figures:
        fills, true_fills = fills_of(point.passages), fills_of(self.real.passages)
        return {
            "temperature": point.temperature,
            **judged(point.losses),
            "bits_per_character": point.bits_per_character,
            "variety": point.variety,
            **metrics.UniqueNgrams().compute(predictions=fills),
            **metrics.SelfBleu().compute(predictions=fills),
            **metrics.ExactMatch().compute(predictions=fills, references=true_fills),
            "length_ratio": _count_words(fills) / _count_words(true_fills),
            "num_samples": len(point.passages),
            "seed": self.args.seed,
        }

    def _trained_metrics(self, point: Point) -> Figures:
        """The metrics that each train a model, and so cost too much to compute at every temperature."""
        filled, real, seed = point.passages, self.real.passages, self.args.seed
        figures = metrics.ReversePerplexity().compute(
            predictions=filled, references=real, seed=seed, device=self.judge.model.device
        )
        if point is self.real:
            return figures
        figures |= metrics.DetectorAccuracy().compute(predictions=filled, references=real, judge=self.judge)
        if self.encoder is not None:
            figures["encoder_detector_accuracy"] = self.encoder.detector_accuracy(real, filled)
        if self.mauve is not None:
            figures |= self.mauve.compute(
                predictions=_joined_fills(filled), references=_joined_fills(real), judge=self.judge, seed=seed
            )
        return figures

    def _samples(self, point: Point) -> list[list[list[Token]]]:
        """For each of the first passages, the tokens of each part."""
        return [
            [self._tokens(part, part_losses) for part, part_losses in zip(passage, losses.parts)]
            for passage, losses in zip(point.passages[:_SHOWN], point.losses)
        ]

    def _tokens(self, text: str, losses: list[float]) -> list[Token]:
        if not losses:
            return [(text, None)]
        pieces = [self.judge.reader.vocabulary.pieces[token] for token in self.judge.reader.tokens(text)]
        # A token that ends inside a character shows nothing, and the next one shows it all.
        ends = [len(so_far.decode(errors="ignore")) for so_far in accumulate(pieces)]
        spelled = b"".join(pieces).decode(errors="ignore")
        return [(spelled[start:end], round(loss, 2)) for start, end, loss in zip([0, *ends], ends, losses)]


def _name_twins(curves: list[Figures]) -> None:
    """Samples are seeded alike, so two curves are the same to the last digit only if their generators are."""
    for number, curve in enumerate(curves):
        for earlier in curves[:number]:
            if all(curve[key] == earlier[key] for key in ("num_candidates", "true_fill_perplexity", "points")):
                curve.setdefault("same_generator_as", earlier["model"])


def _count_words(texts: Sequence[str]) -> int:
    return sum(len(words(text)) for text in texts)


def _joined_fills(passages: Sequence[Passage]) -> list[str]:
    return ["".join(passage[1::2]) for passage in passages]


def _interval(resampled: np.ndarray) -> list[float]:
    return np.percentile(resampled, [2.5, 97.5]).tolist()
