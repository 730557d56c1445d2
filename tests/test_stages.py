"""`Trainer`'s features understand stages, and a model's record is true."""

import pytest
import torch
from tiny import TEXTS, build, same, trainer_for, weights
from transformers import EarlyStoppingCallback, TrainerCallback

from maskgan_command import main
from maskgan_hf import MaskGANGenerator, MaskGANModel, MaskGANTrainer, MaskGANTrainingArguments

STEPS = {"lm_steps": 6, "mle_steps": 6, "discriminator_steps": 4, "adversarial_steps": 3, "quality_steps": 0}
EACH_STEP = {"eval_dataset": TEXTS[:4], "eval_strategy": "steps", "eval_steps": 1}
SAVING = {"save_strategy": "steps", "save_steps": 1, "save_total_limit": None}


class Generators(TrainerCallback):
    def __init__(self):
        self.at = {}

    def on_step_end(self, args, state, control, model, **kwargs):
        self.at[state.global_step] = weights(model.generator)


def scored(folder, scores, callbacks=(), **settings):
    """A trainer whose metric is `scores[step]`, and otherwise 0. Greater is better."""
    settings = STEPS | EACH_STEP | {"metric_for_best_model": "score", "load_best_model_at_end": True} | settings
    validation = settings.pop("eval_dataset")
    quiet = {"use_cpu": True, "save_strategy": "no", "per_device_train_batch_size": 4}
    trainer = MaskGANTrainer(
        build("lstm")[0],
        MaskGANTrainingArguments(str(folder), **quiet | settings),
        train_dataset=TEXTS,
        eval_dataset=validation,
        callbacks=list(callbacks),
        compute_metrics=lambda _: {"score": scores.get(trainer.state.global_step, 0)},
    )
    return trainer


def steps_on_record(network):
    return {stage: done["steps"] for stage, done in network.config.record["stages"].items()}


def test_each_stage_ends_with_its_best_generator_and_the_discriminator_is_kept(tmp_path):
    watch = Generators()
    trainer = scored(tmp_path, {6: 9, 8: 5, 13: 99}, [watch], correct_frequencies=False, **SAVING)
    trainer.train()
    trainer.save_model()
    mle, final = MaskGANGenerator.from_pretrained(tmp_path / "mle"), MaskGANModel.from_pretrained(tmp_path)
    assert same(weights(mle), watch.at[8])
    assert same(watch.at[13], watch.at[8])  # the later stages build on it
    assert same(weights(final.generator), watch.at[19])
    assert final.discriminator.config.trained
    assert steps_on_record(mle) == {"lm": 6, "mle": 2}
    assert steps_on_record(final) == {"lm": 6, "mle": 2, "discriminator": 4, "adversarial": 3}
    assert steps_on_record(final.discriminator) == {"discriminator": 4, "adversarial": 3}
    assert steps_on_record(MaskGANModel.from_pretrained(tmp_path / "checkpoint-10")) == {"lm": 6, "mle": 4}
    assert "reward" not in mle.config.record["settings"]


def test_load_best_model_at_end_goes_by_perplexity_and_keeps_the_adversarial_stage(tmp_path):
    class Spoil(TrainerCallback):
        def on_optimizer_step(self, args, state, control, model, **kwargs):
            if state.global_step == 9:
                model.generator.backbone.output_bias.data[7] = 1e3

    watch, settings = Generators(), STEPS | EACH_STEP | {"load_best_model_at_end": True}
    trainer = trainer_for(build("lstm"), tmp_path, callbacks=[Spoil(), watch], **settings)
    trainer.train()
    measured = {log["step"]: log["eval_loss"] for log in trainer.state.log_history if "eval_loss" in log}
    best = min(range(7, 13), key=measured.get)
    assert best < 10
    assert same(weights(MaskGANGenerator.from_pretrained(tmp_path / "mle")), watch.at[best])
    assert same(weights(trainer.model.generator), watch.at[19])
    assert trainer.model.discriminator.config.trained


@pytest.mark.parametrize("added_later", [False, True])
def test_early_stopping_ends_a_stage_and_starts_afresh_in_the_next(added_later, tmp_path):
    stopper = EarlyStoppingCallback(2)
    trainer = scored(tmp_path, {1: 9, 4: 1, 5: 2}, [] if added_later else [stopper])
    if added_later:
        trainer.add_callback(stopper)
    trainer.train()
    # No score of MaskMLE reaches the first stage's, and none improves in the warm-up.
    assert [len(steps) for steps in trainer.schedule.steps.values()] == [3, 4, 4, 3]
    assert trainer.state.global_step == trainer.state.best_global_step == 14
    assert steps_on_record(trainer.model) == {"lm": 1, "mle": 2, "discriminator": 4, "adversarial": 3}
    assert trainer.pop_callback(EarlyStoppingCallback) is stopper


