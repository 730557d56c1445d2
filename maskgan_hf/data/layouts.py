"""The one batch shape, and the two ways to lay a text with blanks out in it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..configuration import NO_TOKEN as NO_TOKEN
from ..configuration import BackboneConfig


class Example(NamedTuple):
    """A text as kept[0], fills[0], kept[1], ..., kept[-1]. A hint is its blank's length in words, or 0 for none."""

    kept: Sequence[list[int]]
    fills: Sequence[list[int]]
    hints: Sequence[int]
    label: int = NO_TOKEN

    @property
    def given(self) -> list[list[int]]:
        """The kept runs as the networks read them: after the label's token, if there is one."""
        return [[self.label] * (self.label != NO_TOKEN) + self.kept[0], *self.kept[1:]]


class Slot(NamedTuple):
    """A blank in a script. It ends at the `closer` token or, if that is NO_TOKEN, after `length` tokens."""

    closer: int
    length: int
    following: int = NO_TOKEN  # the first kept token after it


# What the decoder goes through, with no trace of the true fills: runs of given tokens, and blanks.
Script = list[list[int] | Slot]


class Batch(NamedTuple):
    """Rows are padded on the right with token 0, which is never a blank.

    context       [B, S]  the text with its blanks hidden
    context_mask  [B, S]  false at padding
    targets       [B, T]  what the decoder runs over
    blanks        [B, T]  true where the generator chooses the target
    closers       [B, T]  the sentinel that could end the blank here, or NO_TOKEN
    following     [B, T]  where there is a closer, the kept token that would then come next, or NO_TOKEN
    """

    context: Tensor
    context_mask: Tensor
    targets: Tensor
    blanks: Tensor
    closers: Tensor
    following: Tensor

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device) for tensor in self))

    def select(self, rows: Tensor) -> "Batch":
        return Batch(*(tensor[rows] for tensor in self))

    def fills(self) -> list[list[list[int]]]:
        """The tokens of each fill of each row."""
        written = self.blanks & (self.targets != self.closers)
        rows = (groupby(zip(*row), itemgetter(1)) for row in zip(self.targets.tolist(), written.tolist()))
        return [[[token for token, _ in run] for inside, run in row if inside] for row in rows]


def pad(rows: Sequence[Sequence[int]], value: int = 0) -> Tensor:
    padded = np.full((len(rows), max(map(len, rows))), value, dtype=np.int64)
    for target, row in zip(padded, rows):
        target[: len(row)] = row
    return torch.from_numpy(padded)


@dataclass(frozen=True)
class Layout(ABC):
    config: BackboneConfig

    # Whether the generator ends a blank itself. If not, the context gives each blank's length away.
    chooses_length: ClassVar[bool]

    @property
    @abstractmethod
    def max_blanks(self) -> int:
        """How many blanks one example may have."""

    @abstractmethod
    def context(self, example: Example) -> list[int]: ...

    @abstractmethod
    def script(self, example: Example) -> Script: ...

    @abstractmethod
    def onward(self, batch: Batch) -> Tensor:
        """[B, T], true from each row's first blank to the end of its targets."""

    def contexts(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        context = pad([self.context(example) for example in examples], -1)
        return context.clamp(min=0), context >= 0

    def batch(self, examples: Sequence[Example]) -> Batch:
        targets, blanks, closers, following = zip(*(zip(*self._positions(example)) for example in examples))
        ends = pad(closers, NO_TOKEN), pad(following, NO_TOKEN)
        return Batch(*self.contexts(examples), pad(targets), pad(blanks).bool(), *ends)

    def _positions(self, example: Example) -> list[tuple[int, bool, int, int]]:
        positions = []
        fills = iter(example.fills)
        for part in self.script(example):
            if isinstance(part, list):
                positions += [(token, False, NO_TOKEN, NO_TOKEN) for token in part]
                continue
            first, *rest = next(fills)
            rest += [part.closer] * (part.closer != NO_TOKEN)
            positions.append((first, True, NO_TOKEN, NO_TOKEN))  # no fill is empty
            positions += [(token, True, part.closer, part.following) for token in rest]
        return positions


class InPlace(Layout):
    """The paper's layout: a mask symbol for each hidden token, and the whole window as targets."""

    chooses_length = False

    @property
    def max_blanks(self) -> int:
        return self.config.window_length

    def context(self, example: Example) -> list[int]:
        context = example.given[0]
        for fill, kept in zip(example.fills, example.kept[1:]):
            context += self.config.blank_ids[:1] * len(fill) + kept
        return context

    def script(self, example: Example) -> Script:
        script: Script = [example.given[0]]
        for fill, kept in zip(example.fills, example.kept[1:]):
            script += [Slot(NO_TOKEN, len(fill)), kept]
        return script

    def onward(self, batch: Batch) -> Tensor:
        return (batch.blanks.cumsum(1) > 0) & batch.context_mask


@dataclass(frozen=True)
class Spans(Layout):
    """A sentinel for each blank, and only the fills as targets, each closed by the next sentinel.

    The targets repeat the `cue_length` kept tokens before each fill. A model pretrained to continue text then
    has something to continue from its first step.
    """

    cue_length: int = 0
    chooses_length = True

    @property
    def max_blanks(self) -> int:
        return len(self.config.blank_ids) - 1

    def context(self, example: Example) -> list[int]:
        hint_ids = self.config.hint_ids
        context = self.config.prefix_ids + example.given[0]
        for sentinel, words, kept in zip(self.config.blank_ids, example.hints, example.kept[1:]):
            context += [sentinel, hint_ids[min(words, len(hint_ids)) - 1]] if words else [sentinel]
            context += kept
        return context + self.config.suffix_ids

    def script(self, example: Example) -> Script:
        script: Script = [self.config.blank_ids[:1]]
        for closer, (before, after) in zip(self.config.blank_ids[1:], pairwise(example.kept)):
            script += [before[max(len(before) - self.cue_length, 0) :], Slot(closer, 0, *after[:1])]
        return script

    def onward(self, batch: Batch) -> Tensor:
        return (batch.blanks.cumsum(1) > 0) & (batch.blanks.flip(1).cumsum(1).flip(1) > 0)
