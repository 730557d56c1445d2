"""Greedy, sampled and beam search under the rules, for the pipeline. It knows token ids and bytes, not prompts."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import TopKLogitsWarper, TopPLogitsWarper

from ..data.layouts import NO_CLOSER, Example, Slot
from ..data.vocabulary import Vocabulary
from .loop import Move, decode
from .rules import Form, Progress, TokenMasks
from .wording import Wording

_NOISE_OFFSETS = 2**20
_LAST_RESORT = 1e4


class Strategy(NamedTuple):
    beams: int = 1
    keep: int = 1  # how many distinct results a job must find
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0


class Fill(NamedTuple):
    tokens: tuple[int, ...] = ()
    log_prob: float = 0.0  # under the generator's own policy, closer included


class Result(NamedTuple):
    fills: tuple[Fill, ...]
    rank: float
    log_weight: float  # of a sample: how much likelier the generator finds it than the constrained sampler did


@dataclass
class Job:
    """One search. Only the lengths of the example's fills are read. With `random` it samples."""

    example: Example
    rules: Sequence[tuple[Form, Wording]]
    random: Random | None = None
    results: dict[tuple[str, ...], Result] = field(default_factory=dict)


class _Beam(NamedTuple):
    job: int
    at: int = 0  # in the job's script
    done: tuple[Fill, ...] = ()
    fill: Fill = Fill()
    progress: Progress = Progress()
    rank: float = 0.0
    log_weight: float = 0.0


def search(generator: Any, vocabulary: Vocabulary, masks: TokenMasks, jobs: Sequence[Job], strategy: Strategy) -> None:
    """Fill in each job's `results`. Jobs that share an example share its encoding."""
    examples = {id(job.example): job.example for job in jobs}
    row_of = {key: row for row, key in enumerate(examples)}
    context, mask = generator.backbone.layout.contexts(list(examples.values()))
    state = generator.backbone.encode(context.to(generator.device), mask.to(generator.device))
    if len(examples) < len(jobs):
        state = state.select(torch.tensor([row_of[id(job.example)] for job in jobs], device=generator.device))
    decode(generator, state, _Search(generator, vocabulary, masks, jobs, strategy))


