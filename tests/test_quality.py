"""The checks of quality during training, and the generator that they choose."""

import re

import pytest
import torch
from test_stages import Generators
from tiny import TEXTS, build, same, trainer_for, weights
from transformers import EarlyStoppingCallback, TrainerCallback

from maskgan_command import main
from maskgan_hf import MaskGANGenerator, MaskGANModel
from maskgan_hf.training.quality import QualityChecks

CHECKED = {"mle_steps": 2, "discriminator_steps": 1, "adversarial_steps": 3, "quality_steps": 1, "eval_dataset": TEXTS}
CHECKED["correct_frequencies"] = False  # which would add a check


def script(monkeypatch, headlines, windows=50):
    def check(self, weights, earlier):
        figures = {"quality_variety": 1.0, "quality_windows": windows, "quality_margin": 0.05}
        if headlines[len(earlier)] is not None:
            figures["quality_headline"] = headlines[len(earlier)]
        return figures

    monkeypatch.setattr(QualityChecks, "check", check)


@pytest.mark.parametrize("setting", ["keep_best", "load_best_model_at_end"])
@pytest.mark.parametrize(
    ("headlines", "step", "sharpness", "said"),
    [
        ([50, 60, 40, 45], 5, 2, "helped"),
        ([50, 60, 55, 50], 2, 1, "did not help"),
        ([50, 60, 49, 60], 2, 1, "could be chance"),
        ([50, 40, None], 4, 2, "collapsed"),
    ],
)
def test_a_run_ends_with_its_best_generator_even_if_resumed(
    setting, headlines, step, sharpness, said, tmp_path, monkeypatch
):
    script(monkeypatch, headlines)
    watch, settings = Generators(), CHECKED | {setting: True, "sharpness": 2, "save_total_limit": None}
    whole = trainer_for(
        build("lstm"), tmp_path / "a", callbacks=[watch], save_strategy="steps", save_steps=1, **settings
    )
    whole.train()
    whole.save_model()
    assert whole.state.global_step == 2 + len(headlines)
    assert said in (tmp_path / "a" / "README.md").read_text()
    resumed = trainer_for(build("lstm"), tmp_path / "b", **settings)
    resumed.train(tmp_path / "a" / "checkpoint-4")
    kept = max(step - 3, 0)
    for model in (MaskGANModel.from_pretrained(tmp_path / "a"), resumed.model):
        assert same(weights(model.generator), watch.at[step])
        assert model.generator.config.sharpness == sharpness
        assert model.config.record["stages"]["adversarial"]["generator_steps"] == kept
        assert model.generator.config.record["stages"].get("adversarial", {"steps": 0})["steps"] == kept
    assert MaskGANGenerator.from_pretrained(tmp_path / "a" / "mle").config.sharpness == 1


def test_early_stopping_goes_by_the_checks_in_the_adversarial_stage(tmp_path, monkeypatch):
    script(monkeypatch, [50, 70, 60, 40, 45, 41])
    settings = CHECKED | {"adversarial_steps": 9, "keep_best": True, "eval_strategy": "steps", "eval_steps": 1}
    trainer = trainer_for(build("lstm"), tmp_path, callbacks=[EarlyStoppingCallback(2)], **settings)
    trainer.train()
    done = trainer.model.config.record["stages"]["adversarial"]
    assert (done["steps"], done["generator_steps"], done["headline"]) == (5, 3, 40)


def test_a_generator_that_writes_one_word_is_found_to_have_collapsed(tmp_path, capsys):
    class Spoil(TrainerCallback):
        def on_optimizer_step(self, args, state, control, model, **kwargs):
            if state.global_step == 3:
                with torch.no_grad():
                    model.generator.backbone.output_bias[7] = 1e3

    settings = CHECKED | {"judge_steps": 3, "eval_dataset": TEXTS[:20]}
    trainer = trainer_for(build("word"), tmp_path, callbacks=[Spoil()], **settings)
    trainer.train()
    assert trainer.state.global_step == 4
    assert "collapsed at step 4" in capsys.readouterr().out


def train_command(folder, rows, flags):
    (folder / "text.txt").write_text("\n".join(rows), encoding="utf-8")
    files = ["--train_file", str(folder / "text.txt"), "--output_dir", str(folder / "out")]
    steps = "--hidden_size 8 --lm_steps 0 --mle_steps 1 --discriminator_steps 1 --judge_steps 1 --use_cpu"
    return main(["train", *files, *steps.split(), *flags.split()])


@pytest.mark.parametrize(("rows", "windowing"), [(1900, "sentences"), (300, "sentences"), (1900, "stream")])
def test_enough_rows_are_held_out_for_the_stage_to_be_kept(rows, windowing, tmp_path, capsys):
    assert train_command(tmp_path, (TEXTS * 30)[:rows], f"--adversarial_steps 1 --windowing {windowing}") == 0
    state = (tmp_path / "out" / "trainer_state.json").read_text()
    assert int(re.search(r'"quality_windows": (\d+)', state)[1]) >= 50
    printed = capsys.readouterr()
    assert "\r" not in printed.out + printed.err  # no fragment of a progress bar
    assert "step 1 [mle]" in printed.out


def test_a_stage_that_could_never_be_kept_is_left_out(tmp_path, capsys):
    assert train_command(tmp_path, TEXTS, "") == 0
    assert "that stage is left out" in capsys.readouterr().out
    model = MaskGANModel.from_pretrained(tmp_path / "out")
    assert model.config.record["stages"].keys() == {"mle", "discriminator"}
    assert model.generator.config.sharpness == 1


def test_a_stage_that_was_asked_for_and_cannot_be_judged_is_kept(tmp_path, monkeypatch, capsys):
    script(monkeypatch, [50, 60, 60, 60], windows=9)
    watch, settings = Generators(), CHECKED | {"eval_dataset": TEXTS[:9], "keep_best": True}
    trainer = trainer_for(build("lstm"), tmp_path, callbacks=[watch], **settings)
    assert "takes 50 validation windows" in capsys.readouterr().out  # before any step is paid for
    trainer.train()
    assert same(weights(trainer.model.generator), watch.at[6])
    assert "no telling" in trainer.model.config.record["outcome"]


def test_the_command_fails_if_it_ends_with_a_collapsed_generator(tmp_path, monkeypatch, capsys):
    script(monkeypatch, [50, None])
    assert train_command(tmp_path, TEXTS, "--adversarial_steps 1 --keep_best false --sharpness 1") != 0
    assert "has collapsed" in capsys.readouterr().err
