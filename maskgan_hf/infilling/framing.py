"""Fills that must hold given words. The words are set in place, and the model fills the gaps around them.

A model that only learned of them as it wrote would tack them on at the end.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import regex

from ..data.syntax import Blank, Prompt
from ..data.vocabulary import UNSPACED
from ..decoding.rules import SENTENCE_ENDS, STOPS
from .places import Kind, Place

_MOST_SPLITS = 5
_UNSPACED = regex.compile(f"[{UNSPACED}]")


class Frame(NamedTuple):
    """One way to lay out a fill: forced words as kept text, with a blank for each gap that is not empty."""

    inside: Prompt

    def within(self, before: str, after: str) -> Prompt:
        first, *others = self.inside.kept
        kept = [before + first, *others]
        return Prompt([*kept[:-1], kept[-1] + after], self.inside.blanks)


def frames(blank: Blank, place: Place) -> list[Frame]:
    """The words stay in the order given."""
    gap = Blank(bad_words=blank.bad_words)
    space = "" if all(_UNSPACED.match(phrase) for phrase in blank.force_words) and not blank.max_words else " "
    found = []
    for sizes in dict.fromkeys(_gap_sizes(blank, place)):
        kept, blanks = [""], []
        for size, phrase in zip(sizes, [*blank.force_words, None]):
            if size != 0:
                kept[-1] += space if kept[-1] else ""
                blanks.append(gap if size is None else gap._replace(min_words=size, max_words=size))
                kept.append("")
            if phrase is not None:
                kept[-1] += (space if blanks or kept[-1] else "") + phrase
        if place.ends_sentence and kept[-1][-1:] not in tuple(SENTENCE_ENDS):
            if kept[-1][-1:] in tuple(STOPS) and blank.max_words != forced_words(blank):
                continue  # no sentence ends in a comma, so this frame needs a last gap
            kept[-1] += "." if space else "。"
        found.append(Frame(Prompt(kept, blanks)))
    return found


def forced_words(blank: Blank) -> int:
    return sum(len(phrase.split()) for phrase in blank.force_words)


def _gap_sizes(blank: Blank, place: Place) -> Iterator[Sequence[int | None]]:
    """The words before each forced phrase and after the last. None leaves that to the model."""
    inner, forced = len(blank.force_words) - 1, forced_words(blank)
    if blank.max_words is None and place.kind is not Kind.SENTENCE:
        for first, between, last in product((None, 0), repeat=3):
            yield (first, *[between] * inner, last)
        return
    usual = place.words or forced + 2
    most = (blank.max_words or max(usual, forced + 2)) - forced
    fewest = max(blank.min_words - forced, 0)
    totals = {min(max(usual - forced, fewest), most)}
    if place.kind is not Kind.SENTENCE:
        totals.add(fewest)
    for total in totals:
        for between in {0, min(total // max(inner, 1), 2), min(total // max(inner, 1), 1)} if inner else {0}:
            outer = total - between * inner
            for split in range(_MOST_SPLITS):
                first = round(outer * split / (_MOST_SPLITS - 1))
                yield (first, *[between] * inner, outer - first)
