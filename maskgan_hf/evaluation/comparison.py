"""A whole evaluation: the same blanks for every model, their curves, and the verdict."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from tqdm.auto import tqdm

from ..data.corpus import as_windows, dataset_rows, store_texts
from ..data.masks import Masker
from . import metrics
from .arguments import EvaluationArguments
from .contestants import Contestant, load_contestants
from .judges import Judge, judge_of_texts, judged, load_judge, windows_needed
from .passages import Passage, fills_of, hold_out, words
from .report import render
from .sweep import Point, assess, bootstrap_weights, headline, resampled_headlines, sweep
from .verdict import verdicts

_SHOWN = 8


def evaluate_models(
    models: Any,
    texts: Any,
    *,
    train_texts: Any = None,
    text_column: str = "text",
    output_dir: str | Path | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Compare models on held-out `texts`, a dataset or a list. `settings` are those of `EvaluationArguments`.

    `models` is a name, a folder or a loaded model, a list of those, or a dict of them by name. With no `judge`, one
    is trained on `train_texts`, or failing that on half of `texts`. `output_dir` gets results.json and report.html.
    """
    args = EvaluationArguments(**settings)
    device = torch.device(args.device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    if output_dir is not None:
        Path(output_dir).mkdir(parents=True, exist_ok=True)
    mauve = metrics.Mauve() if args.mauve else None
    contestants = load_contestants(models, device, args.seed)
    held_out, empty = _windows(texts, text_column, contestants, args)
    notes = [f"Empty rows left out: {empty:,}."] * bool(empty)
    if args.judge:
        judge = load_judge(args.judge, device)
    else:
        if train_texts is None:
            taught, held_out = _halves(held_out)
            notes.append("The judge learned from half of the held-out text. Training text would make a better one.")
        else:
            taught = _windows(train_texts, text_column, contestants, args)[0]
        decode = contestants[0].sampler.reader.vocabulary.decode
        lessons = list(map(decode, _some(taught, windows_needed(args.judge_steps), args.seed)))
        judge = judge_of_texts(lessons, args.judge_steps, args.seed + 1000, device)

    passages = _passages(held_out, contestants, args)
    if unfit := min(len(held_out), args.num_samples) - len(passages):
        notes.append(f"Windows left out because a blank held no token for one of the models: {unfit:,}.")
    results = _Comparison(passages, judge, args, mauve).run(contestants)
    results["verdict"] = verdicts(results["curves"]) + notes
    if output_dir is not None:
        Path(output_dir, "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
        page = render(results, {contestant.name: contestant.logs for contestant in contestants})
        Path(output_dir, "report.html").write_text(page, encoding="utf-8", errors="replace")
    return results


def _windows(
    texts: Any, column: str, contestants: Sequence[Contestant], args: EvaluationArguments
) -> tuple[Dataset, int]:
    """And the number of empty rows."""
    first = contestants[0].sampler
    config, end = first.generator.config, first.reader.separator
    stored, empty = store_texts(dataset_rows(texts, "The text", column), column)
    if not len(stored):
        raise ValueError("There is no text to evaluate on, or to train the judge on.")
    windows = as_windows(
        stored,
        first.reader.vocabulary,
        length=args.window_length or min(other.sampler.generator.config.window_length for other in contestants),
        windowing=args.windowing or config.record.get("settings", {}).get("windowing", "sentences"),
        separator=end,
        column=column,
        reserved=set(config.reserved_ids),
    )
    return windows, empty


def _halves(windows: Dataset) -> tuple[Dataset, Dataset]:
    if len(windows) < 4:
        raise ValueError(f"The text makes only {len(windows)} windows, too few to both train a judge and evaluate.")
    middle = len(windows) // 2
    return windows.select(range(middle)), windows.select(range(middle, len(windows)))


def _some(windows: Dataset, count: int, seed: int) -> list[list[int]]:
    return windows[Random(seed).sample(range(len(windows)), min(count, len(windows)))]["input_ids"]


def _passages(windows: Dataset, contestants: Sequence[Contestant], args: EvaluationArguments) -> list[Passage]:
    masker = Masker(contestants[0].sampler.reader.vocabulary, args.mask_strategy, (args.mask_rate, args.mask_rate))
    passages = hold_out(_some(windows, args.num_samples, args.seed), masker, args.seed)
    passages = [passage for passage in passages if all(model.sampler.can_fill(passage) for model in contestants)]
    if len(passages) < 2:
        raise ValueError(f"The text makes {len(passages)} windows that every model can fill; at least 2 are needed.")
    return passages


class _Comparison:
    def __init__(self, passages: list[Passage], judge: Judge, args: EvaluationArguments, mauve: Any) -> None:
        self.judge, self.args, self.mauve = judge, args, mauve
        self.real = assess(passages, judge)
        self.weights = bootstrap_weights(len(passages), args.seed)

    def run(self, contestants: Sequence[Contestant]) -> dict[str, Any]:
        choices = [
            (model, candidates)
            for model in sorted(contestants, key=lambda model: model.has_discriminator)  # the baseline comes first
            for candidates in sorted({1, self.args.num_candidates if model.has_discriminator else 1})
        ]
        curves, resampled = zip(*(self._curve(*choice) for choice in tqdm(choices, unit="curve", disable=None)))
        for curve, own in zip(curves[1:], resampled[1:]):
            if curve["headline"] and curves[0]["headline"]:
                ratio = curve["headline"]["judge_perplexity"] / curves[0]["headline"]["judge_perplexity"]
                curve["headline"] |= {"ratio": ratio, "ratio_interval": _interval(own / resampled[0])}
        return {
            "settings": asdict(self.args),
            "judge": self.judge.name,
            "real": self._row(self.real) | self._trained_metrics(self.real) | {"samples": self._samples(self.real)},
            "curves": list(curves),
        }

    def _curve(self, model: Contestant, candidates: int) -> tuple[dict[str, Any], np.ndarray]:
        points = sweep(model.sampler, self.real, self.judge, self.args.temperatures, candidates)
        found, shown, resampled = (
            headline(points, self.real),
            points[-1],
            resampled_headlines(points, self.real, self.weights),
        )
        curve: dict[str, Any] = {
            "model": model.name,
            "num_candidates": candidates,
            "true_fill_perplexity": model.sampler.perplexity(self.real.passages),
            "points": list(map(self._row, points)),
            "headline": None,
        }
        if found:
            shown = assess(model.sampler.fill(self.real.passages, found[0], candidates), self.judge, found[0])
            figures = {"judge_perplexity": found[1], "interval": _interval(resampled)}
            curve["headline"] = self._row(shown) | self._trained_metrics(shown) | figures
        return curve | {"samples": self._samples(shown)}, resampled

    def _row(self, point: Point) -> dict[str, Any]:
        fills, true = fills_of(point.passages), fills_of(self.real.passages)
        return {
            "temperature": point.temperature,
            **judged(point.losses),
            "variety": point.variety,
            **metrics.UniqueNgrams().compute(predictions=fills),
            **metrics.SelfBleu().compute(predictions=fills),
            **metrics.ExactMatch().compute(predictions=fills, references=true),
            "length_ratio": sum(map(len, map(words, fills))) / sum(map(len, map(words, true))),
            "num_samples": len(point.passages),
            "seed": self.args.seed,
        }

    def _trained_metrics(self, point: Point) -> dict[str, Any]:
        both, seed = {"predictions": point.passages, "references": self.real.passages}, self.args.seed
        figures = metrics.ReversePerplexity().compute(**both, seed=seed, device=self.judge.model.device)
        if point is not self.real:
            figures |= metrics.DetectorAccuracy().compute(**both, judge=self.judge)
            if self.mauve is not None:
                fills = {name: list(map("".join, (row[1::2] for row in rows))) for name, rows in both.items()}
                figures |= self.mauve.compute(**fills, judge=self.judge, seed=seed)
        return figures

    def _samples(self, point: Point) -> list[list[list[tuple[str, float | None]]]]:
        """For each of the first passages, the tokens of each part with the judge's loss on them."""
        return [
            [self._tokens(part, own) for part, own in zip(passage, losses.parts)]
            for passage, losses in zip(point.passages[:_SHOWN], point.losses)
        ]

    def _tokens(self, text: str, losses: list[float]) -> list[tuple[str, float | None]]:
        if not losses:
            return [(text, None)]
        pieces = [self.judge.reader.vocabulary.pieces[token] for token in self.judge.reader.tokens(text)]
        # A token that ends inside a character shows nothing, and the next one shows it all.
        ends = [len(start.decode(errors="ignore")) for start in accumulate(pieces)]
        spelled = b"".join(pieces).decode(errors="ignore")
        return [(spelled[start:end], round(loss, 2)) for start, end, loss in zip([0, *ends], ends, losses)]


def _interval(resampled: np.ndarray) -> list[float]:
    return np.percentile(resampled, [2.5, 97.5]).tolist()
