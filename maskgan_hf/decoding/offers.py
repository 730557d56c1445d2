"""From logits to each row's next tokens, best first. Greedy, sampled and beam search differ only in the order."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import TopPLogitsWarper

from ..data.layouts import NO_TOKEN
from .rules import Form, Progress, TokenMasks

_NOISE_OFFSETS = 2**20
_LAST_RESORT = 1e4
_GROUP = 32
_ROWS_IN_CACHE = 4


class Strategy(NamedTuple):
    beams: int = 1
    keep: int = 1  # how many distinct results a job must find
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0


class Row(NamedTuple):
    form: Form
    progress: Progress
    closer: int
    random: Random | None  # None in every row, or in none
    seen: Sequence[Sequence[int]]  # what the repetition penalty falls on


class Offer(NamedTuple):
    key: float  # what offers are sorted by: the score, with noise when sampling
    token: int
    score: float  # the log-probability after penalty and temperature
    log_prob: float
    log_weight: float  # how much likelier the generator finds this token than the constrained sampler does


class Offers(NamedTuple):
    ranked: Iterator[Offer]
    closing: list[Offer]  # the closer, wherever it ranks, if the blank may end here


def make_offers(logits: Tensor, rows: Sequence[Row], masks: TokenMasks, strategy: Strategy) -> list[Offers]:
    log_probs = logits.log_softmax(-1)
    closers = torch.tensor([[max(row.closer, 0)] for row in rows], device=logits.device)
    closable = [row.closer != NO_TOKEN and row.form.complete(row.progress) for row in rows]
    scores = _penalise(logits, log_probs, rows, strategy)
    scores = _constrain(scores, rows, closers, closable, masks, strategy)
    randoms = [row.random for row in rows if row.random]
    allowed_mass = (
        torch.cat(list(map(_log_mass, scores.split(_ROWS_IN_CACHE)))).tolist() if randoms else [0.0] * len(rows)
    )
    keys = _perturb(scores, randoms, strategy) if randoms else scores

    def read(part: slice, tokens: Tensor) -> list[list[Offer]]:
        columns = (table[part].gather(1, tokens).tolist() for table in (keys, scores, log_probs))
        return [
            [
                Offer(key, token, score / strategy.temperature, log_prob, mass + log_prob - score)
                for token, key, score, log_prob in zip(*row)
            ]
            for mass, *row in zip(allowed_mass[part], tokens.tolist(), *columns)
        ]

    def ranked(index: int, first: list[Offer]) -> Iterator[Offer]:
        """Reads further down the row only if the rules refuse the first few."""
        yield from first
        count, given = len(first), {offer.token for offer in first}
        while 0 < count == len(given) < keys.shape[1]:
            count = min(16 * count, keys.shape[1])
            more = _possible(*read(slice(index, index + 1), keys[index].topk(count).indices[None]))
            yield from (offer for offer in more if offer.token not in given)
            given |= {offer.token for offer in more}

    firsts = read(slice(None), torch.cat([top_tokens(keys, min(strategy.beams + 2, 16)), closers], 1))
    return [
        Offers(ranked(index, _possible(first[:-1])), _possible(first[-1:]) if closable[index] else [])
        for index, first in enumerate(firsts)
    ]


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


def _possible(offers: list[Offer]) -> list[Offer]:
    return [offer for offer in offers if offer.key > -math.inf]


def _log_mass(scores: Tensor) -> Tensor:
    """`logsumexp` over the last dimension, by the fused softmax, which takes a fraction of the passes."""
    mass = scores.amax(-1) - scores.log_softmax(-1).amax(-1)
    return mass.nan_to_num(-math.inf, neginf=-math.inf)


def _penalise(logits: Tensor, log_probs: Tensor, rows: Sequence[Row], strategy: Strategy) -> Tensor:
    """As in Transformers, the penalty falls on logits, but in beam search on log-probabilities."""
    penalty = strategy.repetition_penalty
    if penalty == 1.0:
        return log_probs
    scores = logits if strategy.beams == 1 else log_probs.clone()
    for score, row in zip(scores, rows):
        seen = list({token for run in row.seen for token in run})
        score[seen] = torch.where(score[seen] < 0, score[seen] * penalty, score[seen] / penalty)
    return scores.log_softmax(-1) if strategy.beams == 1 else scores


def _constrain(
    scores: Tensor, rows: Sequence[Row], closers: Tensor, closable: list[bool], masks: TokenMasks, strategy: Strategy
) -> Tensor:
    penalties = [masks.penalties(row.form, row.progress) for row in rows]
    allowed = torch.empty_like(scores)
    for row, penalty, result in zip(scores, penalties, allowed):
        torch.add(row, penalty, out=result)
    if any(closable):
        may_close = torch.tensor(closable, device=scores.device)[:, None]
        allowed.scatter_(1, closers, scores.gather(1, closers).where(may_close, allowed.gather(1, closers)))
    # On the last word, wanting another word is a vote to stop, not a vote to make this one longer.
    last = [at for at, row in enumerate(rows) if closable[at] and row.progress.words == row.form.max_words]
    if last and strategy.beams == 1:
        # A row at a time stays in the processor's cache.
        masses = [_log_mass(scores[at].where(penalties[at] < 0, -math.inf)) for at in last]
        allowed[last, closers[last, 0]] = torch.stack(masses)
    return allowed


def _perturb(scores: Tensor, randoms: Sequence[Random], strategy: Strategy) -> Tensor:
    """Add Gumbel noise, so that the largest key is a sample and the next is a sample of what remains."""
    size, width = scores.shape
    if strategy.top_k:
        tokens = top_tokens(scores, strategy.top_k)
        kept = scores.gather(1, tokens) / strategy.temperature
    else:
        tokens, kept = torch.arange(width, device=scores.device).expand(size, -1), scores / strategy.temperature
    if strategy.top_p < 1:
        kept = TopPLogitsWarper(strategy.top_p)(None, kept)
    table, offsets = _gumbel_table(width, scores.device), [random.randrange(_NOISE_OFFSETS) for random in randoms]
    noise = torch.stack([table[offset:].index_select(0, row) for offset, row in zip(offsets, tokens)])
    # What top-k and top-p cut is still there, far behind, for when the wording rules refuse all that they kept.
    keys = torch.add(scores.new_tensor(-_LAST_RESORT), scores, alpha=1 / strategy.temperature)
    return keys.scatter_(1, tokens, torch.maximum(noise.add_(kept), keys.gather(1, tokens)))


@cache
def _gumbel_table(size: int, device: torch.device) -> Tensor:
    """Rows read their noise from here at seeded offsets, which is far cheaper than drawing a number for each token.

    One uniform number and a cumulative sum would be cheaper still, but then the rounding that differs between batch
    sizes would move thousands of boundaries, and now and then change a seeded sample.
    """
    uniforms = torch.rand(_NOISE_OFFSETS + size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return (-(-uniforms.log()).log()).float().to(device)
