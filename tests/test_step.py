"""One training step: sampling, scoring, and what each loss may see and reach."""

from collections import Counter
from itertools import product

import pytest
import torch
from tiny import CACHED, MASKED, batch_for, build, examples_for, lean_to_closing, noise_for

from maskgan_hf import Reinforce, Rewards, Samples
from maskgan_hf.data.layouts import Batch, Example
from maskgan_hf.data.vocabulary import Vocabulary
from maskgan_hf.decoding.policy import draw


def sample(model, batch):
    return model.generator.sample(batch, noise=noise_for(model, batch)).filled


@pytest.mark.parametrize("bf16", [False, True])
def test_each_loss_reaches_only_its_own_network(pair, bf16):
    model, batch = pair[0].train(), batch_for(*pair)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        losses = model(*batch, stage="adversarial").losses
    assert set(losses) == {"generator", "discriminator", "critic"}
    for name, loss in losses.items():
        model.zero_grad()
        loss.backward(retain_graph=True)
        reached = {key for key, parameter in model.named_parameters() if parameter.grad is not None}
        assert loss.dtype == torch.float32
        assert reached == {key for key, _ in model.named_parameters() if key.startswith(name)}


@pytest.mark.parametrize("strategy", ["mixed", "spans", "all"])
def test_hidden_originals_never_change_a_seeded_fill(pair, strategy):
    model, examples = pair[0], examples_for(*pair, strategy=strategy)
    lean_to_closing(model, 4.0)
    others = [example._replace(fills=[[40] * len(fill) for fill in example.fills]) for example in examples]
    first, second = (sample(model, model.generator.backbone.layout.batch(rows)) for rows in (examples, others))
    assert torch.equal(first.targets, second.targets)
    assert torch.equal(first.context, second.context)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_sampled_and_rescored_log_probabilities_agree_in_training(family, checkpointing, monkeypatch):
    model, tokenizer = build(family, dropout=0.5)
    lean_to_closing(model, 4.0)
    if checkpointing and family != "lstm":
        getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()
    seen, scored, log_prob = [], [], model.generator.log_prob

    def spy_on_samples(samples):
        seen.append(samples)
        return Rewards(torch.zeros_like(samples.log_prob))

    def spy_on_scores(states, filled):
        scored.append(log_prob(states, filled))
        return scored[-1]

    monkeypatch.setattr(model.generator, "log_prob", spy_on_scores)
    model.train()(*batch_for(model, tokenizer), stage="adversarial", rewards=[spy_on_samples])
    (samples,), (rescored,) = seen, scored
    scored = samples.chosen & (rescored != 0) if family in MASKED else samples.chosen  # which scores a subset
    assert scored.sum() > 10
    torch.testing.assert_close(rescored[scored], samples.log_prob[scored], atol=1e-4, rtol=0)


@pytest.mark.parametrize("tilt", [-30.0, 4.0, 30.0])
def test_a_sampled_batch_is_laid_out_exactly_as_a_real_one_with_those_fills(pair, tilt):
    """So no offset, cap, constraint or padding tells the discriminator which is which."""
    model, examples = pair[0], examples_for(*pair, size=12)
    lean_to_closing(model, tilt)
    layout, config = model.generator.backbone.layout, model.generator.config
    filled = sample(model, layout.batch(examples))
    rebuilt = []
    for example, targets, blanks in zip(examples, filled.targets.tolist(), filled.blanks.tolist()):
        fills = [[]]
        for token, blank in zip(targets, blanks):
            if blank and token not in config.reserved_ids:
                fills[-1].append(token)
            elif fills[-1]:
                fills.append([])
        fills = [fill for fill in fills if fill]
        assert len(fills) == len(example.fills)
        assert sum(map(len, fills)) <= config.window_length
        if layout.chooses_length and tilt < 0:  # as long as a real one can be
            assert sum(map(len, fills)) == config.window_length
        rebuilt.append(example._replace(fills=fills))
    assert all(map(torch.equal, layout.batch(rebuilt), filled))


def test_no_real_fill_is_ruled_out(pair):
    model, tokenizer = pair
    tokens = Vocabulary(tokenizer).encode("<unk> a <pad> </s> <mask> <extra_id_0> 😀")
    batch = model.generator.backbone.layout.batch([Example([[], []], [tokens], [0])])
    assert model.generator(*batch).loss.isfinite()


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_an_untrained_model_ends_a_blank_by_the_text_after_it(pair):
    generator = pair[0].generator
    ending, going_on = (
        generator.backbone.layout.batch([Example([[30], [32, 33]], [fill], [0])]) for fill in ([31], [31, 32])
    )
    chances = [generator(*batch).log_prob[batch.blanks][1] for batch in (ending, going_on)]
    torch.testing.assert_close(*chances)
    generator.count_tokens([[32] * 7 + [33] * 20])
    share = 7.5 / (27 + generator.config.vocab_size / 2)
    chances = [generator(*batch).log_prob[batch.blanks][1].exp() for batch in (ending, going_on)]
    torch.testing.assert_close(chances[0], chances[1] / share)


