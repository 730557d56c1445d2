"""Cutting a prompt into windows: a few blanks that are filled jointly, and the text around them."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import regex

from ..data.layouts import NO_TOKEN, Example, Layout
from ..data.vocabulary import WORD_CHARACTER, Vocabulary
from .syntax import Blank, Prompt

MAX_JOINT_BLANKS = 8
_CHARACTERS_PER_TOKEN = 16  # an upper bound, so that no more of a long document is tokenised than a window can use
_WORD_AND_STOP = regex.compile(rf"{WORD_CHARACTER.pattern}(?<!\d)[,.;:!?]+\Z")
_USUAL_WORDS = 2  # in a blank of no stated length


class Plan(NamedTuple):
    """A prompt whose long blanks are cut into parts that fit a window."""

    parts: Prompt
    owners: list[int]  # the prompt's blank that each part belongs to
    windows: list[range]  # of parts, in reading order
    margins: list[tuple[str, str]]  # the spaces that each blank's fill must bring, where the prompt has none
    label: int = NO_TOKEN

    def gather(self) -> list[range]:
        """The parts of each of the prompt's blanks."""
        starts = [part for part, owner in enumerate(self.owners) if not part or owner != self.owners[part - 1]]
        return [range(start, end) for start, end in pairwise([*starts, len(self.owners)])]


class Window(NamedTuple):
    text: Prompt
    kept: list[list[int]]
    leads: list[bool]  # whether each fill's first token carries the space before it
    starts_text: bool
    begun: str  # the earlier parts of its first blank, if that was too long for one window
    label: int


