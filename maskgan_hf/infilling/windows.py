"""What a model sees at once: a few parts that are filled jointly, and the tokens around them."""

import re
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from ..data.layouts import Example
from ..data.syntax import Prompt
from .places import Kind, Place
from .plans import CHARACTERS_PER_TOKEN, MAX_JOINT_BLANKS, Plan, Planner

_SENTENCE_ENDS = (b".", b"!", b"?")


class Window(NamedTuple):
    text: Prompt
    places: list[Place]
    kept: list[list[int]]  # the tokens of the kept text, cut to what fits
    leads: list[bool]  # whether each fill's first token carries the space before it
    starts_text: bool
    ends_text: bool  # as far as the model is shown
    begun: str  # the part before its first, if that is of the same blank
    label: int

    @property
    def has_capitals(self) -> bool:
        return any(text != text.lower() for text in self.text.kept)

    def wants_capital(self, index: int) -> bool:
        """Whether this blank's fill starts a sentence, in a text whose sentences start with capitals."""
        old = self.text.blanks[index].text or ""
        if not self.places[index].starts_sentence or old[:1].islower():
            return False
        return (self.starts_text and index == 0) or self.has_capitals


class Task(NamedTuple):
    """One window of one draft."""

    window: Window
    asked: int  # how many of its blanks are to be filled, from the first
    place: int  # of the draft among its prompt's, from 0 for the best
    random: Random


class Windower:
    """`special` gives the spellings that stand for special tokens in kept text. For a user's text there are none."""

    def __init__(self, planner: Planner, special: dict[str, int]) -> None:
        self.planner, self.vocabulary, self.config = planner, planner.vocabulary, planner.layout.config
        self.special = special

    @property
    def length(self) -> int:
        return self.config.window_length

    @property
    def reach(self) -> int:
        """How many characters on each side of a blank could matter."""
        return self.length * CHARACTERS_PER_TOKEN

    def window(self, plan: Plan, parts: range, fills: Sequence[str], label: int) -> Window:
        """`fills` are those of all earlier parts."""
        before, after = self._text_before(plan.parts.kept, fills), self._text_after(plan, parts.stop)
        texts = [before, *plan.parts.kept[parts.start + 1 : parts.stop], after]
        blanks = plan.parts.blanks[parts.start : parts.stop]
        places = plan.places[parts.start : parts.stop]
        leads = [self.planner.leads(text, first=index == 0) for index, text in enumerate(texts[:-1])]
        opens_with_space = self.planner.opens_with_space
        kept = [
            self._encode(
                self._without_last_space(text) if space_goes_on else text, glued=index > 0 or not opens_with_space
            )
            for index, (text, space_goes_on) in enumerate(zip(texts, [*leads, True]))
        ]

        needed = sum(map(len, kept[1:-1])) + sum(map(self.planner.expected_tokens, blanks, places))
        room = max(self.length - needed, self.length // 2, 2)
        kept[0] = self._last(kept[0], max(room // 2, room - len(kept[-1])))
        kept[-1] = self._first(kept[-1], room - len(kept[0]))
        return Window(
            Prompt(texts, blanks),
            places,
            kept,
            leads,
            starts_text=parts.start == 0 and not before.strip(),
            ends_text=not after.strip(),
            begun=fills[-1] + plan.parts.kept[parts.start] if parts.start in plan.continuing else "",
            label=label,
        )

    def with_full_stop(self, window: Window) -> Window:
        """Show the model that the text ends after the last blank, and is not just cut off there.

        Otherwise "The capital of Italy is the" is a fine way to go on. The full stop is no part of the result.
        Lists and code get a line break instead, if the model reads those.
        """
        if not window.ends_text or self.vocabulary.whole_words:
            return window
        last = window.places[-1]
        if self.vocabulary.keeps_layout and (last.lines or last.kind in (Kind.ITEM, Kind.CELL, Kind.CODE)):
            end = "\n"
        elif window.leads[-1]:
            end = "."
        else:  # it may not be prose
            return window
        text = window.text._replace(kept=[*window.text.kept[:-1], end])
        return window._replace(text=text, kept=[*window.kept[:-1], self.vocabulary.encode(end, glued=True)])

    def example(self, window: Window, fills: Sequence[str]) -> Example:
        """The window with these texts as its fills."""
        tokens = [self.tokens_of_fill(window, index, fill) for index, fill in enumerate(fills)]
        return Example(window.kept, tokens, [0] * len(tokens), window.label)

    def tokens_of_fill(self, window: Window, index: int, fill: str) -> list[int]:
        tokens = self.vocabulary.encode(fill, glued=not window.leads[index])
        if not tokens:
            raise ValueError(f"The tokenizer makes no token of {fill!r}.")
        return tokens

    def _without_last_space(self, text: str) -> str:
        if not self.vocabulary.keeps_layout:
            return text.rstrip()
        return text if text.endswith(("\n", "\r", "\t")) or not text[-1:].isspace() else text[:-1]

    def _encode(self, text: str, glued: bool) -> list[int]:
        if not any(spelling in text for spelling in self.special):
            return self.vocabulary.encode(text, glued=glued)
        tokens: list[int] = []
        for piece in re.split(f"({'|'.join(map(re.escape, self.special))})", text):
            if piece in self.special:
                tokens.append(self.special[piece])
            else:
                tokens += self.vocabulary.encode(piece, glued=glued or bool(tokens))
        return tokens

    def _text_before(self, kept: Sequence[str], fills: Sequence[str]) -> str:
        index = len(fills)
        text = kept[index][-self.reach :]
        while index and len(text) < self.reach:
            index -= 1
            text = kept[index][-self.reach :] + fills[index] + text
        return text[-self.reach :]

    def _text_after(self, plan: Plan, part: int) -> str:
        """Up to the next blank, or past it if nothing but space lies before it, with what stood there in its place."""
        if self.planner.only_pretrained:  # with nothing after a blank, it writes debris
            while part in plan.continuing:
                part += 1
        elif part in plan.continuing:
            return ""
        kept, blanks = plan.parts
        text = kept[part][: self.reach]
        for index in range(part, min(part + MAX_JOINT_BLANKS, len(blanks))):
            if text.strip():
                break
            text += (blanks[index].text or "")[: self.reach] + kept[index + 1][: self.reach]
        return text

    def _last(self, tokens: list[int], count: int) -> list[int]:
        """At most `count` tokens, from the start of a sentence if one starts early enough, as in training."""
        if len(tokens) <= count:
            return tokens
        tokens = tokens[-count - 1 :]
        starts = [end for end in self._sentence_ends(tokens) if end <= count // 2 + 1]
        starts = starts or self.vocabulary.word_starts(tokens)[1:] or [1]
        return tokens[starts[0] :]

    def _first(self, tokens: list[int], count: int) -> list[int]:
        if len(tokens) <= count:
            return tokens
        ends = [end for end in self._sentence_ends(tokens[:count]) if end > count // 2]
        return tokens[: ends[-1] if ends else count]

    def _sentence_ends(self, tokens: list[int]) -> list[int]:
        """The index after each token that ends a sentence."""
        pieces = self.vocabulary.pieces
        return [end for end, token in enumerate(tokens, 1) if pieces[token].endswith(_SENTENCE_ENDS)]
