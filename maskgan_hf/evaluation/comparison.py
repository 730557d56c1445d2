"""A whole evaluation: the same blanks for every model, their curves, and the verdict."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import Any

from datasets import Dataset

from ..data.corpus import as_windows, dataset_rows, store_texts
from ..data.masks import Masker
from ..data.readability import CorpusCheck
from . import metrics
from .arguments import EvaluationArguments
from .contestants import Contestant, Models, load_contestants
from .curves import Comparison
from .detector import Encoder
from .judges import Judge, judge_of_texts, load_judge, windows_needed
from .passages import Passage, hold_out
from .report import render
from .verdict import verdicts

_FEWEST_PASSAGES = 2


def evaluate_models(
    models: Models,
    texts: Iterable[Any],
    *,
    train_texts: Iterable[Any] | None = None,
    text_column: str = "text",
    output_dir: str | Path | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Compare models on held-out `texts`, a dataset or a list. `settings` are those of `EvaluationArguments`.

    `models` is a name, a folder or a loaded model, a list of those, or a dict of them by name. With no `judge`, one
    is trained on `train_texts`, or failing that on half of `texts`. `output_dir` gets results.json and report.html.
    """
    args = EvaluationArguments(**settings)
    # Whatever can fail at once comes before the work.
    if output_dir is not None:
        Path(output_dir).mkdir(parents=True, exist_ok=True)
    mauve = metrics.Mauve() if args.mauve else None
    encoder = Encoder(args.detector, args.chosen_device()) if args.detector else None
    contestants = load_contestants(models, args)

    notes = []
    stored, empty = store_texts(
        dataset_rows(texts, "The held-out text", text_column), text_column, None, args.spans_column
    )
    if empty:
        notes.append(f"Empty rows left out: {empty:,}.")
    held_out = _windows(stored, "The held-out text", contestants, args)
    if args.judge:
        judge = load_judge(args.judge, args.chosen_device())
    elif train_texts is None:
        taught, held_out = _halves(held_out)
        judge = _trained_judge(taught, contestants[0], args)
        notes.append("The judge learned from half of the held-out text. Training text would make a better one.")
    else:
        stored, _ = store_texts(dataset_rows(train_texts, "The judge's text", text_column), text_column)
        judge = _trained_judge(_windows(stored, "The judge's text", contestants, args), contestants[0], args)

    passages = _passages(held_out, contestants, args)
    _check_readable(passages, contestants[1:], judge)
    left_out = min(len(held_out), args.num_samples) - len(passages)
    if left_out:
        notes.append(f"Windows left out because a blank held no token for one of the models: {left_out:,}.")

    comparison = Comparison(passages, judge, args, mauve, encoder)
    curves = comparison.curves(contestants)
    results = {
        "settings": asdict(args) | {"judge": args.judge and judge.name, "detector": encoder and encoder.name},
        "judge": judge.name,
        "real": comparison.real_text(),
        "curves": curves,
        "verdict": verdicts(curves) + notes,
    }
    if output_dir is not None:
        page = render(results, {contestant.name: contestant.logs for contestant in contestants})
        Path(output_dir, "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
        Path(output_dir, "report.html").write_text(page, encoding="utf-8", errors="replace")
    return results


def _windows(texts: Dataset, name: str, contestants: Sequence[Contestant], args: EvaluationArguments) -> Dataset:
    """Cut with the first model's tokenizer, and by default as that model's training text was."""
    if not len(texts):
        raise ValueError(f"{name} is empty, so there is no text to work on.")
    first = contestants[0].filler
    config = first.generator.config
    shortest = min(contestant.filler.generator.config.window_length for contestant in contestants)
    return as_windows(
        texts,
        first.reader.vocabulary,
        length=args.window_length or shortest,
        windowing=args.windowing or config.record.get("settings", {}).get("windowing", "sentences"),
        separator=first.reader.separator,
        column=texts.column_names[0],
        reserved=set(config.reserved_ids),
        name=name,
        spans_column=texts.column_names[-1],
        most_blanks=min(contestant.filler.layout.max_blanks for contestant in contestants),
    )


def _halves(windows: Dataset) -> tuple[Dataset, Dataset]:
    if len(windows) < 2 * _FEWEST_PASSAGES:
        raise ValueError(f"The text makes only {len(windows)} windows, too few to both train a judge and evaluate.")
    middle = len(windows) // 2
    return windows.select(range(middle)), windows.select(range(middle, len(windows)))


def _some(windows: Dataset, count: int, seed: int) -> list[dict[str, Any]]:
    return windows.select(Random(seed).sample(range(len(windows)), min(count, len(windows)))).to_list()


def _trained_judge(windows: Dataset, first: Contestant, args: EvaluationArguments) -> Judge:
    lessons = _some(windows, windows_needed(args.judge_steps), args.seed)
    texts = [first.filler.reader.vocabulary.decode(window["input_ids"]) for window in lessons]
    return judge_of_texts(texts, args.judge_steps, args.seed + 1000, args.chosen_device())


def _passages(windows: Dataset, contestants: Sequence[Contestant], args: EvaluationArguments) -> list[Passage]:
    first = contestants[0].filler
    masker = Masker(first.reader.vocabulary, args.mask_strategy, (args.mask_rate, args.mask_rate))
    masked = hold_out(_some(windows, args.num_samples, args.seed), masker, args.seed, cut_at=first.unwritable_token)
    passages = [passage for passage in masked if all(model.filler.can_fill(passage) for model in contestants)]
    if len(passages) < _FEWEST_PASSAGES:
        raise ValueError(
            f"The text makes {len(passages)} windows that every model can fill; at least {_FEWEST_PASSAGES} are needed."
        )
    return passages


def _check_readable(passages: Sequence[Passage], contestants: Sequence[Contestant], judge: Judge) -> None:
    """Cutting the windows checked the first model's tokenizer alone."""
    readers = {contestant.name: contestant.filler.reader for contestant in contestants} | {"the judge": judge.reader}
    for name, reader in readers.items():
        readable = CorpusCheck(reader.vocabulary, f"The held-out text, for {name}")
        readable.add("".join(passage) for passage in passages)
        readable.check()
