"""From logits to each row's next tokens, best first. Greedy, sampled and beam search differ only in the order."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import starmap
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import TopPLogitsWarper

from ..data.layouts import NO_TOKEN
from .patterns import PatternForm
from .rules import Form, Progress
from .token_masks import TokenMasks

_NOISE_OFFSETS = 2**20
_LAST_RESORT = 1e4  # nats behind every token that top-k and top-p keep
_GROUP = 32
_CPU_LOGITS_AT_ONCE = 2**18  # a megabyte, which stays in a processor's cache through the passes below


class Strategy(NamedTuple):
    """How logits become an order. Those with Transformers' names mean what they do there."""

    beam_search: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    forcing_weight: float = 0.0  # a search pays this many times the nats that its form cuts off at each token


class Asking(NamedTuple):
    """A beam that is about to choose a token."""

    form: Form | PatternForm
    progress: Progress
    closer: int  # NO_TOKEN unless the blank may end here
    random: Random | None  # None in every row, or in none
    seen: Sequence[int]  # what the repetition penalty falls on


class Offer(NamedTuple):
    token: int
    key: float  # what offers are sorted by: the score, with noise when sampling
    score: float  # the log-probability under the rules and the temperature
    log_prob: float  # the generator's own, after the repetition penalty
    log_weight: float  # how much likelier this token is without the rules than with them


Figures = list[float]  # an `Offer` as it is read from a tensor


class Offers(NamedTuple):
    ranked: Iterator[Offer]
    closing: list[Offer]  # the closer, wherever it ranks, if the blank may end here


