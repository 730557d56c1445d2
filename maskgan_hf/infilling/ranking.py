"""Filling a window with given phrases: each blank's candidates are scored, and nothing is written."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from random import Random
from typing import NamedTuple

import torch

from ..data.layouts import Example
from ..data.syntax import Prompt
from ..decoding.rules import STOPS
from ..networks import MaskGANGenerator
from . import scoring
from .choosing import Judging, Rival
from .drafts import Draft
from .jobs import ROWS_PER_WINDOW
from .lengths import best_first
from .options import FillOptions
from .plans import Answer
from .windows import Task, Window, Windower

# A word of many tokens has many small chances to multiply, and their mean would flatter it as much. On CLOTH's
# validation half, dividing by this power of their number picked the longer option as often as it was right.
_PER_TOKEN = 0.4
_OTHER_BLANK = "…"  # as a discriminator is shown it


class _Option(NamedTuple):
    cost: float  # how far it is behind its blank's best
    answer: Answer


class Ranker:
    """`judging` is for a discriminator that has a say."""

    def __init__(
        self, generator: MaskGANGenerator, windower: Windower, options: FillOptions, judging: Judging | None
    ) -> None:
        self.generator, self.windower, self.options, self.judging = generator, windower, options, judging

    def rank(self, tasks: list[Task]) -> list[list[Draft]]:
        """For each task, the best ways to pick a candidate for each of the blanks that it asks about."""
        windows = [self._for_ranking(task.window) for task in tasks]
        blanks = [(window, index) for window, task in zip(windows, tasks) for index in range(task.asked)]
        ranked = iter(self._ranked(blanks))
        proposals = []
        for task in tasks:
            options = list(islice(ranked, task.asked))
            picks: Iterable[list[_Option]] = islice(best_first(options), self.options.num_return_sequences)
            if self.options.samples_independently:
                picks = [[self._drawn(own, task.random) for own in options]]
            proposals.append([Draft.of([option.answer for option in pick]) for pick in picks])
        return proposals

    def _drawn(self, options: list[_Option], random: Random) -> _Option:
        return random.choices(options, [math.exp(-option.cost / self.options.temperature) for option in options])[0]

    def _for_ranking(self, window: Window) -> Window:
        """If every phrase of the last blank brings its own punctuation, none need be added."""
        is_bare = any(phrase[-1] not in STOPS for phrase in window.text.blanks[-1].candidates)
        return self.windower.with_full_stop(window) if is_bare else window

    def _ranked(self, blanks: Sequence[tuple[Window, int]]) -> list[list[_Option]]:
        phrases = [window.text.blanks[index].candidates for window, index in blanks]
        asked = [(*blank, phrase) for blank, own in zip(blanks, phrases) for phrase in own]
        hidden = [scoring.Hidden(self._example(window, index, phrase), index) for window, index, phrase in asked]
        scores = self._scores(hidden, [phrase for *_, phrase in asked])
        drafts = [Draft.of([Answer(phrase, score)]) for (*_, phrase), score in zip(asked, scores)]
        if self.judging is not None:
            rivals = [_alone(window, *own, draft) for (window, *_), own, draft in zip(asked, hidden, drafts)]
            drafts = self.judging.weighed(rivals, self.options.discriminator_weight)
        answers = (draft.answers[0] for draft in drafts)
        return [_among_rivals(list(islice(answers, len(own)))) for own in phrases]

    def _scores(self, hidden: list[scoring.Hidden], phrases: list[str]) -> list[float]:
        generator, rows = self.generator, self.options.batch_size * ROWS_PER_WINDOW
        log_probs = scoring.candidate_log_probs(generator, hidden, rows)
        if generator.config.is_masked or generator.backbone.layout.chooses_length:
            return [sum(own) / len(fill.tokens) ** _PER_TOKEN for own, fill in zip(log_probs, hidden)]
        joins = scoring.join_log_probs(generator, [fill.example for fill in hidden], rows)
        return [scoring.per_word(sum(own), text, join[0]) for own, text, join in zip(log_probs, phrases, joins)]

    def _example(self, window: Window, index: int, phrase: str) -> Example:
        """The other fills are never read. They only say how long their blanks are."""
        fills = [[0] * (blank.tokens or 1) for blank in window.text.blanks]
        fills[index] = self.windower.tokens_of_fill(window, index, phrase)
        return Example(window.kept, fills, [0] * len(fills), window.label)


def with_rivals(answers: Sequence[Answer]) -> tuple[tuple[str, float], ...]:
    """Each one's text and its probability among them all, the likeliest first."""
    chances = torch.tensor([answer.log_score for answer in answers], dtype=torch.float64).softmax(0).tolist()
    return tuple(sorted(zip((answer.text for answer in answers), chances), key=lambda pair: -pair[1]))


def _among_rivals(answers: list[Answer]) -> list[_Option]:
    answers = sorted(answers, key=lambda answer: answer.log_score, reverse=True)
    rivals = with_rivals(answers)
    return [_Option(answers[0].log_score - answer.log_score, answer._replace(rivals=rivals)) for answer in answers]


def _alone(window: Window, example: Example, index: int, draft: Draft) -> Rival:
    """One blank of a window, with the others closed up."""
    kept = window.text.kept
    around = [_OTHER_BLANK.join(kept[: index + 1]), _OTHER_BLANK.join(kept[index + 1 :])]
    tokens = [list(chain(*example.kept[: index + 1])), list(chain(*example.kept[index + 1 :]))]
    text = Prompt(around, [window.text.blanks[index]])
    return Rival(text, draft, Example(tokens, [example.fills[index]], [0], example.label))
