import math
import pickle

import pytest
import torch
from datasets import Dataset
from tiny import MASKED, ONE_OF_EACH, TEXTS, batch_for, build, same, trainer_for, weights
from transformers import TrainerCallback

from maskgan_hf import MaskGANGenerator, MaskGANModel, MaskGANTrainingArguments, objectives

EVERY_STAGE = {"lm_steps": 2, "mle_steps": 2, "discriminator_steps": 2, "adversarial_steps": 2}
NETWORKS = ("generator", "discriminator", "critic")


class Watch(TrainerCallback):
    """The weights of each network after each step."""

    def __init__(self):
        self.history = []

    def on_step_end(self, args, state, control, model, **kwargs):
        self.history.append({name: weights(getattr(model, name)) for name in NETWORKS})

    on_train_begin = on_step_end

    def moved(self):
        pairs = zip(self.history, self.history[1:])
        return ["".join(name[0] for name in NETWORKS if not same(a[name], b[name])) for a, b in pairs]


def trained(family, folder, model_settings=None, **settings):
    trainer = trainer_for(build(family, **model_settings or {}), folder, **settings)
    trainer.train()
    return trainer


# What version 0.2.0 logged. The run crosses an epoch, so these pin the masks, the data's order and dropout's seeds.
RELEASED_LOSSES = {
    "lstm": [5.80398, 5.77944, 6.76288, 6.21317, 6.35653, 5.71514, 6.01939, 5.61964, 5.8003],
    "t5": [4.72474, 4.97492, 4.39004, 4.92526, 4.87448, 4.57533, 4.5707],
    "gpt2": [5.06332, 4.36159, 4.93202, 5.59035, 5.30648, 4.84852, 6.00065],
}


@pytest.mark.parametrize("family", RELEASED_LOSSES)
def test_seeded_losses_are_those_of_the_release(family, tmp_path):
    trainer = trained(family, tmp_path, texts=TEXTS[:18], lm_steps=2, mle_steps=7, logging_steps=1, seed=3)
    losses = [log["loss"] for log in trainer.state.log_history if "loss" in log]
    assert losses == pytest.approx(RELEASED_LOSSES[family], abs=5e-4)


def test_each_stage_moves_its_own_networks(family, tmp_path):
    watch = Watch()
    trainer = trained(family, tmp_path, callbacks=[watch], discriminator_updates=2, sharpness=1, **EVERY_STAGE)
    assert watch.moved() == ["g"] * (4 if family == "lstm" else 2) + ["dc", "dc", "dc", "gdc"]
    assert same(weights(MaskGANGenerator.from_pretrained(tmp_path / "mle")), watch.history[-5]["generator"])
    assert trainer.model.generator.config.length_hints == (family not in ("lstm", *MASKED))


def test_the_discriminator_starts_from_the_generator_only_once(family, tmp_path):
    trainer = trained(family, tmp_path / "a", mle_steps=2, discriminator_steps=1, discriminator_learning_rate=0.0)
    model = trainer.model
    generator = list(model.generator.backbone.parameters())
    assert all(any(torch.equal(p, q) for q in generator) for p in model.discriminator.backbone.parameters())
    before = weights(model.discriminator)
    pair = model, trainer.processing_class
    trainer_for(pair, tmp_path / "b", mle_steps=2, discriminator_steps=1, discriminator_learning_rate=0.0).train()
    assert same(weights(model.discriminator), before)


@pytest.mark.parametrize("family", ONE_OF_EACH)
@pytest.mark.parametrize("baseline", ["critic", "moving_average", "leave_one_out"])
def test_accumulation_equals_one_large_batch(family, baseline, tmp_path):
    settings = {
        "optim": "sgd",
        "learning_rate": 0.1,
        "generator_learning_rate": 0.1,
        "baseline": baseline,
        **EVERY_STAGE,
    }
    whole, parts = (
        trained(
            family,
            tmp_path / str(size),
            {"dropout": 0.0},
            per_device_train_batch_size=size,
            gradient_accumulation_steps=8 // size,
            **settings,
        )
        for size in (8, 2)
    )
    torch.testing.assert_close(weights(parts.model), weights(whole.model), atol=2e-5, rtol=1e-4)
    assert (whole.model.critic.average_return != 0) == (baseline == "moving_average")


def test_a_huge_critic_loss_leaves_the_generators_update_alone(tmp_path, monkeypatch):
    settings = {
        "adversarial_steps": 1,
        "optim": "sgd",
        "max_grad_norm": 0.01,
        "generator_learning_rate": 1.0,
        "weight_decay": 0,
    }
    start, plain = weights(build("lstm")[0].generator), trained("lstm", tmp_path, **settings)
    loss = objectives.critic_loss
    monkeypatch.setattr(objectives, "critic_loss", lambda *args: 1e6 * loss(*args))
    after = weights(trained("lstm", tmp_path / "again", **settings).model.generator)
    assert same(after, weights(plain.model.generator))
    assert torch.cat([(after[name] - start[name]).flatten() for name in start]).norm() == pytest.approx(0.01, rel=1e-2)