def make_offers(
    logits: Tensor, rows: Sequence[Asking], masks: TokenMasks, strategy: Strategy, usual_count: int
) -> list[Offers]:
    """`usual_count` offers of each row are read from the device at once, and the others only if they are asked for."""
    size = max(_CPU_LOGITS_AT_ONCE // logits.shape[1] if logits.is_cpu else len(rows), 1)
    offers = []
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        offers += _Table(logits[part], rows[part], masks, strategy).offers(usual_count)
    return offers


class _Table:
    """Figures for every token of some rows, [N, V] each."""

    def __init__(self, logits: Tensor, rows: Sequence[Asking], masks: TokenMasks, strategy: Strategy) -> None:
        self.rows, self.temperature = rows, strategy.temperature
        self.closers = torch.tensor([[max(row.closer, 0)] for row in rows], device=logits.device)
        self.log_probs = _penalised_log_probs(logits, rows, strategy)
        self.scores = _constrain(self.log_probs, rows, self.closers, masks, strategy)
        randoms = [row.random for row in rows if row.random is not None]
        if randoms:
            self.keys, self.allowed_mass = _perturb(self.scores, randoms, strategy), _log_mass(self.scores)
            return
        if strategy.forcing_weight:
            price = -strategy.forcing_weight * _log_mass(self.scores)[:, None]
            self.scores, self.log_probs = self.scores - price, self.log_probs - price
        self.keys, self.allowed_mass = self.scores, logits.new_zeros(len(rows))

    def offers(self, usual_count: int) -> list[Offers]:
        tokens = torch.cat([top_tokens(self.keys, usual_count), self.closers], 1)
        columns = [table.gather(1, tokens) for table in (self.keys, self.scores, self.log_probs)]
        offers = []
        for index, (*first, last) in enumerate(self._read(tokens, columns, self.allowed_mass)):
            closing = _offer(*last)
            may_close = self.rows[index].closer != NO_TOKEN and closing.key > -math.inf
            offers.append(Offers(self._ranked(index, first), [closing] if may_close else []))
        return offers

    def _ranked(self, index: int, offers: list[Figures]) -> Iterator[Offer]:
        """The first few offers of a row, and then as many more as are asked for, until the allowed ones run out."""
        given: set[int] = set()
        while True:
            for offer in starmap(_offer, offers):
                if not offer.key > -math.inf:  # which also stops at NaN
                    return
                if offer.token not in given:
                    given.add(offer.token)
                    yield offer
            if len(offers) == self.keys.shape[1]:
                return
            offers = self._first_offers(index, min(16 * len(offers), self.keys.shape[1]))

    def _first_offers(self, index: int, count: int) -> list[Figures]:
        *tables, allowed_mass = (table[index : index + 1] for table in self._on_host)
        tokens = tables[0].topk(count).indices
        return self._read(tokens, [table.gather(1, tokens) for table in tables], allowed_mass[:, 0])[0]

    @cached_property
    def _on_host(self) -> Sequence[Tensor]:
        """Copied in one read, however many rows go on to need it."""
        tables = [self.keys, self.scores, self.log_probs, self.allowed_mass[:, None]]
        if self.keys.is_cpu:
            return tables
        return torch.cat(tables, 1).cpu().split([table.shape[1] for table in tables], 1)

    def _read(self, tokens: Tensor, columns: list[Tensor], allowed_mass: Tensor) -> list[list[Figures]]:
        """One read for the [N, K] tokens and their figures. A float32 holds any token's number exactly."""
        keys, scores, log_probs = columns
        log_weights = allowed_mass[:, None] + log_probs - scores
        table = torch.stack([tokens.float(), keys, scores / self.temperature, log_probs, log_weights], -1)
        return table.tolist()


def _offer(token: float, key: float, score: float, log_prob: float, log_weight: float) -> Offer:
    return Offer(int(token), key, score, log_prob, log_weight)


def top_tokens(keys: Tensor, count: int) -> Tensor:
    """`keys.topk(count).indices`. That is slow on long rows, so it first rules out groups by their maxima."""
    size, length = keys.shape
    groups = length // _GROUP
    if groups < 4 * count:
        return keys.topk(min(count, length)).indices
    # Group g holds the tokens g, g + groups and so on. The few past the last whole round are always looked at.
    best = keys[:, : groups * _GROUP].view(size, _GROUP, groups).amax(1).topk(count, sorted=False).indices
    starts = torch.arange(0, groups * _GROUP, groups, device=keys.device)
    rest = torch.arange(groups * _GROUP, length, device=keys.device).expand(size, -1)
    tokens = torch.cat([(best[:, :, None] + starts).flatten(1), rest], 1)
    return tokens.gather(1, keys.gather(1, tokens).topk(count).indices)


def _log_mass(scores: Tensor) -> Tensor:
    """`logsumexp` over the last dimension, by the fused softmax, which takes a fraction of the passes."""
    mass = scores.amax(-1) - scores.log_softmax(-1).amax(-1)
    return mass.nan_to_num(-math.inf, neginf=-math.inf)


def _penalised_log_probs(logits: Tensor, rows: Sequence[Asking], strategy: Strategy) -> Tensor:
    """As in Transformers, the penalty falls on logits, but in beam search on log-probabilities."""
    penalty = strategy.repetition_penalty
    if penalty == 1.0:
        return logits.log_softmax(-1)
    scores = logits.log_softmax(-1) if strategy.beam_search else logits
    width = scores.shape[1]
    places = [index * width + token for index, row in enumerate(rows) for token in set(row.seen)]
    seen = torch.tensor(places, dtype=torch.long, device=scores.device)
    flat = scores.flatten()
    lowered = torch.where(flat[seen] < 0, flat[seen] * penalty, flat[seen] / penalty)
    scores = flat.index_copy(0, seen, lowered).view_as(scores)
    return scores if strategy.beam_search else scores.log_softmax(-1)


def _constrain(
    scores: Tensor, rows: Sequence[Asking], closers: Tensor, masks: TokenMasks, strategy: Strategy
) -> Tensor:
    """The scores, with minus infinity for what the rows' forms rule out."""
    device = scores.device
    penalties = torch.stack([masks.penalties(row.form, row.progress, device) for row in rows])
    allowed = scores + penalties
    may_close = [index for index, row in enumerate(rows) if row.closer != NO_TOKEN]
    if not may_close:
        return allowed
    closing = torch.tensor(may_close, device=device)
    allowed[closing, closers[closing, 0]] = scores[closing, closers[closing, 0]]

    # On the last word, wanting another word is a vote to stop, not a vote to make this one longer. Beams need no such
    # help, as they compare the two.
    on_last_word = [index for index in may_close if rows[index].progress.words == rows[index].form.max_words]
    if on_last_word and not strategy.beam_search:
        last = torch.tensor(on_last_word, device=device)
        allowed[last, closers[last, 0]] = _log_mass(scores[last].masked_fill_(penalties[last] == 0, -math.inf))
    return allowed


def _perturb(scores: Tensor, randoms: Sequence[Random], strategy: Strategy) -> Tensor:
    """Add Gumbel noise, so that the largest key is a sample and the next is a sample of what remains."""
    width = scores.shape[1]
    table = _gumbel_table(width, scores.device)
    offsets = torch.tensor([random.randrange(_NOISE_OFFSETS) for random in randoms], device=scores.device)
    keys = scores / strategy.temperature
    if not strategy.top_k and strategy.top_p == 1:
        return keys.add_(table.unfold(0, width, 1).index_select(0, offsets))

    tokens = top_tokens(scores, strategy.top_k or width)
    kept = keys.gather(1, tokens)
    if strategy.top_p < 1:
        kept = TopPLogitsWarper(strategy.top_p)(None, kept)
    # What top-k and top-p cut is still there, far behind, for when the rules refuse all that they kept.
    keys -= _LAST_RESORT
    return keys.scatter_(1, tokens, torch.maximum(kept + table[offsets[:, None] + tokens], keys.gather(1, tokens)))


@cache
def _gumbel_table(width: int, device: torch.device) -> Tensor:
    """Rows read their noise from here at seeded offsets, which is far cheaper than drawing a number for each token.

    One uniform number and a cumulative sum would be cheaper still, but then the rounding that differs between batch
    sizes would move thousands of boundaries, and now and then change a seeded sample.
    """
    size = _NOISE_OFFSETS + width
    # Evenly spaced and then shuffled, so that the tail, which picks the rare tokens, has just its right weight.
    uniforms = (torch.randperm(size, generator=torch.Generator().manual_seed(0), dtype=torch.float64) + 0.5) / size
    return (-(-uniforms.log()).log()).float().to(device)
