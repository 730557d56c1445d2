"""From windows to the searches that fill them: one job for each choice of lengths, and for each try at a sample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, takewhile
from random import Random
from typing import NamedTuple

from ..data.layouts import Example
from ..data.syntax import Blank
from ..decoding.beams import Job, Rules
from ..decoding.search import Searcher
from .lengths import Length, best_first, draw_by_cost, draw_early, likely_lengths, whole_text_lengths
from .options import FillOptions
from .sizing import size_blanks
from .windows import Window, Windower

WIDEST_JOB = 256  # beams; each holds a cache of its own
ROWS_PER_WINDOW = 8  # a batch has at most this many beams or samples for each of `batch_size`
_TRIES = 4  # samples drawn for each one kept, where a stated length could cut a sample short
_MASKED_TRIES = 2
_MOST_LENGTHS = 12  # choices of lengths that a search tries
# The fewest. A model does not know the pattern, so its likeliest first tokens are seldom those of its best match.
_PATTERN_BEAMS, _MASKED_PATTERN_BEAMS = 12, 6
_MOST_COST = 1.0  # of a choice that a masked model tries


class Problem(NamedTuple):
    """A window that is ready to be written."""

    window: Window
    rules: list[Rules]
    lengths: list[list[Length]]  # those of each blank, by cost; none if the model ends its fills itself


class JobMaker:
    def __init__(self, searcher: Searcher, windower: Windower, options: FillOptions) -> None:
        self.searcher, self.config, self.options = searcher, windower.config, options
        self.windower, self.chooses_length = windower, searcher.layout.chooses_length

    def problems(self, windows: Sequence[Window], rules: Sequence[list[Rules]]) -> list[Problem]:
        if self.chooses_length:
            return [Problem(window, own, []) for window, own in zip(windows, rules)]
        choices = [self._choices(window, own) for window, own in zip(windows, rules)]
        if self.config.is_masked:
            lengths = size_blanks(self.searcher, windows, choices, self.options.batch_size * ROWS_PER_WINDOW)
        else:
            lengths = [[[Length(n, rank) for rank, n in enumerate(blank)] for blank in own] for own in choices]
        return [Problem(*parts) for parts in zip(windows, rules, lengths)]

    def searches(self, problem: Problem, random: Random | None, width: int, keep: int) -> list[Job]:
        """Beam searches whose results compete: one for each choice of lengths, and for each share of a wide beam."""
        if any(blank.pattern for blank in problem.window.text.blanks):
            width = max(width, _MASKED_PATTERN_BEAMS if self.config.is_masked else _PATTERN_BEAMS)
        if self.chooses_length:
            jobs = [replace(self._job(problem), width=width)]
        elif self.config.is_masked:
            jobs = self._sharing_beams(problem, width, keep)
        else:
            choices = islice(best_first(problem.lengths), _MOST_LENGTHS)
            jobs = [replace(self._job(problem, lengths), width=width) for lengths in choices]
        in_shares = []
        for job in jobs:  # the shares of a job have one dict of results
            shares = math.ceil(job.width / WIDEST_JOB)
            job = replace(job, width=math.ceil(job.width / shares), keep=keep, shares=shares)
            in_shares += [replace(job, random=_fork(random), share=share) for share in range(shares)]
        return in_shares

    def tries(self, problem: Problem, random: Random) -> list[Job]:
        """Samples among which one is to be kept."""
        blanks = problem.window.text.blanks
        if self.chooses_length:
            example = self._job(problem).example
            count = _TRIES if any(blank.max_words or blank.tokens or blank.pattern for blank in blanks) else 1
            return [Job(example, problem.rules, _fork(random)) for _ in range(count)]
        count, draw = _TRIES, draw_early
        if self.config.is_masked:
            count, draw = _MASKED_TRIES if any(blank.max_words for blank in blanks) else 1, draw_by_cost
        if any(blank.pattern for blank in blanks):
            count = _MASKED_PATTERN_BEAMS
        drawn = [[draw(lengths, random) for lengths in problem.lengths] for _ in range(count)]
        for index, blank in enumerate(blanks):
            if blank.max_words:  # few lengths in tokens suit a count of words, so one try takes the usual one
                drawn[0][index] = problem.lengths[index][0]
        distinct = dict.fromkeys(map(tuple, drawn))
        return [replace(self._job(problem, lengths), random=_fork(random)) for lengths in distinct]

    def _sharing_beams(self, problem: Problem, width: int, keep: int) -> list[Job]:
        """Each beam of a masked model costs a pass a token, so the likeliest lengths share them out.

        Where they can, they share results too, so that a short fill that is good enough ends the search for longer.
        """
        choices = list(islice(best_first(problem.lengths), min(width, _MOST_LENGTHS)))
        close = takewhile(lambda lengths: sum(length.cost for length in lengths) <= _MOST_COST, choices[2:])
        choices = [*choices[:2], *close]
        jobs = [
            replace(self._job(problem, lengths), width=max(math.ceil((width - rank) / len(choices)), keep))
            for rank, lengths in enumerate(choices)
        ]
        if any(length.forgiven for length in choices[0]):  # then a beam's rank is not its final score
            return jobs
        return [replace(job, results=jobs[0].results) for job in jobs]

    def _job(self, problem: Problem, lengths: Sequence[Length] = ()) -> Job:
        window, rules = problem.window, problem.rules
        if lengths:
            rules = [_of_length(own, length) for own, length in zip(rules, lengths)]
        fills = [[0] * length.tokens for length in lengths] or [[0]] * len(rules)  # or the model is not told
        hints = [self._hint(blank) for blank in window.text.blanks]
        return Job(Example(window.kept, fills, hints, window.label), rules)

    def _hint(self, blank: Blank) -> int:
        return blank.min_words if self.config.length_hints and blank.min_words == blank.max_words else 0

    def _choices(self, window: Window, rules: list[Rules]) -> list[list[int]]:
        blanks, length = window.text.blanks, self.windower.length
        is_alone = not any(window.kept) and len(blanks) == 1 and not blanks[0].max_words and not blanks[0].tokens
        if is_alone and not blanks[0].pattern and not self.windower.planner.only_pretrained:
            return [whole_text_lengths(self.config.text_lengths, min(self.options.max_new_tokens or length, length))]
        return [
            likely_lengths(blank, place, own.form, self.windower.vocabulary)
            for blank, place, own in zip(blanks, window.places, rules)
        ]


def _of_length(rules: Rules, length: Length) -> Rules:
    form = rules.form._replace(min_tokens=length.tokens, max_tokens=length.tokens)
    return rules._replace(form=form, log_weight=length.log_weight, forgiven=length.forgiven)


def _fork(random: Random | None) -> Random | None:
    """A generator of its own for each job, so that its samples do not depend on what else is in the batch."""
    return None if random is None else Random(random.getrandbits(64))
