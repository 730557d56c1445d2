"""The chooser of the pipeline: greedy, sampled and beam search under the rules. It knows tokens, not prompts."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..data.layouts import NO_TOKEN, Layout
from ..data.vocabulary import Vocabulary
from .beams import Beam, Job, extend
from .cursor import Cursor, Script
from .offers import Asking, Offer, Offers, Strategy, make_offers
from .patterns import Patterns
from .sampler import Choice, Generator, write
from .token_masks import TokenMasks

_SPARE_OFFERS = 2  # read with each beam's first, for those that the rules refuse
_MOST_OFFERS_AT_FIRST = 16


class Move(NamedTuple):
    """A way for one beam to go on. Moves sort best first."""

    cost: float
    parent: int  # the beam's row
    token: int
    beam: Beam  # what it becomes


class Searcher:
    """Holds nothing about a search, so threads can share it."""

    def __init__(self, generator: Generator, layout: Layout, vocabulary: Vocabulary) -> None:
        self.generator, self.layout, self.vocabulary = generator, layout, vocabulary
        self.masks = TokenMasks(vocabulary, layout.config.vocab_size)
        self.patterns = Patterns(vocabulary, layout.config.vocab_size)

    def with_generator(self, generator: Generator) -> "Searcher":
        """For other weights of the same shape."""
        twin = copy(self)
        twin.generator = generator
        return twin

    def run(self, jobs: Sequence[Job], strategy: Strategy) -> None:
        """Fill in each job's `results`. Jobs that share an example share its encoding."""
        examples = list({id(job.example): job.example for job in jobs}.values())
        row_of_example = {id(example): row for row, example in enumerate(examples)}
        rows = torch.tensor([row_of_example[id(job.example)] for job in jobs])

        batch = self.layout.batch(examples)
        state = self.generator.encode(batch.to(self.generator.device))
        # The cursor stays on the host, beside the rules, so that following it costs no read from the device.
        cursor = Cursor.after_opening(Script.of(batch, self.layout.chooses_length))
        if len(examples) < len(jobs):
            state, cursor = state.select(rows.to(self.generator.device)), cursor.select(rows)
        write(self.generator, state, cursor, _SearchChooser(self, jobs, strategy))


class _SearchChooser:
    def __init__(self, searcher: Searcher, jobs: Sequence[Job], strategy: Strategy) -> None:
        self.vocabulary, self.masks, self.strategy = searcher.vocabulary, searcher.masks, strategy
        self.open_ended = searcher.layout.chooses_length
        self.usual_offers = min(max(job.width for job in jobs) + _SPARE_OFFERS, _MOST_OFFERS_AT_FIRST)
        # One for each row; a job's beams are side by side.
        self.beams = [Beam(job, rank=sum(rules.log_weight for rules in job.rules)) for job in jobs]

    def choose(self, logits: Tensor, cursor: Cursor) -> Choice:
        given, closers = cursor.given.tolist(), cursor.closers.tolist()
        choosing = [row for row, in_blank in enumerate(cursor.in_blank.tolist()) if in_blank]
        asking = [self._asking(self.beams[row], closers[row]) for row in choosing]
        offers = dict(zip(choosing, make_offers(logits, asking, self.masks, self.strategy, self.usual_offers)))

        moves: list[Move] = []
        for _, members in groupby(range(len(self.beams)), lambda row: id(self.beams[row].job)):
            rows = list(members)
            ranked = [self._moves(row, offers.get(row), given[row], closers[row]) for row in rows]
            closing = (self._taking(row, offers[row].closing, closers[row]) for row in rows if row in offers)
            moves += self._survivors(self.beams[rows[0]].job, ranked, chain.from_iterable(closing))

        parents = [move.parent for move in moves]
        in_place = parents == list(range(len(self.beams)))
        self.beams = [move.beam for move in moves]
        tokens = torch.tensor([move.token for move in moves], dtype=torch.long)
        return Choice(tokens, None if in_place else torch.tensor(parents, dtype=torch.long))

    def _asking(self, beam: Beam, closer: int) -> Asking:
        form, seen = beam.rules.form, []
        if self.strategy.repetition_penalty != 1:
            seen = list(chain(*beam.job.example.kept, *(fill.tokens for fill in (*beam.done, beam.fill))))
        may_close = closer != NO_TOKEN and form.complete(beam.progress)
        return Asking(form, beam.progress, closer if may_close else NO_TOKEN, beam.job.random, seen)

    def _moves(self, row: int, offers: Offers | None, given: int, closer: int) -> Iterator[Move]:
        """The legal moves of one beam, best first. Outside a blank there is only one: to write the given token."""
        if offers is None:
            return iter([Move(-self.beams[row].rank, row, given, self.beams[row])])
        return self._taking(row, offers.ranked, closer)

    def _taking(self, row: int, offers: Iterable[Offer], closer: int) -> Iterator[Move]:
        """Offers come best first, but a move with a price costs more than its offer says, so it waits its turn."""
        beam = self.beams[row]
        waiting: list[Move] = []
        for offer in offers:
            least_cost = -(beam.rank + offer.key)  # of this offer and of every later one
            while waiting and waiting[0].cost <= least_cost:
                yield heapq.heappop(waiting)
            extended = extend(beam, offer, closer, self.vocabulary, self.open_ended)
            if extended is None:
                continue
            price = beam.rank + offer.score - extended.rank
            move = Move(least_cost + price, row, offer.token, extended)
            if price > 0:
                heapq.heappush(waiting, move)
            else:
                yield move
        yield from sorted(waiting)

    def _survivors(self, job: Job, ranked: list[Iterator[Move]], closing: Iterable[Move]) -> list[Move]:
        """The best moves of a job's beams. Those that finish go to its results. Equal texts count once."""
        # Each beam's best move is needed again below, so it is taken off and put back in front of the rest.
        firsts = [list(islice(moves, 1)) for moves in ranked]
        alive: dict[Any, Move] = {}
        newly_finished = 0
        for move in heapq.merge(*map(chain, firsts, ranked)):
            if move.beam.finished:
                newly_finished += self._record(move.beam)
            else:
                alive.setdefault((move.beam.texts, move.beam.progress.pending), move)
            if len(alive) == job.width or newly_finished == job.keep:
                break
        survivors = list(alive.values())

        if job.width > 1 and job.random is None:
            # Ending a blank costs more than putting it off, so plain beam search can run on to the cap and never
            # see that a short fill was better. Every beam tries to end, and each blank keeps at least one beam.
            blanks_with_a_beam = {len(move.beam.done) for move in survivors}
            for move in sorted(chain(*firsts, closing), key=lambda move: move.cost):
                if move.beam.finished:
                    self._record(move.beam)
                elif len(move.beam.done) not in blanks_with_a_beam:
                    blanks_with_a_beam.add(len(move.beam.done))
                    survivors.append(move)

        if len(job.results) < job.keep:
            return survivors
        # A rank only falls, so a beam that is behind enough finished ones has lost.
        bar = heapq.nlargest(job.keep, (result.rank for result in job.results.values()))[-1]
        return [move for move in survivors if move.beam.rank > bar]

    def _record(self, beam: Beam) -> bool:
        """Add a finished beam to its job's results. Gives whether its text is new there."""
        job = beam.job
        text = self.vocabulary.decode(beam.example.tokens)
        is_new = text not in job.results
        if is_new or job.results[text].rank < beam.rank:
            job.results[text] = beam
        return is_new
