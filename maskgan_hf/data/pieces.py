"""Filled text as a discriminator with its own tokenizer reads it, and the way back to the generator's tokens.

A *piece* is one of that discriminator's tokens. Character offsets are all that the two tokenizers have in common.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from .layouts import Example, pad
from .vocabulary import Vocabulary

Span = tuple[int, int]


class Pieces(NamedTuple):
    """What a discriminator makes of B texts."""

    scores: Tensor  # [B, K], each piece's share of the evidence that its text is real
    offsets: Tensor  # [B, K, 2], its characters in that text; (0, 0) for padding

    def by_owner(self, ends: Sequence[Sequence[int]]) -> Tensor:
        """[B, N], the scores added up for N owners of each text, such as its tokens, which end at these characters.

        A piece goes to the owner that completes it. One in the kept text after an owner may be said to follow from it,
        so the caller ends each fill's last owner where the next fill starts.
        """
        owners = [
            [min(bisect_left(own_ends, end), len(own_ends) - 1) for end in piece_ends]
            for own_ends, piece_ends in zip(ends, self.offsets[..., 1].tolist())
        ]
        is_piece = (self.offsets[..., 1] > 0).to(self.scores.device)
        totals = self.scores.new_zeros(len(ends), max(map(len, ends)))
        return totals.scatter_add(1, pad(owners).to(totals.device), self.scores.where(is_piece, 0.0))


class FilledText(NamedTuple):
    text: str
    spans: list[Span]  # of its fills, with no space at their edges

    @property
    def fill_ends(self) -> list[int]:
        """For `Pieces.by_owner`, with the fills as owners."""
        return [*(start for start, _ in self.spans[1:]), len(self.text)]


def spell_out(example: Example, vocabulary: Vocabulary) -> tuple[FilledText, list[int]]:
    """An example's text, and for `Pieces.by_owner` the end of each token of its fills."""
    whole = vocabulary.decode(example.tokens)
    text = whole.lstrip()

    def end_of(count: int) -> int:
        return max(len(vocabulary.decode(tokens[:count])) - (len(whole) - len(text)), 0)

    tokens, spans = example.tokens, []
    ends: list[int] = []
    starts = accumulate((len(fill) + len(kept) for fill, kept in zip(example.fills, example.kept[1:])), initial=0)
    for fill, start in zip(example.fills, starts):
        first = len(example.kept[0]) + start
        before, *own = (end_of(count) for count in range(first, first + len(fill) + 1))
        written = text[before : own[-1]]
        opens = own[-1] - len(written.lstrip())
        if ends:
            ends[-1] = max(ends[-1], before)
        spans.append((opens, opens + len(written.strip())))
        ends += own
    return FilledText(text, spans), ends


def padded_offsets(rows: Sequence[Sequence[Span]]) -> Tensor:
    """[B, K, 2], with K at least 1."""
    return torch.stack([pad([[span[side] for span in row] or [0] for row in rows]) for side in (0, 1)], -1)
