"""Correcting the frequencies of tokens in a sharpened generator, with no adversary.

Sharpened samples read better, but overuse common tokens. A bias for each token gives it back the frequency that it
had before, and leaves the generator sharp, which no temperature can do.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..data.layouts import Batch
from ..networks import LOGITS_AT_ONCE, MaskGANGenerator

_ROUNDS = 8
_RAREST = 1e-7  # tokens rarer than this are not told apart


@torch.no_grad()
def fit_frequency_bias(generator: MaskGANGenerator, batches: Iterable[Batch]) -> None:
    """On the true fills of these batches, for the sharpness that the generator has."""
    columns = [torch.cat(column) for column in zip(*(_at_blanks(generator, batch) for batch in batches))]
    config, bias = generator.config, generator.frequency_bias
    sharpness, config.sharpness = config.sharpness, 1.0
    wanted = _log_frequencies(generator, columns)
    config.sharpness = sharpness

    bias.copy_(-(sharpness - 1) / 2 * (wanted - wanted.max()))  # halfway to dividing the frequencies back out
    for _ in range(_ROUNDS):
        bias += wanted - _log_frequencies(generator, columns)


def _at_blanks(generator: MaskGANGenerator, batch: Batch) -> list[Tensor]:
    """The arguments of `policy_logits`, with a row for each token that a training step would score."""
    no_noise = torch.zeros(len(batch.targets), batch.targets.shape[1] + 1, device=batch.targets.device)
    scored = batch._replace(blanks=generator.to_score(batch.blanks, no_noise) > 0)
    states = generator.states_before(generator.encode(scored), scored)
    return [column[scored.blanks] for column in (states, scored.closers, scored.following)]


def _log_frequencies(generator: MaskGANGenerator, columns: list[Tensor]) -> Tensor:
    """[V], of the mean of the policy over all rows."""
    chunks = zip(*(column.split(max(LOGITS_AT_ONCE // generator.config.vocab_size, 1)) for column in columns))
    totals = torch.stack([generator.policy_logits(*chunk).softmax(-1).sum(0) for chunk in chunks]).sum(0)
    return (totals / len(columns[0]) + _RAREST).log()
