"""The one interface of rewards: from sampled fills to a number for each token. The discriminator is one of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from . import objectives
from .decoding.policy import Samples


@dataclass
class Rewards:
    """What a reward makes of N samples. Only `values` is needed."""

    values: Tensor  # [N, T], what each of the samples' targets earns; read from each row's first blank on
    losses: dict[str, Tensor] = field(default_factory=dict)  # if it learns: sums, which the step divides by its count
    statistics: dict[str, Tensor] = field(default_factory=dict)  # for the log, each made by `tally`
    states_before: Tensor | None = None  # [N, T, H] for the critic; index t must not have seen token t or a later one
    alternatives: Tensor | None = None  # [N, T, V], what each token of the vocabulary would have earned in its place


class Reward(Protocol):
    def __call__(self, samples: Samples) -> Rewards: ...


def tally(values: Tensor, mask: Tensor) -> Tensor:
    """[2]: the sum of the values under the mask, and their number. Such pairs add up over steps and processes."""
    return torch.stack([objectives.masked_mean(values.detach(), mask, count=1), mask.sum()])


def total_rewards(rewards: Sequence[Reward], samples: Samples) -> Rewards:
    """The sum of several rewards, with the statistics of them all. Losses of one name add up."""
    total = Rewards(torch.zeros_like(samples.log_prob))
    for reward in rewards:
        given = reward(samples)
        if not isinstance(given, Rewards) or given.values.shape != total.values.shape:
            raise ValueError(
                f"{reward!r:.80} must give Rewards(values), with values of the shape of samples.filled.targets, "
                f"{tuple(total.values.shape)}."
            )
        if taken := given.losses.keys() & {"generator", "critic", "mle"}:
            raise ValueError(f"{reward!r:.80} names a loss {taken.pop()!r}, as the step does. Rename it.")
        total.values = total.values + given.values.detach()
        for name, loss in given.losses.items():
            total.losses[name] = total.losses[name] + loss if name in total.losses else loss
        total.statistics |= given.statistics
        if total.states_before is None:
            total.states_before = given.states_before
        if given.alternatives is not None:
            earlier = 0.0 if total.alternatives is None else total.alternatives
            total.alternatives = given.alternatives.detach() + earlier
    return total
