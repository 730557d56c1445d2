"""The two ways to write a window's fills: search for the best, or sample one."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from random import Random

import regex

from ..data.layouts import Example
from ..decoding.beams import Beam, Job
from ..decoding.offers import Strategy
from ..decoding.search import Searcher
from ..networks import MaskGANGenerator
from . import scoring
from .blank_rules import RuleMaker
from .choosing import Judging, Rival
from .constraints import is_steered
from .drafts import Draft, best
from .jobs import ROWS_PER_WINDOW, JobMaker, Problem
from .options import FillOptions
from .plans import Answer
from .windows import Task, Window, Windower

_FULL_SEARCHES = 4  # how many of a prompt's best drafts are searched on at the full width
_WIDENING_BLANKS = 3
_ATTEMPTS = 3  # a sample can begin a character of which the rules allow no ending
_SPARE_RESULTS = 3  # beyond those wanted, which their joins may lift above them
_LONE_I = regex.compile(r"(?<!\S)i(?=['’\s]|$)")
# Given more masks than it may write words, a masked model is made to glue two, as in "theshift", at little cost.
_FORCING_WEIGHT = 2.0
_NO_JOINS = repeat(0.0)


class Proposer:
    """Each of `search` and `sample` gives, for every task, the ways to fill its window."""

    def __init__(
        self,
        generator: MaskGANGenerator,
        judging: Judging | None,
        searcher: Searcher,
        windower: Windower,
        options: FillOptions,
    ) -> None:
        self.generator, self.judging, self.searcher = generator, judging, searcher
        self.is_weighed = bool(judging and options.discriminator_weight and not options.do_sample)
        self.windower, self.options = windower, options
        self.rule_maker = RuleMaker(windower, searcher.patterns, options)
        self.maker = JobMaker(searcher, windower, options)
        self.chooses_length, self.is_masked = searcher.layout.chooses_length, generator.config.is_masked

    def search(self, tasks: list[Task]) -> list[list[Draft]]:
        options, problems, groups = self.options, self._problems(tasks), []
        windows = [problem.window for problem in problems]
        for task, problem in zip(tasks, problems):
            # A draft that is far behind can put few of its continuations among the best.
            share = min(_FULL_SEARCHES / (task.place + 1), 1)
            width = max(math.ceil(options.num_beams * share), min(options.num_beams, _FULL_SEARCHES))
            if self.is_weighed and self.chooses_length:  # or the blanks would have to share their few rivals
                width *= min(len(problem.rules), _WIDENING_BLANKS)
            keep = width if self.is_weighed else math.ceil(options.num_return_sequences * share)
            random = task.random if options.do_sample else None
            groups.append(self.maker.searches(problem, random, width, keep))
        self._run(groups)

        found = []
        for window, jobs in zip(windows, groups):
            results = {id(job.results): job.results for job in jobs}  # jobs may share them
            beams = [beam for own in results.values() for beam in own.values()]
            spare = len(results) - 1 if self.is_masked else _SPARE_RESULTS  # each costs a masked model a pass
            found.append(self._best_distinct(window, beams, jobs[0].keep + (0 if self.is_weighed else spare)))
        joined = [beam for beams in found for beam in beams if self._needs_join(beam)]
        joins = dict(zip(map(id, joined), self._joins([beam.example for beam in joined])))
        return self._weighed(
            [
                [
                    Rival(window.text, self._draft(window, beam, joins.get(id(beam), _NO_JOINS)), beam.example)
                    for beam in beams
                ]
                for window, beams in zip(windows, found)
            ]
        )

    def sample(self, tasks: list[Task]) -> list[list[Draft]]:
        problems = self._problems(tasks)
        found: list[list[Beam]] = [[] for _ in tasks]
        for _ in range(_ATTEMPTS):
            rows = [row for row, beams in enumerate(found) if not beams]
            count = self.options.num_candidates
            tries = [[self.maker.tries(problems[row], tasks[row].random) for _ in range(count)] for row in rows]
            self._run([list(chain(*samples)) for samples in tries])
            for row, samples in zip(rows, tries):
                picks = [_resample(jobs, tasks[row].random) for jobs in samples]
                found[row] = [beam for beam in picks if beam is not None]
        drafts = [[self._draft(problem.window, beam) for beam in beams] for problem, beams in zip(problems, found)]
        if self.options.num_candidates > 1:
            drafts = self._judged(drafts, found)
        return [best(samples, 1) for samples in drafts]

    def _problems(self, tasks: list[Task]) -> list[Problem]:
        distinct = {id(task.window): task for task in tasks}  # the samples of a prompt share their first window
        windows = [self._for_writing(task.window) for task in distinct.values()]
        rules = [self.rule_maker.rules(window) for window in windows]
        problems = dict(zip(distinct, self.maker.problems(windows, rules)))
        return [problems[id(task.window)] for task in tasks]

    def _for_writing(self, window: Window) -> Window:
        """A model that was trained here has seen texts end, and writes their last punctuation itself."""
        if self.windower.planner.only_pretrained and not window.places[-1].ends_sentence:
            return self.windower.with_full_stop(window)
        return window

    def _run(self, groups: list[list[Job]]) -> None:
        """A group is the jobs of one window. Windows of like size are run together."""
        options = self.options
        strategy = Strategy(
            options.num_beams > 1,
            options.temperature,
            options.top_k,
            options.top_p,
            options.repetition_penalty,
            forcing_weight=_FORCING_WEIGHT if self.is_masked else 0.0,
        )
        groups = sorted(groups, key=lambda jobs: (len(jobs[0].rules), sum(map(len, jobs[0].example.kept))))
        most_rows = max(options.batch_size, 8) * ROWS_PER_WINDOW
        for start in range(0, len(groups), options.batch_size):
            for jobs in _batches(list(chain(*groups[start : start + options.batch_size])), most_rows):
                self.searcher.run(jobs, strategy)

    def _best_distinct(self, window: Window, beams: list[Beam], count: int) -> list[Beam]:
        """The first so many by their score before any join, with each text once."""
        drafts = [(self._draft(window, beam), beam) for beam in beams]
        by_text: dict[str, Beam] = {}
        for draft, beam in sorted(drafts, key=lambda pair: pair[0].log_score, reverse=True):
            by_text.setdefault(window.text.splice(draft.texts)[0], beam)
        return list(by_text.values())[:count]

    def _draft(self, window: Window, beam: Beam, joins: Iterable[float] = _NO_JOINS) -> Draft:
        answers = []
        for index, (rules, fill, join) in enumerate(zip(beam.job.rules, beam.done, joins)):
            text = self._with_capitals(window, index, fill.text.strip())
            if self.is_masked:
                answer = Answer(text, fill.log_score + rules.log_weight + scoring.JOIN_WEIGHT * join)
            else:
                is_free = self.chooses_length and not window.text.blanks[index].tokens
                capped = is_free and len(fill.tokens) == rules.form.max_tokens
                answer = self._answer(text, fill.log_score, join, capped)
            answers.append(answer._replace(price=fill.price))
        return Draft.of(answers)

    def _with_capitals(self, window: Window, index: int, text: str) -> str:
        """A model that has none cannot write those of a sentence's start or of "I"."""
        if not (self.windower.vocabulary.lowers_case and window.has_capitals) or is_steered(window.text.blanks[index]):
            return text
        if window.wants_capital(index):
            text = text[0].title() + text[1:]
        return _LONE_I.sub("I", text) if window.places[index].is_prose else text

    def _needs_join(self, beam: Beam) -> bool:
        """A masked model has read the text after its fills, but it does not say how well each length suits that."""
        return not self.is_masked or any(rules.forgiven for rules in beam.job.rules)

    def _joins(self, examples: list[Example]) -> list[list[float]]:
        """A model that ends its own fills has the join in their probability already."""
        if self.chooses_length:
            return [[0.0] * len(example.fills) for example in examples]
        if self.is_masked:
            return scoring.neighbour_log_probs(self.generator, examples)
        return scoring.join_log_probs(self.generator, examples, self.options.batch_size * ROWS_PER_WINDOW)

    def _answer(self, text: str, log_prob: float, join: float, capped: bool = False) -> Answer:
        if self.chooses_length:
            return Answer(text, log_prob, capped)
        return Answer(text, scoring.per_word(log_prob, text, join))

    def _weighed(self, rivals: list[list[Rival]]) -> list[list[Draft]]:
        if not (self.judging and self.is_weighed):
            return [[rival.draft for rival in own] for own in rivals]
        drafts = iter(self.judging.weighed(list(chain(*rivals)), self.options.discriminator_weight))
        return [list(islice(drafts, len(own))) for own in rivals]

    def _judged(self, drafts: list[list[Draft]], found: list[list[Beam]]) -> list[list[Draft]]:
        assert self.judging is not None, "the pipeline refuses num_candidates without a discriminator"
        verdicts = iter(self.judging.realness([beam.example for beams in found for beam in beams]))
        return [
            [draft._replace(realness=verdict) for draft, verdict in zip(own, islice(verdicts, len(own)))]
            for own in drafts
        ]


def _batches(jobs: list[Job], most_rows: int) -> Iterator[list[Job]]:
    batch: list[Job] = []
    rows = 0
    for job in jobs:
        if batch and rows + job.width > most_rows:
            yield batch
            batch, rows = [], 0
        batch.append(job)
        rows += job.width
    yield batch


def _resample(jobs: list[Job], random: Random) -> Beam | None:
    """One of the tries, in proportion to its weight: a fill that the rules had to force is seldom the one."""

    def with_gumbel_noise(beam: Beam) -> float:
        return beam.log_weight - math.log(random.expovariate(1) or 1e-300)

    return max((beam for job in jobs for beam in job.results.values()), key=with_gumbel_noise, default=None)