def test_draw_follows_the_distribution_and_never_takes_a_ruled_out_token():
    probabilities = torch.tensor([0.0, 0.5, 0.0, 0.125, 0.375, 0.0])
    tokens = draw(probabilities.expand(800, -1), torch.arange(800) / 800)
    assert Counter(tokens.tolist()) == {1: 400, 3: 100, 4: 300}


@pytest.mark.parametrize("family", CACHED)
def test_the_critic_sees_the_mask_but_not_the_token_it_is_a_baseline_for(pair):
    model = pair[0]

    def judge(kept, fills):
        batch = model.generator.backbone.layout.batch([Example(kept, fills, [0] * len(fills))])
        output = model.discriminator(*batch[:4])
        return output.logits[batch.blanks][0], model.critic(output.states_before)[batch.blanks][0]

    logit, value = judge([[30], [32, 33, 34]], [[31]])
    other_logit, same_value = judge([[30], [32, 33, 34]], [[35]])
    assert logit != other_logit
    assert value == same_value
    assert value != judge([[30], [32], [34]], [[31], [33]])[1]


@pytest.mark.parametrize("returns", ["to_go", "sequence"])
@pytest.mark.parametrize("baseline", ["critic", "moving_average", "leave_one_out", "none"])
def test_the_generators_loss_matches_a_loop_over_tokens(baseline, returns):
    model, tokenizer = build("lstm")
    model.critic.average_return.fill_(-1.5)
    batch = batch_for(model, tokenizer, size=3)
    noise, twice = noise_for(model, batch, 2), type(batch)(*(part.repeat_interleave(2, 0) for part in batch))
    loss = model(*batch, stage="adversarial", noise=noise, reinforce=Reinforce(baseline, returns, 3.0, 2)).losses[
        "generator"
    ]

    filled = model.generator.sample(twice, noise=noise).filled
    judged, log_prob = model.discriminator(*filled[:4]), model.generator(*filled).log_prob
    values, chance = model.critic(judged.states_before), judged.logits.sigmoid().detach()

    def total_return(row, t):
        places = filled.blanks[row].nonzero()[:, 0].tolist()
        if returns == "sequence":
            return sum(chance[row, s].log() for s in places)
        return sum(0.89 ** (s - t) * chance[row, s].log() for s in places if s >= t)

    terms = []
    for row, t in filled.blanks.nonzero().tolist():
        base = {"critic": values[row, t], "moving_average": -1.5, "leave_one_out": total_return(row ^ 1, t), "none": 0}
        terms.append(-(total_return(row, t) - base[baseline]).clamp(-3, 3).detach() * log_prob[row, t])
    expected, bias = torch.stack(terms).mean(), model.generator.backbone.output_bias
    (gradient,) = torch.autograd.grad(loss, bias)
    assert gradient.abs().sum() > 0
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, bias)[0])


def test_the_gain_reward_sees_the_kept_text_after_a_blank_and_no_padding():
    model = build("lstm")[0]
    model.critic.config.reward = "gain"
    examples = [Example([[30], [32, 33]], [[31]], [0]), Example([[], [32], []], [[31], [33]], [0, 0])]
    judged = model.discriminator_reward.judged(model.generator.backbone.layout.batch(examples))
    assert judged.int().tolist() == [[0, 1, 1, 1], [1, 1, 1, 0]]


def two_blank_game(family, reward):
    """A tiny model with three words, and every outcome of its two blanks. Fills may be one or two tokens if free."""
    model, _ = build(family, window_length=3, dropout=0.0)
    model.set_reward(reward, gamma=1.0)
    if reward == "vocabulary":
        torch.nn.init.normal_(model.discriminator.vocabulary_head.weight, std=0.3)
    config, layout = model.generator.config, model.generator.backbone.layout
    words = [30, 31, 32]
    config.reserved_ids = [token for token in range(config.vocab_size) if token not in words]
    lengths = [(1, 1), (1, 2), (2, 1)] if layout.chooses_length else [(1, 1)]
    outcomes = [
        [list(tokens[:first]), list(tokens[first:])]
        for first, second in lengths
        for tokens in product(words, repeat=first + second)
    ]
    real = Example([[31], [30], [32]], [[32], [31]], [0, 0])
    return model, layout.batch([real]), layout.batch([real._replace(fills=fills) for fills in outcomes])


