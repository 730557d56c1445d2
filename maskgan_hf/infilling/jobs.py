"""From a window to the searches that fill it: the rules of each blank, and the lengths to try."""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

import regex

from ..data.layouts import Example, Layout
from ..data.vocabulary import UNSPACED
from ..decoding.rules import STOPS, Form
from ..decoding.search import Job
from ..decoding.wording import Wording, ban
from .options import FillOptions
from .syntax import Blank
from .windows import Window, Windower

_LENGTHS_TO_TRY = 12  # in a search by a model that cannot choose them itself
_FREE_WORDS = 6  # the longest that such a model makes a blank of no stated length
_TRIES = 4  # samples drawn for each one kept, where a stated length could cut a sample short
_UNSPACED = regex.compile(f"[{UNSPACED}，。；：！？、]")


class JobMaker:
    def __init__(self, windower: Windower, layout: Layout, hints: bool, options: FillOptions) -> None:
        self.windower, self.vocabulary, self.options = windower, windower.vocabulary, options
        self.chooses_length, self.hints = layout.chooses_length, hints
        self.banned = ban(options.bad_words or [], self.vocabulary.special_spellings)

    def searches(self, window: Window, random: Random | None) -> list[Job]:
        """Beam searches whose results compete: one for each choice of lengths."""
        rules = self._rules(window)
        if self.chooses_length:
            return [self._job(window, rules, None, random)]
        choices = [self._lengths(window, index, form) for index, (form, _) in enumerate(rules)]
        return [self._job(window, rules, lengths, random) for lengths in islice(_best_first(choices), _LENGTHS_TO_TRY)]

    def samples(self, window: Window, randoms: Sequence[Random]) -> list[list[Job]]:
        """For each of `randoms`, the tries among which one sample is to be chosen."""
        rules = self._rules(window)
        if self.chooses_length:
            example = self._job(window, rules, None, None).example
            tries = _TRIES if any(blank.max_words or blank.tokens for blank in window.text.blanks) else 1
            return [[Job(example, rules, _fork(random)) for _ in range(tries)] for random in randoms]
        choices = [self._lengths(window, index, form) for index, (form, _) in enumerate(rules)]
        groups = []
        for random in randoms:
            drawn = [[_early(lengths, random) for lengths in choices] for _ in range(_TRIES)]
            # Few lengths in tokens suit a count of words, so one try takes the usual one.
            for index, blank in enumerate(window.text.blanks):
                if blank.max_words:
                    drawn[0][index] = choices[index][0]
            groups.append([self._job(window, rules, lengths, random) for lengths in dict.fromkeys(map(tuple, drawn))])
        return groups

    def _job(
        self, window: Window, rules: list[tuple[Form, Wording]], lengths: Sequence[int] | None, random: Random | None
    ) -> Job:
        hints = [
            blank.min_words if self.hints and blank.min_words == blank.max_words else 0 for blank in window.text.blanks
        ]
        if lengths is not None:
            rules = [(form._replace(min_tokens=n, max_tokens=n), wording) for (form, wording), n in zip(rules, lengths)]
        fills = [[0] * length for length in lengths or [0] * len(rules)]
        return Job(Example(window.kept, fills, hints, window.label), rules, random and _fork(random))

    def _rules(self, window: Window) -> list[tuple[Form, Wording]]:
        rules = []
        last = len(window.leads) - 1
        for index, (blank, lead) in enumerate(zip(window.text.blanks, window.leads)):
            before, after = window.text.kept[index : index + 2]
            # Where two blanks touch, each one's neighbour is the other's fill.
            left, right = before[-1:] or "a" * (index > 0), after[:1] or "a" * (index < last)
            unbroken = (left.isalnum() and right.isalnum()) or _UNSPACED.search(left + right)
            one_word = unbroken and not (self.vocabulary.whole_words and blank.tokens)
            wordy = lead or not blank.tokens  # so many tokens inside a string can be anything, such as "(=O"
            form = Form(
                min_words=blank.min_words,
                max_words=blank.max_words or (1 if one_word else 1000),
                min_tokens=blank.tokens or 1,
                max_tokens=blank.tokens or self._cap(blank, last + 1),
                lead=lead,
                capital=self.vocabulary.cased and window.starts_text and not index,
                needs_letter=wordy,
                prose=wordy and not self.vocabulary.whole_words,
                letter_in_each_word=blank.max_words is not None,
                before_stop=bool(right) and right in STOPS and wordy,
                word_cost=1 if self.vocabulary.space_leads else 2,
            )
            begun = "" if index else window.begun
            wording = Wording.between(before, after, self.banned, self.vocabulary.space_leads, begun)
            rules.append((form, wording.other_than(blank.text) if self.options.must_change and blank.text else wording))
        return rules

    def _cap(self, blank: Blank, joint: int) -> int:
        """The most tokens for a blank. A window's fills together must stay within the model's positions."""
        length = self.windower.length
        needed = 2 * self.windower.expected_tokens(blank) + 4 if blank.max_words else 1
        return max(needed, min(self.options.max_new_tokens or max(length // 2, 2), 4 * length // joint))

    def _lengths(self, window: Window, index: int, form: Form) -> list[int]:
        """The lengths in tokens that this blank could have, the most usual first."""
        blank, per_word = window.text.blanks[index], self.vocabulary.tokens_per_word
        if blank.tokens:
            return [blank.tokens]
        if not blank.max_words and not any(window.kept) and len(window.leads) == 1:  # a text from nothing
            longest = min(self.options.max_new_tokens or self.windower.length, self.windower.length)
            return list(range(longest, longest // 2, -1))
        most_words = min(form.max_words, blank.max_words or _FREE_WORDS)
        shortest = 1 + (form.min_words - 1) * form.word_cost
        longest = most_words if self.vocabulary.whole_words else math.ceil(most_words * per_word * 1.25) + 1
        usual = max(min(form.min_words + 0.4, most_words) * per_word - (form.word_cost - 1), shortest)
        lengths = range(shortest, max(min(longest, form.max_tokens), shortest) + 1)
        return sorted(lengths, key=lambda length: abs(length - usual))


def _fork(random: Random) -> Random:
    return Random(random.getrandbits(64))


def _early(items: list[int], random: Random) -> int:
    """A random item, with the early ones likelier."""
    return items[int(len(items) * random.random() ** 2)]


def _best_first(choices: list[list[int]]) -> Iterator[list[int]]:
    """Each way to pick one from every list, in order of how far down the lists the picks are."""
    start = (0,) * len(choices)
    queue, seen = [(0, start)], {start}
    while queue:
        depth, picks = heapq.heappop(queue)
        yield [options[pick] for options, pick in zip(choices, picks)]
        for index, pick in enumerate(picks):
            following = (*picks[:index], pick + 1, *picks[index + 1 :])
            if pick + 1 < len(choices[index]) and following not in seen:
                seen.add(following)
                heapq.heappush(queue, (depth + 1, following))
