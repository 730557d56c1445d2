"""Rewards, returns, advantages and losses, as plain functions of [B, T] tensors.

Every loss is a float32 sum over the positions where `mask` is true, divided by `count`. That is the number of
such positions unless given; a batch that is part of a larger one passes the larger one's count.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

Count = Tensor | float | None


def masked_mean(values: Tensor, mask: Tensor, count: Count = None) -> Tensor:
    """Zero for an empty mask. Values outside the mask have no effect, even NaN. The mask may hold weights."""
    total = (_only(values, mask) * mask).sum()
    return total / (mask.sum().clamp(min=1) if count is None else count)


def subset_weights(mask: Tensor, most: int, uniforms: Tensor) -> Tensor:
    """Weights that keep at most so many positions of each row, evenly spaced from a start that [B] `uniforms` give.

    Each position's mean weight is 1, so a weighted sum is an unbiased estimate of the whole sum.
    """
    size = mask.sum(-1, keepdim=True).clamp(min=1)
    kept = size.clamp(max=most)
    start = (uniforms[:, None] * size).long().minimum(size - 1)
    is_kept = (mask.cumsum(-1) * kept + start) % size < kept
    return (mask & is_kept) * (size / kept)


def log_d_rewards(logits: Tensor, mask: Tensor) -> Tensor:
    """The log of the discriminator's belief that each token is real; zero outside the mask."""
    return _only(F.logsigmoid(logits.detach().float()), mask)


def gain_rewards(logits: Tensor, mask: Tensor) -> Tensor:
    """Each logit less the one before it in the mask; zero outside the mask.

    The best discriminator's logit is the log-ratio of real to generated for the whole text so far, so this is a
    token's own share of that.
    """
    logits = F.pad(_only(logits.detach(), mask), (1, 0))
    latest = (F.pad(mask.bool(), (1, 0)) * torch.arange(logits.shape[-1], device=logits.device)).cummax(-1).values
    return _only(logits.gather(-1, latest).diff(), mask)


def mean_at_end(rewards: Tensor, mask: Tensor) -> Tensor:
    """Each row's mean over the mask, at its last position there; zero elsewhere.

    For rewards that have each seen the whole row. Paid where they stand, later tokens would not answer for them.
    """
    is_last = mask & (mask.flip(-1).cumsum(-1).flip(-1) == 1)
    means = _only(rewards, mask).sum(-1, keepdim=True) / mask.sum(-1, keepdim=True).clamp(min=1)
    return _only(means.expand_as(rewards), is_last)


def discounted_returns(rewards: Tensor, mask: Tensor, gamma: float) -> Tensor:
    """R_t = sum over s >= t of gamma^(s - t) r_s. Positions outside the mask earn nothing but count as steps."""
    rewards = _only(rewards, mask)
    steps = torch.arange(rewards.shape[-1], device=rewards.device, dtype=rewards.dtype)
    discounts = (gamma ** (steps[:, None] - steps).clamp(min=0)).tril()
    with torch.autocast(rewards.device.type, enabled=False):
        return rewards @ discounts


def sequence_returns(rewards: Tensor, mask: Tensor) -> Tensor:
    """The whole sequence's undiscounted reward, at each of its positions."""
    return _only(rewards, mask).sum(-1, keepdim=True).expand_as(rewards)


def leave_one_out_baseline(returns: Tensor, num_samples: int) -> Tensor:
    """The mean return of the *other* samples of a context. A context's samples are consecutive rows."""
    if num_samples < 2:
        raise ValueError(f"The leave-one-out baseline needs at least 2 samples of each context, not {num_samples}.")
    grouped = returns.unflatten(0, (-1, num_samples))
    return ((grouped.sum(1, keepdim=True) - grouped) / (num_samples - 1)).flatten(0, 1)


def moving_average_baseline(average: Tensor, mean_return: Tensor, decay: float) -> Tensor:
    """The baseline for the *next* step: one that had seen this step's returns would bias this step's gradient."""
    return decay * average + (1 - decay) * mean_return


def advantages(returns: Tensor, values: Tensor, *, clip: float = 5.0) -> Tensor:
    """How much better each token did than its baseline. Carries no gradient."""
    return (returns - values).detach().clamp(-clip, clip)


def reinforce_surrogate_loss(log_prob: Tensor, returns: Tensor, mask: Tensor, count: Count = None) -> Tensor:
    """A loss whose gradient is REINFORCE's. `returns` may be advantages. Its value means nothing."""
    return masked_mean(-_only(returns.detach(), mask) * log_prob, mask, count)


def expected_reward_loss(probabilities: Tensor, alternatives: Tensor, mask: Tensor, count: Count = None) -> Tensor:
    """Minus the mean reward over the whole vocabulary, from [B, T, V] each. Its gradient needs no sample."""
    return masked_mean(-(probabilities * alternatives.detach()).sum(-1), mask, count)


def mle_loss(log_prob: Tensor, mask: Tensor, count: Count = None) -> Tensor:
    """Cross-entropy in nats, from the log-probabilities of the true tokens."""
    return masked_mean(-log_prob, mask, count)


def critic_loss(values: Tensor, returns: Tensor, mask: Tensor, count: Count = None) -> Tensor:
    """Squared error to the detached returns."""
    return masked_mean(_only(values - returns.detach(), mask).square(), mask, count)


def discriminator_loss(
    real_logits: Tensor, filled_logits: Tensor, mask: Tensor, filled_mask: Tensor | None = None, count: Count = None
) -> Tensor:
    """The mean of the cross-entropies on real and on filled text. `filled_mask` is for fills of another length."""
    filled_mask = mask if filled_mask is None else filled_mask
    real = masked_mean(F.softplus(-_only(real_logits, mask)), mask, count)
    filled = masked_mean(F.softplus(_only(filled_logits, filled_mask)), filled_mask, count)
    return (real + filled) / 2


def _only(values: Tensor, mask: Tensor) -> Tensor:
    # Multiplying by the mask would turn an infinity outside it into NaN.
    return values.to(torch.promote_types(values.dtype, torch.float32)).where(mask.bool(), 0.0)
