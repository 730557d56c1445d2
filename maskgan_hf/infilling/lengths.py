"""The lengths to try, for a model that is told each blank's number of tokens and cannot choose it."""

import heapq
import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple, Protocol, TypeVar

from ..data.syntax import Blank
from ..data.vocabulary import Vocabulary
from ..decoding.patterns import PatternForm
from ..decoding.rules import Form
from .places import Kind, Place

_FREE_WORDS = 6  # the longest that such a model makes a phrase of no stated length
_TOKENS_IN_A_SENTENCE = 1.1  # for each that its words would take if all were common and had no comma
_PATTERN_LENGTHS = 6
_SPARE_WORDS = 12  # the most that it adds to a range's fewest


class Length(NamedTuple):
    tokens: int
    cost: float  # 0 for a blank's likeliest length, and more the further another is behind
    log_weight: float = 0.0  # what it adds to the score of a fill
    forgiven: float = 0.0  # of the doubt of each token of such a fill


class _Costed(Protocol):
    @property
    def cost(self) -> float: ...


Choice = TypeVar("Choice", bound=_Costed)


def likely_lengths(blank: Blank, place: Place, form: Form | PatternForm, vocabulary: Vocabulary) -> list[int]:
    """The lengths in tokens that this blank could have, the most usual first."""
    if blank.tokens:
        return [blank.tokens]
    per_word = vocabulary.tokens_per_word
    if isinstance(form, PatternForm):
        possible = form.automaton.lengths(form.max_tokens)
        return sorted(possible, key=lambda length: abs(length - place.words * per_word))[:_PATTERN_LENGTHS]
    if place.lines:
        line = math.ceil(place.words * per_word) + 2  # with its mark and its line break
        return list(dict.fromkeys(min(count * line, form.max_tokens) for count in (2, 1, 3)))
    if place.kind is Kind.SENTENCE:
        usual_words = min(max(place.words * _TOKENS_IN_A_SENTENCE, form.min_words), form.max_words)
        most_words = min(form.max_words, usual_words + _FREE_WORDS)
    else:
        most_words = min(form.max_words, blank.max_words or max(_FREE_WORDS, form.min_words))
        most_words = min(most_words, form.min_words + _SPARE_WORDS)
        usual_words = min(form.min_words + 0.4, most_words)
    shortest = form.fewest_tokens
    longest = most_words if vocabulary.whole_words else math.ceil(most_words * per_word * 1.25) + 1
    longest = max(min(int(longest) + form.ends_sentence, form.max_tokens), shortest)
    usual = max(usual_words * per_word - (form.word_cost - 1) + form.ends_sentence, shortest)
    return sorted(range(shortest, longest + 1), key=lambda length: abs(length - usual))


def whole_text_lengths(in_training: Sequence[int], longest: int) -> list[int]:
    """For a text from nothing: those of the training windows, the median first."""
    if not in_training:
        return list(range(longest, longest // 2, -1))
    median = in_training[len(in_training) // 2]
    return sorted({min(length, longest) for length in in_training}, key=lambda length: abs(length - median))


def draw_early(lengths: list[Length], random: Random) -> Length:
    """The early ones are likelier."""
    return lengths[int(len(lengths) * random.random() ** 2)]


def draw_by_cost(lengths: list[Length], random: Random) -> Length:
    return random.choices(lengths, [math.exp(-length.cost) for length in lengths])[0]


def best_first(choices: list[list[Choice]]) -> Iterator[list[Choice]]:
    """Each way to pick one for every blank, in order of cost. Each blank's own are in that order too."""

    def picked(picks: tuple[int, ...]) -> list[Choice]:
        return [lengths[pick] for lengths, pick in zip(choices, picks)]

    start = (0,) * len(choices)
    queue, seen = [(0.0, start)], {start}
    while queue:
        _, picks = heapq.heappop(queue)
        yield picked(picks)
        for index, pick in enumerate(picks):
            following = (*picks[:index], pick + 1, *picks[index + 1 :])
            if pick + 1 < len(choices[index]) and following not in seen:
                seen.add(following)
                heapq.heappush(queue, (sum(length.cost for length in picked(following)), following))
