"""From a dataset to windows, and from windows to masked examples, each with a seed of its own."""

import pickle
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import count, islice
from random import Random
from typing import Any, TypeAlias

import numpy as np
import torch
from datasets import Dataset, IterableDataset
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ..data.corpus import Labelling, as_windows, dataset_rows
from ..data.layouts import NO_TOKEN, Batch, Example
from ..data.masks import Masker
from ..data.vocabulary import Vocabulary
from ..networks import MaskGANGenerator
from .arguments import MaskGANTrainingArguments
from .schedule import Schedule

Windows: TypeAlias = Dataset | IterableDataset

_TOKENIZED = ("input_ids", "attention_mask")


@dataclass(frozen=True)
class Loaded:
    """The windows of one batch. Accelerate leaves such an object on the host, where the masks are drawn."""

    rows: list[dict[str, Any]]

    def columns(self) -> list[dict[str, Any]]:
        """For each window, the cells that it carries from its source row."""
        return [pickle.loads(row["columns"]) if "columns" in row else {} for row in self.rows]


@dataclass(frozen=True)
class Masked:
    examples: list[Example]
    batch: Batch
    noise: Tensor | None  # what the generator samples with, in the stages that sample tokens or pick some to score


class Batches:
    def __init__(
        self, args: MaskGANTrainingArguments, generator: MaskGANGenerator, tokenizer: PreTrainedTokenizerBase
    ) -> None:
        self.args, self.config, self.layout = args, generator.config, generator.backbone.layout
        self.vocabulary = Vocabulary(tokenizer, self.config.reads_layout)
        self.vocabulary.check_fits(self.config.vocab_size)
        self.separator = None if tokenizer.eos_token_id in self.config.reserved_ids else tokenizer.eos_token_id
        self.masker = Masker(
            self.vocabulary,
            args.mask_strategy,
            rates=(args.mask_rate[0], args.mask_rate[-1]),
            positions=args.mask_positions or (),
            hint_rate=args.hint_rate if self.config.hint_ids else 0.0,
            max_blanks=self.layout.max_blanks,
        )

    def windows(self, rows: Any, name: str, carry: Sequence[str] = ()) -> Windows:
        """`rows` is a dataset, a DataFrame or a list. Each window takes along the `carry` columns of its row."""
        label_column = self.args.label_column
        windows = as_windows(
            rows,
            self.vocabulary,
            length=self.config.window_length,
            windowing=self.args.windowing,
            separator=self.separator,
            column=self.args.text_column,
            reserved=set(self.config.reserved_ids),
            labelling=Labelling(label_column, self.config.label_id) if label_column else None,
            name=name,
            carry=carry,
            spans_column=self.args.spans_column,
            most_blanks=self.layout.max_blanks,
        )
        if isinstance(windows, Sized) and not len(windows):
            raise ValueError(f"{name} holds no text.")
        return windows

    def for_training(self, loaded: Loaded, schedule: Schedule, step: int, accumulated: int) -> Masked:
        """`accumulated` is how many batches this process has already had in this step."""
        args, stage = self.args, schedule.stage(step)
        strategy = "all" if stage == "lm" else self.masker.strategy
        masker = replace(self.masker, strategy=strategy, rates=schedule.mask_rates(step))
        length = schedule.window_length(step, self.config.window_length)
        # Seeding by place in the whole batch makes masks and samples the same however that batch is split.
        first = (accumulated * args.world_size + args.process_index) * args.train_batch_size
        randoms = [Random(f"{args.seed} {step} {first + place}") for place in range(len(loaded.rows))]

        examples = []
        for row, random in zip(loaded.rows, randoms):
            if row["edges"] and stage != "lm":
                example = masker(row["input_ids"], random, row["edges"])
            else:
                example = masker(row["input_ids"][:length], random)
            is_shown = args.label_column and random.random() >= args.label_dropout
            examples.append(example._replace(label=row["label"] if is_shown else NO_TOKEN))
        batch = self.layout.batch(examples)
        if stage in ("lm", "mle") and not self.config.is_masked:
            return Masked(examples, batch, noise=None)
        steps = batch.targets.shape[1] + self.config.window_length
        samples = 1 if stage == "mle" else args.num_samples or 1
        return Masked(examples, batch, _noise(randoms, samples, steps))

    def for_evaluation(self, loaded: Loaded, hide_all: bool = False) -> Batch:
        """A window's mask depends on it alone, so that runs and models can be compared."""
        # Hints give lengths away, which would flatter a model that has learned them.
        masker = replace(self.masker, hint_rate=0.0, strategy="all" if hide_all else self.masker.strategy)
        examples = []
        for row in loaded.rows:
            example = masker(row["input_ids"], Random(str(row["input_ids"])), () if hide_all else row["edges"])
            examples.append(example._replace(label=row["label"]))
        return self.layout.batch(examples)


class RepeatedStream:
    """A stream's loader, pass after pass, without its first `skip` batches.

    `Trainer` resumes a stream by skipping within the first pass, which loses the place in any later one.
    """

    def __init__(self, loader: Any, skip: int) -> None:
        self.loader, self.skip = loader, skip

    def __iter__(self) -> Iterator[Loaded]:
        return islice(self._passes(), self.skip, None)

    def _passes(self) -> Iterator[Loaded]:
        for epoch in count():
            self.loader.set_epoch(epoch)
            is_empty = True
            for loaded in self.loader:
                is_empty = False
                yield loaded
            if is_empty:
                return


def other_columns(rows: Any, text_column: str) -> list[str]:
    """The names of a dataset's columns besides its text, by its first row."""
    if rows is None:
        return []
    for _, row in dataset_rows(rows, "The training data", text_column):
        names = [name for name in row if isinstance(name, str)]
        return [name for name in names if name.lower() != text_column.lower() and name not in _TOKENIZED]
    return []


def spread(windows: Windows, size: int) -> list[dict[str, Any]]:
    """So many windows from all over a dataset, or from the start of a stream."""
    if isinstance(windows, IterableDataset):
        return list(islice(windows, size))
    size = min(size, len(windows))
    return windows.select([index * len(windows) // size for index in range(size)]).to_list()


def _noise(randoms: list[Random], samples: int, steps: int) -> Tensor:
    """[B * samples, steps] uniform numbers."""
    # Steps come first, so that a row's numbers do not depend on how long its batch is.
    rows = [np.random.default_rng(random.getrandbits(64)).random((steps, samples), np.float32).T for random in randoms]
    return torch.from_numpy(np.concatenate(rows))