def test_a_run_that_stops_stages_early_resumes_exactly_from_any_step(tmp_path):
    scores = {1: 9, 4: 1, 5: 2}
    whole = scored(tmp_path / "whole", scores, [EarlyStoppingCallback(2)], **SAVING)
    whole.train()
    for step in (2, 3, 6, 7, 9, 14):
        resumed = scored(tmp_path / str(step), scores, [EarlyStoppingCallback(2)])
        resumed.train(tmp_path / "whole" / f"checkpoint-{step}")
        assert same(weights(resumed.model), weights(whole.model)), step
        assert resumed.model.config.record == whole.model.config.record, step


def test_evaluating_by_epoch_stops_a_stage_too(tmp_path):
    settings = {"eval_strategy": "epoch", "per_device_train_batch_size": 32, "lm_steps": 0, "mle_steps": 20}
    trainer = scored(tmp_path, {}, [EarlyStoppingCallback(1)], **settings)
    trainer.train()
    assert [log["step"] for log in trainer.state.log_history if "eval_score" in log] == [2, 4, 6, 8, 10, 11]
    assert len(trainer.schedule.steps["mle"]) == 4


def test_another_callback_still_stops_the_run_and_the_generator_is_left_unsharpened(tmp_path):
    class Stop(TrainerCallback):
        def on_evaluate(self, args, state, control, **kwargs):
            control.should_training_stop = state.global_step == 14

    trainer = scored(tmp_path, {step: step for step in range(20)}, [Stop(), EarlyStoppingCallback(1)], sharpness=2)
    trainer.train()
    assert steps_on_record(trainer.model) == {"lm": 6, "mle": 6, "discriminator": 2}
    assert trainer.model.generator.config.sharpness == 1


def test_a_model_trained_further_keeps_its_earlier_record(tmp_path):
    first = trainer_for(build("lstm"), tmp_path / "a", mle_steps=2)
    first.train()
    before = first.model.config.record
    second = trainer_for((first.model, first.processing_class), tmp_path / "b", adversarial_steps=1)
    second.train()
    assert steps_on_record(second.model) == {"adversarial": 1}
    assert second.model.config.record["earlier"] == [before]
    assert steps_on_record(MaskGANGenerator.from_pretrained(tmp_path / "b" / "mle")) == {"mle": 2}


def test_sharpness_is_an_inverse_temperature_that_grows_with_the_stage(tmp_path):
    generator = build("lstm")[0].generator
    inputs = torch.randn(3, 16), *torch.full((2, 3), -1)
    squared = generator.policy_logits(*inputs).softmax(-1) ** 2
    generator.config.sharpness = 2.0
    torch.testing.assert_close(generator.policy_logits(*inputs).softmax(-1), squared / squared.sum(-1, keepdim=True))
    for steps, expected in ((0, 1), (50, 1.32), (300, 1.75)):
        trainer = trainer_for(build("lstm"), tmp_path, mle_steps=1, discriminator_steps=1, adversarial_steps=steps)
        assert [trainer.schedule.sharpness(step) for step in range(3)] == [1, expected, expected]


@pytest.mark.parametrize(
    ("stage", "flag"),
    [("lm", "lm_learning_rate"), ("mle", "learning_rate"), ("adversarial", "generator_learning_rate")],
)
def test_a_run_that_diverges_says_so_and_saves_no_model(stage, flag, tmp_path, capsys):
    (tmp_path / "text.txt").write_text("\n".join(TEXTS[:30]), encoding="utf-8")  # too few rows to hold any out
    flags = "--hidden_size 16 --lm_steps 9 --mle_steps 9 --discriminator_steps 0 --adversarial_steps 9 --use_cpu"
    files = ["--train_file", str(tmp_path / "text.txt"), "--output_dir", str(tmp_path / "out")]
    assert main(["train", *files, *flags.split(), f"--{flag}", "10"]) != 0
    error = capsys.readouterr().err
    assert f"diverged in the {stage} stage" in error
    assert f"Lower {flag}" in error
    assert not (tmp_path / "out" / "config.json").exists()


def test_a_long_stage_that_has_diverged_is_not_run_to_its_end(tmp_path):
    trainer = trainer_for(build("lstm"), tmp_path, mle_steps=10_000, learning_rate=10, warmup_steps=0)
    with pytest.raises(FloatingPointError, match="by step 100 "):
        trainer.train()
