"""Asking a masked language model how long its blanks are.

Shown the right number of masks, it is surer of what they hide. So one pass for each length, with all of a window's
blanks at once, tells which lengths are worth writing out. The weights here were fitted on IMDB validation sentences.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ..data.layouts import Example
from ..decoding.search import Searcher
from ..decoding.token_masks import TokenMasks
from .lengths import Length
from .places import Kind
from .windows import Window

_MOST_ASKED = {Kind.CODE: 8}
_USUALLY_ASKED = 5
# A length's log-odds fall with the mean entropy of its masks, and a little with being short or unlike the old text.
_ENTROPY_WEIGHT, _LOG_LENGTH_WEIGHT = 0.75, 0.43
# Each token makes a fill less likely, so the likeliest fill of all would nearly always be the shortest. A phrase is
# forgiven this much of each token's doubt. A plain bonus would pay it for padding that the model is sure of.
_FORGIVEN = 1.0
_SENTENCE_TOKEN_BONUS = 1.4
_LOGITS_AT_ONCE = 2**22
_MOST_IN_ORDER = 5
_STEP_COST = 0.5  # of each place further down a list of lengths that is not asked about
_PATTERN_STEP_COST = 0.2


def size_blanks(
    searcher: Searcher, windows: Sequence[Window], choices: Sequence[list[list[int]]], rows_at_once: int
) -> list[list[list[Length]]]:
    """For each blank of each window, its lengths by cost. `choices` are the possible ones, the most usual first."""
    asked = [
        [_worth_asking(window, index, lengths) for index, lengths in enumerate(own)]
        for window, own in zip(windows, choices)
    ]
    questions = [list(_questions(*each)) for each in zip(windows, choices, asked)]
    odds = _log_odds(searcher, [example for own in questions for example in own], rows_at_once)

    sized = []
    for window, own_choices, own_asked, own_questions in zip(windows, choices, asked, questions):
        answers = list(islice(odds, len(own_questions)))
        blanks = []
        for index, (lengths, asked_lengths) in enumerate(zip(own_choices, own_asked)):
            if asked_lengths:
                old = searcher.vocabulary.encode(window.text.blanks[index].text or "")
                own_odds = [answer[index] for answer in answers]
                blanks.append(_by_odds(asked_lengths, own_odds, len(old)))
            else:
                blanks.append(_in_order(window, index, lengths))
        sized.append(blanks)
    return sized


def _worth_asking(window: Window, index: int, lengths: list[int]) -> list[int]:
    """None for stated words, whose masks the model would take for more words, nor for what is long and so unsure."""
    blank, kind = window.text.blanks[index], window.places[index].kind
    most = _MOST_ASKED.get(kind, _USUALLY_ASKED)
    if blank.pattern or window.places[index].lines:  # the masks do not know what they are to hold
        return []
    if blank.min_words == blank.max_words or kind is Kind.SENTENCE or len(lengths) == 1 or min(lengths) >= most:
        return []
    return sorted(lengths)[:most]


def _questions(window: Window, choices: list[list[int]], asked: list[list[int]]) -> Iterator[Example]:
    """The window with each blank at its first length, then at its second, and so on."""
    for turn in range(max(map(len, asked))):
        lengths = [own[turn] if turn < len(own) else usual[0] for own, usual in zip(asked, choices)]
        yield Example(window.kept, [[0] * length for length in lengths], [0] * len(lengths), window.label)


def _log_odds(searcher: Searcher, examples: list[Example], rows_at_once: int) -> Iterator[list[float]]:
    """That each blank of each example has its right length. Rows of like length are run together."""
    generator: Any = searcher.generator
    order = sorted(range(len(examples)), key=lambda row: len(examples[row].tokens))
    found: dict[int, list[float]] = {}
    for start in range(0, len(order), rows_at_once):
        rows = order[start : start + rows_at_once]
        batch = searcher.layout.batch([examples[row] for row in rows]).to(generator.device)
        hidden = generator.backbone.at_every_mask(generator.encode(batch))
        chunks = hidden.split(max(_LOGITS_AT_ONCE // generator.config.vocab_size, 1))
        figures = [_entropy_and_fit(generator.backbone.logits(chunk), searcher.masks) for chunk in chunks]
        of_masks = iter(torch.cat(figures).tolist())
        for row in rows:
            found[row] = [_blank_log_odds(list(islice(of_masks, len(fill)))) for fill in examples[row].fills]
    return (found[row] for row in range(len(examples)))


def _entropy_and_fit(logits: Tensor, masks: TokenMasks) -> Tensor:
    """[N, V] -> [N, 2]. The fit is the log-probability of the tokens that a fill may hold.

    Given too many masks, a model spends the spare ones on a line break and the next line.
    """
    log_probs = logits.float().log_softmax(-1)
    probabilities = log_probs.exp()
    entropy = -(probabilities * log_probs).sum(-1)
    fit = (probabilities @ masks.writable(logits.device)).log()
    return torch.stack([entropy, fit], -1).nan_to_num(0.0, neginf=-100.0)


def _blank_log_odds(of_masks: list[list[float]]) -> float:
    entropies, fits = zip(*of_masks)
    return sum(fits) - _ENTROPY_WEIGHT * fmean(entropies)


def _by_odds(lengths: list[int], odds: list[float], old_length: int) -> list[Length]:
    """`old_length` is that of the text that the blank replaces, or 0."""
    weights = torch.tensor(odds, dtype=torch.float64).log_softmax(0).tolist()
    favoured = old_length or max(lengths)
    odds = [own - _LOG_LENGTH_WEIGHT * abs(math.log(length / favoured)) for own, length in zip(odds, lengths)]
    sized = [Length(length, max(odds) - own, weight, _FORGIVEN) for length, own, weight in zip(lengths, odds, weights)]
    return sorted(sized, key=lambda length: length.cost)


def _in_order(window: Window, index: int, lengths: list[int]) -> list[Length]:
    blank, bonus = window.text.blanks[index], 0.0
    if blank.pattern:
        return [Length(length, _PATTERN_STEP_COST * rank) for rank, length in enumerate(lengths)]
    if window.places[index].lines:
        bonus = _SENTENCE_TOKEN_BONUS
    elif blank.min_words != blank.max_words:
        lengths = [length for length in lengths if (length - lengths[0]) % 2 == 0]  # one token more changes little
        bonus = _SENTENCE_TOKEN_BONUS
    lengths = lengths[:_MOST_IN_ORDER]
    weights = [bonus * (length - lengths[0]) for length in lengths]
    return [
        Length(length, _STEP_COST * rank, weight - max(weights))
        for rank, (length, weight) in enumerate(zip(lengths, weights))
    ]