class _Search:
    def __init__(
        self, generator: Any, vocabulary: Vocabulary, masks: TokenMasks, jobs: Sequence[Job], strategy: Strategy
    ) -> None:
        self.vocabulary, self.masks, self.jobs, self.strategy = vocabulary, masks, jobs, strategy
        self.device = generator.device
        self.scripts: list[list[int | Slot]] = []
        for job in jobs:
            parts = generator.backbone.layout.script(job.example)
            self.scripts.append([entry for part in parts for entry in (part if isinstance(part, list) else [part])])
        self.beams = [_Beam(index) for index in range(len(jobs))]

    def start(self, token: int) -> Move:
        return self._move(None, [token] * len(self.beams))

    def advance(self, logits: Tensor) -> Move | None:
        choosing = [row for row, beam in enumerate(self.beams) if isinstance(self._entry(beam), Slot)]
        offers = dict(zip(choosing, self._offers([self.beams[row] for row in choosing], logits)))
        size, rows, tokens, beams = len(self.beams), [], [], []
        for job, members in groupby(range(size), lambda row: self.beams[row].job):
            streams = [self._successors(row, offers.get(row)) for row in members]
            for row, token, beam in self._survivors(self.jobs[job], streams):
                rows.append(row)
                tokens.append(token)
                beams.append(beam)
        self.beams = beams
        return self._move(None if rows == list(range(size)) else rows, tokens) if beams else None

    def _entry(self, beam: _Beam) -> int | Slot:
        return self.scripts[beam.job][beam.at]

    def _rule(self, beam: _Beam) -> tuple[Form, Wording]:
        return self.jobs[beam.job].rules[len(beam.done)]

    def _move(self, rows: list[int] | None, tokens: list[int]) -> Move:
        entries = [self._entry(beam) for beam in self.beams]
        choosing = [isinstance(entry, Slot) for entry in entries]
        self.closers = [
            entry.closer if isinstance(entry, Slot) and beam.fill.tokens else NO_CLOSER
            for entry, beam in zip(entries, self.beams)
        ]
        columns = (torch.tensor(column, device=self.device) for column in (tokens, choosing, self.closers))
        return Move(None if rows is None else torch.tensor(rows, device=self.device), *columns)

    def _offers(self, beams: list[_Beam], logits: Tensor) -> list[Iterator[tuple[float, int, float, float, float]]]:
        """For each beam its next tokens, best first: (sort key, token, rank gained, log-probability, log-weight)."""
        if not beams:
            return []
        log_probs = logits.log_softmax(-1)
        scores = self._constrain(beams, self._penalise(beams, logits, log_probs))
        sampling = self.jobs[beams[0].job].random is not None
        allowed_mass = scores.logsumexp(-1).tolist() if sampling else [0.0] * len(beams)
        keys = self._perturb(beams, scores) if sampling else scores

        def read(rows: slice, count: int) -> Iterator[list[tuple[Any, ...]]]:
            best, tokens = keys[rows].topk(min(count, keys.shape[1]))
            columns = (best, tokens, scores[rows].gather(1, tokens), log_probs[rows].gather(1, tokens))
            return (list(zip(*row)) for row in zip(*(column.tolist() for column in columns)))

        def stream(row: int, batch: list[tuple[Any, ...]]) -> Iterator[tuple[float, int, float, float, float]]:
            seen: set[int] = set()
            while True:
                for key, token, score, log_prob in batch:
                    if not key > -math.inf:
                        return
                    if token not in seen:
                        seen.add(token)
                        yield key, token, score, log_prob, allowed_mass[row] + log_prob - score
                if len(batch) == keys.shape[1]:
                    return
                batch = next(read(slice(row, row + 1), 16 * len(batch)))

        return [stream(row, batch) for row, batch in enumerate(read(slice(None), self.strategy.beams + 2))]

    def _penalise(self, beams: list[_Beam], logits: Tensor, log_probs: Tensor) -> Tensor:
        """As in Transformers, the penalty falls on logits, but in beam search on log-probabilities."""
        penalty = self.strategy.repetition_penalty
        if penalty == 1.0:
            return log_probs
        scores = logits if self.strategy.beams == 1 else log_probs.clone()
        for row, beam in zip(scores, beams):
            runs = [*self.jobs[beam.job].example.kept, *(fill.tokens for fill in (*beam.done, beam.fill))]
            seen = list({token for run in runs for token in run})
            row[seen] = torch.where(row[seen] < 0, row[seen] * penalty, row[seen] / penalty)
        return scores.log_softmax(-1) if self.strategy.beams == 1 else scores

    def _constrain(self, beams: list[_Beam], scores: Tensor) -> Tensor:
        forbidden = torch.stack([self.masks.forbidden(self._rule(beam)[0], beam.progress) for beam in beams])
        allowed = scores.masked_fill(forbidden, -math.inf)
        for row, beam in enumerate(beams):
            slot, form = self._entry(beam), self._rule(beam)[0]
            if isinstance(slot, Slot) and slot.closer != NO_CLOSER and form.complete(beam.progress):
                # On the last word, wanting another word is a vote to stop, not a vote to make this one longer.
                pooled = self.strategy.beams == 1 and beam.progress.words == form.max_words
                allowed[row, slot.closer] = scores[row, forbidden[row] if pooled else [slot.closer]].logsumexp(0)
        return allowed

    def _perturb(self, beams: list[_Beam], scores: Tensor) -> Tensor:
        """Add Gumbel noise, so that the largest key is a sample and the next is a sample of what remains."""
        scores = scores / self.strategy.temperature
        kept = scores
        if self.strategy.top_k:
            kept = TopKLogitsWarper(self.strategy.top_k)(None, kept)
        if self.strategy.top_p < 1:
            kept = TopPLogitsWarper(self.strategy.top_p)(None, kept)
        offsets = [(self.jobs[beam.job].random or Random()).randrange(_NOISE_OFFSETS) for beam in beams]
        noise = _gumbel_table(scores.shape[1], scores.device).unfold(0, scores.shape[1], 1)[offsets]
        # What top-k and top-p cut is still there, far behind, for when the wording rules refuse all that they kept.
        return torch.maximum(kept + noise, scores - _LAST_RESORT)

    def _successors(
        self, row: int, offers: Iterator[tuple[float, int, float, float, float]] | None
    ) -> Iterator[tuple[float, int, int, _Beam]]:
        """The legal ways to go on from one beam, best first: (negated sort key, row, token, new beam)."""
        beam = self.beams[row]
        slot = self._entry(beam)
        if offers is None or not isinstance(slot, Slot):
            assert isinstance(slot, int)
            yield -beam.rank, row, slot, beam._replace(at=beam.at + 1)
            return
        form, wording = self._rule(beam)
        for key, token, score, log_prob, log_weight in offers:
            closing = token == slot.closer
            progress = beam.progress if closing else form.after(beam.progress, self.vocabulary.pieces[token])
            if progress is None:
                continue
            fill = Fill(beam.fill.tokens if closing else (*beam.fill.tokens, token), beam.fill.log_prob + log_prob)
            finished, last_word = closing or progress.tokens == form.max_tokens, progress.words == form.max_words
            if not wording.allows(self.vocabulary.decode(fill.tokens), last_word=last_word, finished=finished):
                continue
            rank = beam.rank + score / self.strategy.temperature
            after = _Beam(beam.job, beam.at, beam.done, fill, progress, rank, beam.log_weight + log_weight)
            if closing or progress.tokens == slot.length:
                after = after._replace(at=beam.at + 1, done=(*beam.done, fill), fill=Fill(), progress=Progress())
            yield -(beam.rank + key), row, token, after

    def _survivors(self, job: Job, streams: list[Iterator[tuple[float, int, int, _Beam]]]) -> list[tuple[int, int, _Beam]]:
        """The best successors of a job's beams. Finished ones go to its results; equal texts count once."""
        alive: dict[tuple[Any, ...], tuple[int, int, _Beam]] = {}
        finished = 0
        for _, row, token, beam in heapq.merge(*streams):
            texts = tuple(self.vocabulary.decode(fill.tokens) for fill in beam.done)
            if len(beam.done) < len(job.rules):
                written = self.vocabulary.decode(beam.fill.tokens)
                alive.setdefault((beam.at, texts, written, beam.progress.pending), (row, token, beam))
            elif texts not in job.results or job.results[texts].rank < beam.rank:
                job.results[texts] = Result(beam.done, beam.rank, beam.log_weight)
                finished += 1
            if len(alive) == self.strategy.beams or finished == self.strategy.keep:
                break
        if len(job.results) < self.strategy.keep:
            return list(alive.values())
        # A rank only falls, so a beam that is behind enough finished ones has lost.
        bar = heapq.nlargest(self.strategy.keep, (result.rank for result in job.results.values()))[-1]
        return [entry for entry in alive.values() if entry[2].rank > bar]


@cache
def _gumbel_table(size: int, device: torch.device) -> Tensor:
    """Rows read their noise from here at seeded offsets, which is far cheaper than drawing a number for each token.

    One uniform number and a cumulative sum would be cheaper still, but then the rounding that differs between batch
    sizes would move thousands of boundaries, and now and then change a seeded sample.
    """
    uniforms = torch.rand(_NOISE_OFFSETS + size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return (-(-uniforms.log()).log()).float().to(device)
