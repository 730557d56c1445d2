"""Which words of a text to refill."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from random import Random
from typing import Any

import regex

from ..data.vocabulary import UNSPACED, WORD_CHARACTER
from ..decoding.wording import ban
from .offsets import Span

# Losing or gaining one of these turns a sentence round.
NEGATIONS = ("not", "no", "never", "nothing", "nobody", "none", "neither", "nor", "without", "cannot", "hardly", "but")
CONTRACTED = ("n't", "n’t")

# Quotes around a word are not part of it. Markup, addresses and such are not words, and are never refilled.
_WORD = regex.compile(rf"(?V1)[{UNSPACED}]|(?!['’]){WORD_CHARACTER.pattern}+(?<!['’])")
_MARKUP = r"</?\w[^<>\n]{0,200}>|&#?\w{1,12};|(?:https?://|www\.)\S+|(?<!\S)\S*[@_/\\]\S*|#\w+"
_FIGURES = r"[$€£]?(?<!\d)\d+(?:[.,:]\d+)+|[$€£]\d+|(?<!\d)\d+%|\b(?:\p{L}\.){2,}"  # as in 3.5, $20, 7% and U.S.
_NOT_PROSE = regex.compile(f"{_MARKUP}|{_FIGURES}")


class Selector:
    def __init__(self, rate: float, protect: Any, keep_negations: bool) -> None:
        if not 0 < rate <= 1:
            raise ValueError(f"rate is {rate}; it must be above 0 and at most 1.")
        items = [protect] if isinstance(protect, str) or hasattr(protect, "finditer") else list(protect or ())
        self.rate, self.patterns = rate, [_NOT_PROSE]
        for item in items:
            if isinstance(item, re.Pattern | regex.Pattern):
                self.patterns.append(item)
            elif not (isinstance(item, str) and item.strip()):
                raise ValueError(f"protect takes words, phrases and compiled regular expressions, not {item!r:.60}.")
        phrases = [item for item in items if isinstance(item, str)]
        listed = ban((*phrases, *NEGATIONS), tuple(CONTRACTED)) if keep_negations else ban(tuple(phrases), ())
        if listed is not None:
            self.patterns.append(listed)

    def free_words(self, text: str, spans: Iterable[Span]) -> tuple[list[Span], float]:
        """The words that may be refilled, and how many of them make the rate's share of all the words."""
        words = [match.span() for match in _WORD.finditer(text)]
        kept = sorted([*spans, *(match.span() for pattern in self.patterns for match in pattern.finditer(text))])
        starts = [start for start, _ in kept]
        reach = list(accumulate((end for _, end in kept), max, initial=0))  # the furthest end among the first n
        # A word is free if every kept span that starts before its end has ended by its start.
        free = [(start, end) for start, end in words if reach[bisect_left(starts, end)] <= start]
        return free, self.rate * len(words)


def pick(words: Sequence[Span], wanted: float, random: Random) -> list[Span]:
    """`wanted` words on average, and at least one. Neighbours are picked only when no others are left."""
    count = max(int(wanted + random.random()), 1)
    chosen: set[int] = set()
    passed = []
    for index in random.sample(range(len(words)), len(words)):
        if len(chosen) == count:
            break
        if chosen.isdisjoint((index - 1, index + 1)):
            chosen.add(index)
        else:
            passed.append(index)
    return [words[index] for index in sorted([*chosen, *passed[: count - len(chosen)]])]
