import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from maskgan_hf import objectives as o

ROWS = st.lists(st.tuples(st.floats(-5, 5), st.booleans()), min_size=1, max_size=12)


def two_step_game():
    """Every outcome of a policy whose second choice depends on its first, with rewards blind to later choices."""
    logits = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    first, second = torch.cartesian_prod(torch.arange(3), torch.arange(3)).T
    table = logits.log_softmax(-1)
    log_prob = torch.stack([table[0, first], table[1 + first, second]], 1)
    rewards = torch.stack([first.cos(), (3 * first + second).sin()], 1).double()
    chance = log_prob.sum(1, keepdim=True).exp()
    (exact,) = torch.autograd.grad(-(chance * rewards).sum(), logits, retain_graph=True)
    return logits, log_prob, rewards, chance.detach(), first, exact


@pytest.mark.parametrize("weight", ["sequence", "to_go", "baseline"])
def test_surrogate_has_the_gradient_of_expected_reward(weight):
    logits, log_prob, rewards, chance, first, exact = two_step_game()
    mask = torch.ones(9, 2, dtype=torch.bool)
    returns = o.sequence_returns(rewards, mask) if weight == "sequence" else o.discounted_returns(rewards, mask, 1.0)
    if weight == "baseline":
        returns = o.advantages(returns, torch.stack([torch.full((9,), 0.7), first * 0.3], 1), clip=math.inf)
    loss = o.reinforce_surrogate_loss(log_prob, mask.sum() * chance * returns, mask)
    torch.testing.assert_close(torch.autograd.grad(loss, logits)[0], exact)


def test_leave_one_out_is_unbiased_over_all_pairs_of_samples():
    logits, log_prob, rewards, chance, _, exact = two_step_game()
    pairs = torch.cartesian_prod(torch.arange(9), torch.arange(9))
    rows, mask = pairs.flatten(), torch.ones(162, 2, dtype=torch.bool)
    returns = o.discounted_returns(rewards[rows], mask, 1.0)
    weights = chance[pairs].prod(1).repeat_interleave(2, 0) * (returns - o.leave_one_out_baseline(returns, 2))
    loss = o.reinforce_surrogate_loss(log_prob[rows], weights, mask, count=2)
    torch.testing.assert_close(torch.autograd.grad(loss, logits)[0], exact)


def test_worked_example():
    mask = torch.tensor([[0, 1, 0, 1]]).bool()
    rewards = o.log_d_rewards(torch.tensor([[0.9, 0.5, 0.1, 0.25]]).logit(), mask)
    assert o.discounted_returns(rewards, mask, 0.9)[mask].tolist() == pytest.approx([-1.8160, -1.3863], abs=1e-4)


@given(ROWS, st.sampled_from([0.0, 0.3, 0.89, 1.0]))
def test_returns_match_the_recursion(row, gamma):
    expected, later = [], 0.0
    for reward, hidden in reversed(row):
        later = reward * hidden + gamma * later
        expected.insert(0, later)
    rewards, mask = (torch.tensor([column]) for column in zip(*row))
    assert o.discounted_returns(rewards, mask, gamma)[0].tolist() == pytest.approx(expected, abs=1e-4)


def test_returns_stay_in_float32_under_autocast():
    rewards, mask = torch.randn(2, 50), torch.ones(2, 50, dtype=torch.bool)
    with torch.autocast("cpu", torch.bfloat16):
        inside = o.discounted_returns(rewards, mask, 0.89)
    assert torch.equal(inside, o.discounted_returns(rewards, mask, 0.89))


LOSSES = [o.reinforce_surrogate_loss, o.critic_loss, o.discriminator_loss, lambda x, _, mask: o.mle_loss(x, mask)]


@pytest.mark.parametrize("loss", LOSSES)
def test_an_empty_mask_gives_zero(loss):
    x = torch.randn(2, 3, requires_grad=True)
    value = loss(x, torch.randn(2, 3), torch.zeros(2, 3, dtype=torch.bool))
    value.backward()
    assert value == 0
    assert not x.grad.any()


@pytest.mark.parametrize("loss", LOSSES)
def test_values_outside_the_mask_change_nothing(loss):
    x, y, mask = torch.randn(2, 3), torch.randn(2, 3), torch.tensor([[1, 0, 1], [0, 0, 1]]).bool()
    spoiled = x.masked_fill(~mask, math.nan).requires_grad_()
    value = loss(spoiled, y.masked_fill(~mask, math.inf), mask)
    value.backward()
    assert value == loss(x, y, mask)
    assert spoiled.grad.isfinite().all()


def test_losses_match_torch():
    x, y, mask = torch.randn(4, 5), torch.randn(4, 5), torch.rand(4, 5) < 0.5
    labels = torch.cat([torch.ones(int(mask.sum())), torch.zeros(int(mask.sum()))])
    expected = F.binary_cross_entropy_with_logits(torch.cat([x[mask], y[mask]]), labels)
    torch.testing.assert_close(o.discriminator_loss(x, y, mask), expected)
    torch.testing.assert_close(o.critic_loss(x, y, mask), F.mse_loss(x[mask], y[mask]))


@pytest.mark.parametrize("loss", [o.critic_loss, o.reinforce_surrogate_loss])
def test_returns_get_no_gradient(loss):
    x, returns = torch.randn(2, 3, requires_grad=True), torch.randn(2, 3, requires_grad=True)
    loss(x, returns, torch.ones(2, 3, dtype=torch.bool)).backward()
    assert returns.grad is None


def test_advantages_are_clipped_and_detached():
    result = o.advantages(torch.tensor([9.0, -9.0, 1.0]), torch.full((3,), 0.5, requires_grad=True), clip=5)
    assert result.tolist() == [5, -5, 0.5]
    assert not result.requires_grad


def test_gain_rewards_match_a_loop_and_add_up_to_the_last_logit():
    logits, mask = torch.randn(20, 9), torch.rand(20, 9) < 0.6
    rewards = o.gain_rewards(logits.where(mask, torch.nan), mask)
    for row, own, judged in zip(rewards, logits, mask):
        last, expected = 0.0, []
        for logit, inside in zip(own.tolist(), judged.tolist()):
            expected.append(logit - last if inside else 0.0)
            last = logit if inside else last
        assert row.tolist() == pytest.approx(expected, abs=1e-6)
        assert row.sum().item() == pytest.approx(last, abs=1e-5)
