"""From logits to each row's next tokens, best first. Greedy, sampled and beam search differ only in the order."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import TopKLogitsWarper, TopPLogitsWarper

from ..data.layouts import NO_TOKEN
from .rules import Form, Progress, TokenMasks

_NOISE_OFFSETS = 2**20
_LAST_RESORT = 1e4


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
    closable = [index for index, row in enumerate(rows) if row.closer != NO_TOKEN and row.form.complete(row.progress)]
    scores = _constrain(_penalise(logits, log_probs, rows, strategy), rows, closable, masks, strategy)
    randoms = [row.random for row in rows if row.random]
    allowed_mass = scores.logsumexp(-1).tolist() if randoms else [0.0] * len(rows)
    keys = _perturb(scores / strategy.temperature, randoms, strategy) if randoms else scores

    def read(indices: list[int], tokens: Tensor) -> list[list[Offer]]:
        place = torch.tensor(indices, device=tokens.device, dtype=torch.long)[:, None], tokens
        columns = (column.tolist() for column in (keys[place], tokens, scores[place], log_probs[place]))
        return [
            [
                Offer(key, token, score / strategy.temperature, log_prob, allowed_mass[index] + log_prob - score)
                for key, token, score, log_prob in zip(*row)
                if key > -math.inf
            ]
            for index, *row in zip(indices, *columns)
        ]

    def ranked(index: int, first: list[Offer]) -> Iterator[Offer]:
        """Reads further down the row only if the rules refuse the first few."""
        yield from first
        count, given = len(first), {offer.token for offer in first}
        while 0 < count == len(given) < keys.shape[1]:
            count = min(16 * count, keys.shape[1])
            (more,) = read([index], keys[index].topk(count).indices[None])
            yield from (offer for offer in more if offer.token not in given)
            given |= {offer.token for offer in more}

    firsts = read(list(range(len(rows))), keys.topk(min(strategy.beams + 2, keys.shape[1], 16)).indices)
    closers = torch.tensor([rows[index].closer for index in closable], device=keys.device, dtype=torch.long)
    closing = dict(zip(closable, read(closable, closers[:, None])))
    return [Offers(ranked(index, first), closing.get(index, [])) for index, first in enumerate(firsts)]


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
    scores: Tensor, rows: Sequence[Row], closable: list[int], masks: TokenMasks, strategy: Strategy
) -> Tensor:
    forbidden = torch.stack([masks.forbidden(row.form, row.progress) for row in rows])
    allowed = scores.masked_fill(forbidden, -math.inf)
    closers = [rows[index].closer for index in closable]
    allowed[closable, closers] = scores[closable, closers]
    for index, closer in zip(closable, closers):
        # On the last word, wanting another word is a vote to stop, not a vote to make this one longer.
        if strategy.beams == 1 and rows[index].progress.words == rows[index].form.max_words:
            allowed[index, closer] = scores[index].masked_fill(~forbidden[index], -math.inf).logsumexp(0)
    return allowed


def _perturb(scores: Tensor, randoms: Sequence[Random], strategy: Strategy) -> Tensor:
    """Add Gumbel noise, so that the largest key is a sample and the next is a sample of what remains."""
    kept = scores
    if strategy.top_k:
        kept = TopKLogitsWarper(strategy.top_k)(None, kept)
    if strategy.top_p < 1:
        kept = TopPLogitsWarper(strategy.top_p)(None, kept)
    offsets = [random.randrange(_NOISE_OFFSETS) for random in randoms]
    noise = _gumbel_table(scores.shape[1], scores.device).unfold(0, scores.shape[1], 1)[offsets]
    # What top-k and top-p cut is still there, far behind, for when the wording rules refuse all that they kept.
    return torch.maximum(kept + noise, scores - _LAST_RESORT)


@cache
def _gumbel_table(size: int, device: torch.device) -> Tensor:
    """Rows read their noise from here at seeded offsets, which is far cheaper than drawing a number for each token.

    One uniform number and a cumulative sum would be cheaper still, but then the rounding that differs between batch
    sizes would move thousands of boundaries, and now and then change a seeded sample.
    """
    uniforms = torch.rand(_NOISE_OFFSETS + size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return (-(-uniforms.log()).log()).float().to(device)