@pytest.mark.parametrize("family", CACHED)
@pytest.mark.parametrize("reward", ["gain", "log_d", "vocabulary"])
def test_the_steps_expected_gradient_is_that_of_the_expected_reward(family, reward, monkeypatch):
    model, real, outcomes = two_blank_game(family, reward)
    generator, size = model.generator, len(outcomes.targets)
    lean_to_closing(model, 0.5)

    # A closer that comes when the fills have used up the window is forced, and so has probability 1.
    closers = outcomes.blanks & ~outcomes.written
    blanks_to_come = 2 - closers.cumsum(1)
    chosen = outcomes.written | (closers & (outcomes.written.cumsum(1) + blanks_to_come < 3))
    chances = (generator(*outcomes).log_prob * chosen).sum(1).exp()
    assert chances.sum().item() == pytest.approx(1, abs=1e-5)
    judged = model.discriminator_reward.judged(outcomes)
    logits = model.discriminator(*outcomes[:3], judged).logits.detach()
    if reward != "log_d":  # the gains add up to the last verdict
        totals = torch.stack([row[mask][-1] for row, mask in zip(logits, judged)])
    else:
        totals = (logits.sigmoid().log() * judged).sum(1)
    parameters = [parameter for parameter in generator.parameters() if parameter.ndim == 2]
    exact = torch.autograd.grad(-(chances * totals).sum(), parameters, materialize_grads=True)

    estimate = [torch.zeros_like(parameter) for parameter in parameters]
    for row in range(size):
        filled = Batch(*(column[row : row + 1] for column in outcomes))
        nothing = torch.zeros(filled.targets.shape)
        drawn = Samples(real, filled, torch.tensor([0]), chosen[row : row + 1], nothing, nothing)
        monkeypatch.setattr(generator, "sample", lambda *args, drawn=drawn, **kwargs: drawn)
        loss = model(*real, stage="adversarial", count=1, reinforce=Reinforce(advantage_clip=99)).losses["generator"]
        for total, gradient in zip(estimate, torch.autograd.grad(loss, parameters, materialize_grads=True)):
            total += chances[row].detach() * gradient
    assert max(gradient.abs().max() for gradient in exact) > 1e-3
    torch.testing.assert_close(estimate, list(exact), atol=2e-6, rtol=1e-3)


@pytest.mark.parametrize("family", ["lstm", "modernbert"])
def test_with_rewards_over_the_vocabulary_one_sample_of_a_last_token_gives_the_exact_gradient(family):
    model, _ = build(family, dropout=0.0)
    model.set_reward("vocabulary")
    torch.nn.init.normal_(model.discriminator.vocabulary_head.weight, std=0.3)
    config, layout = model.generator.config, model.generator.backbone.layout
    real = Example([[31, 32], []], [[30]], [0])
    words = [token for token in range(config.vocab_size) if token not in config.reserved_ids]
    outcomes = layout.batch([real._replace(fills=[[token]]) for token in words])
    chances = model.generator(*outcomes).log_prob[outcomes.blanks].exp()
    rewards = model.discriminator(*outcomes[:4]).logits[outcomes.blanks].detach()
    parameters = [parameter for parameter in model.generator.parameters() if parameter.ndim == 2]
    exact = torch.autograd.grad(-(chances * rewards).sum(), parameters, materialize_grads=True)

    loss = model(*layout.batch([real]), stage="adversarial", reinforce=Reinforce(baseline="none")).losses["generator"]
    assert max(gradient.abs().max() for gradient in exact) > 1e-3
    torch.testing.assert_close(
        torch.autograd.grad(loss, parameters, materialize_grads=True), exact, atol=1e-5, rtol=1e-3
    )


@pytest.mark.parametrize("family", CACHED)
def test_the_sampler_draws_each_outcome_as_often_as_it_says(family):
    model, real, outcomes = two_blank_game(family, "gain")
    samples = model.generator.sample(real, num_samples=4000)
    texts = list(map(str, samples.filled.fills()))
    counts, stated = Counter(texts), dict(zip(texts, samples.log_prob.sum(1).exp().tolist()))
    assert counts.keys() <= set(map(str, outcomes.fills()))
    for text, count in counts.items():
        assert abs(count - 4000 * stated[text]) <= 4.5 * (4000 * stated[text]) ** 0.5 + 2
