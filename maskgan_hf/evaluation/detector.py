"""A logistic regression that tells real passages from filled ones. It has no part in training, so none can fool it."""

from collections.abc import Sequence
from itertools import accumulate, chain
from statistics import fmean

import torch
from torch.nn import functional as F

from .judges import Losses
from .passages import Passage, words
from .variety import ngrams

_PENALTY = 10.0  # on squared weights, against the summed loss


def detector_accuracy(
    real: Sequence[Passage], filled: Sequence[Passage], real_losses: Sequence[Losses], filled_losses: Sequence[Losses]
) -> float:
    """Learns from the first half of the pairs and is scored on the second. Chance is 0.5."""
    ids: dict[tuple[str, ...], int] = {}
    rows = [[ids.setdefault(ngram, len(ids)) for ngram in phrases(passage)] for passage in chain(real, filled)]
    found = torch.tensor(list(chain(*rows)))
    starts = torch.tensor([0, *accumulate(map(len, rows[:-1]))])
    numbers = torch.tensor(list(map(measures, chain(real_losses, filled_losses))), dtype=torch.float64)
    numbers = F.pad((numbers - numbers.mean(0)) / numbers.std(0).clamp(min=1e-6), (0, 1), value=1.0)
    is_real, taught = torch.arange(len(rows)) < len(real), torch.arange(len(rows)) % len(real) < len(real) // 2

    weights = torch.zeros(len(ids) + numbers.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def logits() -> torch.Tensor:
        by_phrases = F.embedding_bag(found, weights[: len(ids), None], starts, mode="sum")[:, 0]
        return by_phrases + numbers @ weights[len(ids) :]

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        total = F.binary_cross_entropy_with_logits(logits()[taught], is_real[taught].double(), reduction="sum")
        total = total + _PENALTY / 2 * weights.square().sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return ((logits() > 0) == is_real)[~taught].double().mean().item()


def phrases(passage: Passage) -> list[tuple[str, ...]]:
    """The words of the fills, and their pairs, with the kept word on either side."""
    found = []
    for before, fill, after in zip(passage[::2], passage[1::2], passage[2::2]):
        own = words(fill)
        found += ngrams(own, 1) + ngrams(words(before)[-1:] + own + words(after)[:1], 2)
    return found


def measures(losses: Losses) -> list[float]:
    fills = losses.fills or [0.0]
    return [fmean(fills), max(fills), len(fills), fmean(losses.joins or [0.0]), fmean(losses.onward or [0.0])]
