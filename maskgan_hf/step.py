"""One adversarial step: sample, reward, return, advantage, losses. `objectives` has the equation of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from . import objectives
from .data.layouts import Batch
from .networks import MaskGANCritic, MaskGANGenerator
from .rewards import Reward, tally, total_rewards

BASELINES = ("critic", "moving_average", "leave_one_out", "none")
RETURNS = ("to_go", "sequence")


@dataclass(frozen=True)
class Reinforce:
    """How rewards become weights on the policy gradient. `MaskGANTrainingArguments` explains each setting."""

    baseline: str = "critic"
    returns: str = "to_go"
    advantage_clip: float = 5.0
    num_samples: int = 1
    mle_weight: float = 0.0

    def __post_init__(self) -> None:
        for name, choices in (("baseline", BASELINES), ("returns", RETURNS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}; it must be one of {', '.join(choices)}.")


class Credit(NamedTuple):
    """What each sampled token is answerable for, [N, T] each."""

    values: Tensor  # the critic's estimate of the return
    returns: Tensor
    advantages: Tensor


class Step(NamedTuple):
    losses: dict[str, Tensor]  # each reaches only its own network
    statistics: dict[str, Tensor]


def adversarial_step(
    generator: MaskGANGenerator,
    critic: MaskGANCritic,
    rewards: Sequence[Reward],
    real: Batch,
    *,
    reinforce: Reinforce,
    count: Tensor | float,
    noise: Tensor | None,
    train_generator: bool,
) -> Step:
    """`count` is the number of real blank tokens. The number of sampled ones would bias the gradient."""
    sampled_count = count * reinforce.num_samples
    with torch.set_grad_enabled(train_generator and torch.is_grad_enabled()):
        encoded = generator.encode(real)
        samples = generator.sample(real, num_samples=reinforce.num_samples, noise=noise, state=encoded)
        filled = samples.filled
        weights = generator.to_score(filled.blanks, noise)
        scored = filled._replace(blanks=weights > 0)
        if train_generator or critic.config.reads_generator:
            generator_states = generator.states_before(encoded.select(samples.source), scored)

    earned = total_rewards(rewards, samples)
    critic_states = generator_states if critic.config.reads_generator else earned.states_before
    assert critic_states is not None, "the discriminator gives them, unless the critic reads the generator"
    # A token's own reward need not be sampled if that of every other token in its place is known.
    known = None if earned.alternatives is None else earned.alternatives.gather(2, filled.targets[..., None])[..., 0]
    onward = generator.backbone.layout.onward(filled)
    credit = assign_credit(critic, critic_states, earned.values, onward, reinforce, known)

    losses = {name: total / sampled_count for name, total in earned.losses.items()}
    losses["critic"] = objectives.critic_loss(credit.values, credit.returns, weights, sampled_count)
    if train_generator:
        log_prob = generator.log_prob(generator_states, scored)
        losses["generator"] = objectives.reinforce_surrogate_loss(
            log_prob, credit.advantages, weights * samples.chosen, sampled_count
        )
    if train_generator and earned.alternatives is not None:
        losses["generator"] = losses["generator"] + objectives.expected_reward_loss(
            generator.probabilities(generator_states, scored),
            earned.alternatives,
            weights * samples.chosen,
            sampled_count,
        )
    if train_generator and reinforce.mle_weight:
        one_for_each_row = None if noise is None else noise[:: reinforce.num_samples]
        losses["mle"] = reinforce.mle_weight * generator.mle_loss(encoded, real, count, one_for_each_row)

    statistics = {
        "return": tally(credit.returns, filled.blanks),
        "advantage": tally(credit.advantages, samples.chosen & scored.blanks),
        "entropy": tally(samples.entropy, samples.chosen),
        "length_ratio": torch.stack([filled.blanks.sum(), real.blanks.sum() * reinforce.num_samples]).float(),
    }
    return Step(losses, earned.statistics | statistics)


def assign_credit(
    critic: MaskGANCritic,
    states_before: Tensor,
    rewards: Tensor,
    mask: Tensor,
    reinforce: Reinforce,
    known: Tensor | None = None,
) -> Credit:
    """From the [N, T] rewards under `mask` to returns, less what is `known`, and to how far each beats its baseline."""
    if reinforce.returns == "to_go":
        returns = objectives.discounted_returns(rewards, mask, critic.config.gamma)
    else:
        returns = objectives.sequence_returns(rewards, mask)
    if known is not None:
        returns = returns - known

    values = critic(states_before)
    if reinforce.baseline == "critic":
        baseline = values
    elif reinforce.baseline == "moving_average":
        baseline = critic.average_return
    elif reinforce.baseline == "leave_one_out":
        baseline = objectives.leave_one_out_baseline(returns, reinforce.num_samples)
    else:
        baseline = torch.zeros_like(returns)
    return Credit(values, returns, objectives.advantages(returns, baseline, clip=reinforce.advantage_clip))
