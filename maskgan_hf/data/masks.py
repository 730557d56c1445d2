"""Which tokens of a window to hide. A mask is a list of [start, end) spans that neither overlap nor touch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from .layouts import Example
from .vocabulary import Vocabulary

Span = tuple[int, int]

STRATEGIES = ("mixed", "random", "contiguous", "spans", "phrase", "fixed", "all")
_SHORT_SPANS = {1: 9, 2: 6, 3: 4, 4: 1}  # length in words: relative frequency
_MIX = {"few": 40, "spans": 15, "phrase": 17, "start": 6, "end": 8, "random": 11, "all": 3}


@dataclass(frozen=True)
class Masker:
    """`rates` bounds the share of tokens to hide. `hint_rate` is the share of blanks that are told their length."""

    vocabulary: Vocabulary
    strategy: str = "mixed"
    rates: tuple[float, float] = (0.1, 0.5)
    positions: Sequence[int] = ()
    hint_rate: float = 0.0
    max_blanks: int = 100

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise ValueError(f"mask_strategy is {self.strategy!r}; it must be one of {', '.join(STRATEGIES)}.")
        if self.strategy == "fixed" and not self.positions:
            raise ValueError("mask_strategy='fixed' needs mask_positions.")
        if not all(0 < rate <= 1 + 1e-9 for rate in self.rates):  # a schedule's rounding may pass 1
            raise ValueError(f"mask_rate is {self.rates}; it must be above 0 and at most 1.")

    def __call__(self, tokens: list[int], random: Random, edges: Sequence[int] = ()) -> Example:
        """`edges` are where the window's own blanks start and end. With none, a mask is drawn."""
        edges = edges or [edge for span in self.spans(tokens, random)[: self.max_blanks] for edge in span]
        parts = [tokens[start:end] for start, end in pairwise([0, *edges, len(tokens)])]
        fills = parts[1::2]
        hints = [len(self.vocabulary.decode(fill).split()) if random.random() < self.hint_rate else 0 for fill in fills]
        return Example(parts[::2], fills, hints)

    def spans(self, tokens: list[int], random: Random) -> list[Span]:
        size, rate, kind = len(tokens), random.uniform(*self.rates), self.strategy
        if kind == "mixed":
            (kind,) = random.choices(list(_MIX), list(_MIX.values()))
        if kind == "all":
            return [(0, size)]
        if kind == "fixed":
            return _runs([position % size for position in self.positions if -size <= position < size])
        if kind == "random":
            return _runs(random.sample(range(size), _share(size, rate)))
        if kind == "contiguous":
            return [_anywhere(size, _share(size, rate), random)]
        edges = [*self.vocabulary.word_starts(tokens), size]
        return [(edges[start], edges[end]) for start, end in _word_spans(kind, len(edges) - 1, rate, random)]


def _word_spans(kind: str, words: int, rate: float, random: Random) -> list[Span]:
    if kind in ("few", "spans"):
        count = random.randint(1, 3) if kind == "few" else words
        return _scatter(words, _share(words, 0.5 if kind == "few" else rate), count, random)
    if kind == "phrase":
        return [_anywhere(words, _share(words, rate), random)]
    length = random.randint(1, _share(words, rate))
    return [(0, length) if kind == "start" else (words - length, words)]


def _scatter(size: int, hidden: int, most: int, random: Random) -> list[Span]:
    """Up to `most` short spans that hide up to `hidden` of `size` units, with a kept unit between any two."""
    lengths: list[int] = []
    while hidden > 0 and len(lengths) < most:
        (length,) = random.choices(list(_SHORT_SPANS), list(_SHORT_SPANS.values()))
        lengths.append(min(length, hidden))
        hidden -= lengths[-1]
    gaps = size - sum(lengths) + 1
    while len(lengths) > gaps:
        lengths[-2:] = [sum(lengths[-2:])]
    random.shuffle(lengths)
    spans, before = [], 0
    for kept, length in zip(sorted(random.sample(range(gaps), len(lengths))), lengths):
        spans.append((kept + before, kept + before + length))
        before += length
    return spans


def _share(size: int, rate: float) -> int:
    return min(max(int(size * rate + 0.5), 1), size)


def _anywhere(size: int, length: int, random: Random) -> Span:
    start = random.randint(0, size - length)
    return start, start + length


def _runs(positions: list[int]) -> list[Span]:
    hidden = set(positions)
    starts = sorted(position for position in hidden if position - 1 not in hidden)
    return list(zip(starts, sorted(position + 1 for position in hidden if position + 1 not in hidden)))