def test_loss_scaling_changes_nothing(tmp_path):
    settings = {"mle_steps": 2, "adversarial_steps": 2, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0.5}
    scaled = trainer_for(build("lstm"), tmp_path / "a", **settings)
    accelerator = scaled.accelerator
    accelerator.scaler, accelerator.native_amp = torch.amp.GradScaler("cpu", init_scale=1024), False
    accelerator.unscale_gradients = lambda: accelerator.scaler.unscale_(scaled.optimizer.optimizer)
    scaled.train()
    torch.testing.assert_close(weights(scaled.model), weights(trained("lstm", tmp_path / "b", **settings).model))


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_bf16_keeps_float32_weights_and_learns(family, tmp_path):
    watch = Watch()
    trainer = trained(family, tmp_path, callbacks=[watch], bf16=True, mle_steps=1, adversarial_steps=1)
    assert watch.moved() == ["g", "gdc"]
    assert all(p.dtype == torch.float32 and p.isfinite().all() for p in trainer.model.parameters())


def test_a_non_finite_loss_is_logged_and_not_learned_from(tmp_path, monkeypatch):
    loss, factors = objectives.mle_loss, iter([1, math.inf, 1, *[math.inf] * 20])
    monkeypatch.setattr(objectives, "mle_loss", lambda *args: next(factors) * loss(*args))
    watch = Watch()
    trainer = trainer_for(build("lstm"), tmp_path, callbacks=[watch], mle_steps=30, logging_steps=1)
    with pytest.raises(FloatingPointError, match="10 steps in a row"):
        trainer.train()
    assert watch.moved() == ["g", "", "g"] + [""] * 9
    assert trainer.state.log_history[1]["mle_loss"] == math.inf


def test_evaluation_changes_nothing_and_does_not_depend_on_the_batch(tmp_path):
    plain = trained("lstm", tmp_path / "a", **EVERY_STAGE)
    watched = trained(
        "lstm", tmp_path / "b", eval_dataset=TEXTS[:9], eval_strategy="steps", eval_steps=1, **EVERY_STAGE
    )
    assert same(weights(plain.model), weights(watched.model))
    plain.args.per_device_eval_batch_size = 2
    assert plain.evaluate(TEXTS[:9])["eval_perplexity"] == pytest.approx(
        watched.evaluate()["eval_perplexity"], rel=1e-5
    )


def test_a_uniform_generator_has_the_perplexity_of_its_choices(tmp_path):
    model, tokenizer = build("lstm")
    for parameter in model.generator.parameters():
        torch.nn.init.zeros_(parameter)
    metrics = trainer_for((model, tokenizer), tmp_path, mle_steps=1).evaluate(TEXTS)
    assert metrics["eval_perplexity"] == pytest.approx(len(tokenizer) - 3)  # never padding, start or mask


def test_logs_and_rates(tmp_path):
    rates = {"generator_learning_rate": 1e-5, "discriminator_learning_rate": 2e-5, "critic_learning_rate": 3e-5}
    used = {}

    class Rates(TrainerCallback):
        def on_optimizer_step(self, args, state, control, optimizer, **kwargs):
            used.update({f"{group['network']}_learning_rate": group["lr"] for group in optimizer.param_groups})

    settings = {"mle_steps": 4, "adversarial_steps": 1, "learning_rate": 0.04, "warmup_steps": 0, "logging_steps": 1}
    trainer = trained("lstm", tmp_path, callbacks=[Rates()], reward="log_d", **settings, **rates)
    logs = trainer.state.log_history
    assert [log["learning_rate"] for log in logs[:5]] == pytest.approx([0.04, 0.03, 0.02, 0.01, 1e-5])
    assert used == rates
    assert logs[4]["loss"] == pytest.approx(sum(logs[4][f"{name}_loss"] for name in NETWORKS), rel=1e-4)
    assert logs[4].keys() >= {"reward", "advantage", "entropy", "discriminator_accuracy", "critic_grad_norm"}


def test_schedules_for_the_mask_rate_and_the_window(tmp_path):
    texts = ["the cat sat on a mat near the old tree"] * 8
    trainer = trainer_for(
        build("word", window_length=10),
        tmp_path,
        texts,
        mle_steps=3,
        adversarial_steps=3,
        mask_strategy="contiguous",
        mask_rate=0.2,
        final_mask_rate=1.0,
        start_window_length=5,
    )
    seen = []
    trainer.model.register_forward_pre_hook(lambda _, __, kwargs: seen.append(kwargs["blanks"][0]), with_kwargs=True)
    trainer.train()
    assert [(int(row.sum()), len(row)) for row in seen] == [(2, 10), (6, 10), (10, 10), (1, 5), (5, 8), (10, 10)]