class Windower:
    def __init__(self, vocabulary: Vocabulary, layout: Layout) -> None:
        self.vocabulary, self.length = vocabulary, layout.config.window_length
        self.max_blanks = layout.max_blanks
        self.reach = self.length * _CHARACTERS_PER_TOKEN

    def plan(self, prompt: Prompt, max_blanks: int = MAX_JOINT_BLANKS) -> Plan:
        margins = [self._margins(prompt, index) for index in range(len(prompt.blanks))]
        spaces = ["", *chain(*margins), ""]
        prompt = prompt._replace(kept=[a + text + b for a, text, b in zip(spaces[::2], prompt.kept, spaces[1::2])])
        kept, blanks, owners = [prompt.kept[0]], [], []
        for index, (blank, after) in enumerate(zip(prompt.blanks, prompt.kept[1:])):
            for gap, part in self._split(blank, self._leads(prompt.kept[index], not index)):
                blanks.append(part)
                owners.append(index)
                kept.append(gap)
            kept[-1] = after

        most = min(max_blanks, self.max_blanks)
        windows, first, used = [], 0, self.expected_tokens(blanks[0])
        for index in range(1, len(blanks)):
            between = len(self.vocabulary.encode(kept[index])) if len(kept[index]) <= self.reach else self.length
            needed = self.expected_tokens(blanks[index])
            used += between + needed
            if used > self.length or index - first == most or owners[index] == owners[index - 1]:
                windows.append(range(first, index))
                first, used = index, needed
        return Plan(Prompt(kept, blanks), owners, [*windows, range(first, len(blanks))], margins)

    def window(self, plan: Plan, parts: range, fills: Sequence[str]) -> Window:
        """`fills` are those of all earlier parts. The text on the right stops at the next blank."""
        before = self._text_before(plan.parts.kept, fills)
        texts = [before, *plan.parts.kept[parts.start + 1 : parts.stop], plan.parts.kept[parts.stop][: self.reach]]
        blanks = plan.parts.blanks[parts.start : parts.stop]
        leads = [self._leads(text, not index) for index, text in enumerate(texts[:-1])]
        kept = [
            self.vocabulary.encode(text.rstrip() if lead else text, glued=index > 0)
            for index, (text, lead) in enumerate(zip(texts, [*leads, True]))
        ]
        room = max(
            self.length - sum(map(len, kept[1:-1])) - sum(map(self.expected_tokens, blanks)), self.length // 2, 2
        )
        left = max(room // 2, room - len(kept[-1]))
        kept[0] = self._last(kept[0], left)
        kept[-1] = self._first(kept[-1], room - len(kept[0]))
        continues = parts.start and plan.owners[parts.start] == plan.owners[parts.start - 1]
        begun = fills[-1] + plan.parts.kept[parts.start] if continues else ""
        return Window(Prompt(texts, blanks), kept, leads, not parts.start and not before.strip(), begun, plan.label)

    def example(self, window: Window, fills: Sequence[str]) -> Example:
        """The window with these texts as its fills."""
        tokens = [self.vocabulary.encode(fill, glued=not lead) for fill, lead in zip(fills, window.leads)]
        if not all(tokens):
            raise ValueError(f"The tokenizer makes no token of {fills[tokens.index([])]!r}.")
        return Example(window.kept, tokens, [0] * len(tokens), window.label)

    def expected_tokens(self, blank: Blank) -> int:
        words = blank.min_words if blank.max_words else _USUAL_WORDS
        return blank.tokens or math.ceil(words * self.vocabulary.tokens_per_word)

    def _margins(self, prompt: Prompt, index: int) -> tuple[str, str]:
        """A fill brings a space where it cannot be meant to touch its neighbour, as in "Well,<blank>"."""
        blank, before, after = prompt.blanks[index], prompt.kept[index][-4:], prompt.kept[index + 1][:1]
        if blank.tokens or not self.vocabulary.space_leads:  # the text may not be prose
            return "", ""
        word_before, word_after = (bool(WORD_CHARACTER.match(edge)) for edge in (before[-1:], after))
        new_words = blank.text == "" or blank.min_words > 1  # an empty span is an insertion
        # Where only punctuation lies between two blanks, the fill before it is a word.
        stop_before = _WORD_AND_STOP.search("a" * bool(index) + before)
        left = not word_after and (stop_before or (word_before and new_words))
        return " " * bool(left), " " * (word_after and new_words and not before[-1:].strip())

    def _leads(self, before: str, first: bool) -> bool:
        spaced = before[-1:].isspace() or (first and not before)
        return self.vocabulary.whole_words or (self.vocabulary.space_leads and spaced)

    def _split(self, blank: Blank, lead: bool) -> Iterator[tuple[str, Blank]]:
        """Each part of a blank, with the text that comes after it."""
        if self.expected_tokens(blank) <= self.length:
            yield "", blank
        elif blank.tokens:
            count = math.ceil(blank.tokens / max(self.length // 2, 1))
            for part in range(count):
                yield " " * lead, Blank(tokens=(blank.tokens + part) // count)
        else:
            words = max(int(self.length / 2 / self.vocabulary.tokens_per_word), 1)
            whole = (blank.min_words - 1) // words
            yield from [(" ", Blank(words, words))] * whole
            most = blank.max_words and blank.max_words - whole * words
            yield "", Blank(blank.min_words - whole * words, most)

    def _text_before(self, kept: Sequence[str], fills: Sequence[str]) -> str:
        index = len(fills)
        text = kept[index][-self.reach :]
        while index and len(text) < self.reach:
            index -= 1
            text = kept[index][-self.reach :] + fills[index] + text
        return text[-self.reach :]

    def _last(self, tokens: list[int], count: int) -> list[int]:
        """At most `count` tokens, from the start of a sentence if one starts early enough, as in training."""
        if len(tokens) <= count:
            return tokens
        tokens = tokens[-count - 1 :]
        starts = [index + 1 for index in self._sentence_ends(tokens) if index <= count // 2]
        return tokens[(starts or self.vocabulary.word_starts(tokens)[1:] or [1])[0] :]

    def _first(self, tokens: list[int], count: int) -> list[int]:
        if len(tokens) <= count:
            return tokens
        ends = [index + 1 for index in self._sentence_ends(tokens[:count]) if index >= count // 2]
        return tokens[: ends[-1] if ends else count]

    def _sentence_ends(self, tokens: list[int]) -> list[int]:
        return [
            index for index, token in enumerate(tokens) if self.vocabulary.pieces[token].endswith((b".", b"!", b"?"))
        ]