def test_max_steps_is_shared_among_the_stages_that_have_no_count(tmp_path):
    open_stages = {"mle_steps": None, "discriminator_steps": None}
    steps = trainer_for(build("lstm"), tmp_path, lm_steps=2, max_steps=34, **open_stages).schedule.steps
    assert list(map(len, steps.values())) == [2, 30, 2, 0]
    with pytest.raises(ValueError, match="add up to 2"):
        trainer_for(build("lstm"), tmp_path, lm_steps=2, max_steps=14)


@pytest.mark.parametrize("kind", ["dataset", "stream", "tokens"])
def test_kinds_of_dataset_train_alike(kind, tmp_path):
    texts, pair = ["the cat sat"] * 8, build("word")
    rows = Dataset.from_dict(
        dict(pair[1](texts, padding="max_length", max_length=9)) if kind == "tokens" else {"text": texts, "n": range(8)}
    )
    trainer = trainer_for(pair, tmp_path / "a", rows.to_iterable_dataset() if kind == "stream" else rows, mle_steps=2)
    trainer.train()
    assert same(weights(trainer.model), weights(trained("word", tmp_path / "b", texts=texts, mle_steps=2).model))


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2", "llama"])
def test_lora_starts_as_the_base_model_trains_little_and_reloads(family, tmp_path):
    base, (model, tokenizer) = build(family)[0], build(family, lora_rank=2)
    batch, before = batch_for(model, tokenizer), weights(model.generator)
    torch.testing.assert_close(model.generator(*batch).log_prob, base.generator(*batch).log_prob)
    model.save_pretrained(tmp_path / "start")
    trainer = trainer_for(
        (MaskGANModel.from_pretrained(tmp_path / "start"), tokenizer), tmp_path / "run", **EVERY_STAGE
    )
    trainer.train()
    trainer.save_model()
    after = weights(trainer.model.generator)
    assert {name for name in before if not torch.equal(before[name], after[name])} == {
        name for name in before if "lora_" in name or "added" in name or name == "surprisal"
    }
    assert same(weights(MaskGANModel.from_pretrained(tmp_path / "run")), weights(trainer.model))


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_checkpointing_changes_nothing(family, tmp_path):
    settings = {"optim": "sgd", "generator_learning_rate": 0.1, "mle_weight": 0.5, **EVERY_STAGE}
    plain, saving = (
        trained(family, tmp_path / str(on), {"dropout": 0.0}, gradient_checkpointing=on, **settings)
        for on in (False, True)
    )
    assert saving.model.train().generator.backbone.checkpointing
    torch.testing.assert_close(weights(saving.model), weights(plain.model), atol=2e-5, rtol=1e-4)


def test_the_mle_term_is_the_weighted_mle_loss(tmp_path):
    trainer = trainer_for(build("t5"), tmp_path, adversarial_steps=1, mle_weight=0.5)
    model, batch = trainer.model.eval(), batch_for(trainer.model, trainer.processing_class)
    term = model(*batch, stage="adversarial", reinforce=trainer.reinforce).losses["mle"]
    torch.testing.assert_close(term, 0.5 * model.generator(*batch).loss)


def test_the_best_model_is_the_one_of_lowest_perplexity(tmp_path):
    args = MaskGANTrainingArguments(tmp_path, load_best_model_at_end=True, eval_strategy="steps", hub_token="hf_secret")
    assert (args.metric_for_best_model, args.greater_is_better) == ("perplexity", False)
    assert b"hf_secret" not in pickle.dumps(args)


def test_a_trained_generator_skips_the_language_model_stage(tmp_path):
    first = trained("lstm", tmp_path / "a", mle_steps=1, gradient_checkpointing=True)
    again = trainer_for((first.model, first.processing_class), tmp_path / "b", lm_steps=None, mle_steps=1)
    assert again.schedule.total == 1


def test_a_run_with_no_step_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="did not fill one batch"):
        trained("lstm", tmp_path, texts=["the cat"], mle_steps=2, dataloader_drop_last=True)


@pytest.mark.parametrize("bad", [{"gamma": 2}, {"baseline": "best"}, {"mask_rate": [0.5, 0.1]}, {"mle_steps": -1}])
def test_a_bad_setting_is_named(bad, tmp_path):
    with pytest.raises(ValueError, match=next(iter(bad))):
        MaskGANTrainingArguments(tmp_path, **bad)
