"""Whole evaluations, and the checks during training."""

import json
from html.parser import HTMLParser

import pytest
import torch
from tiny import TEXTS, build, same, trainer_for, weights
from transformers import TrainerCallback

from maskgan_command import main
from maskgan_hf import MaskGANGenerator, MaskGANModel, evaluate_models
from maskgan_hf.evaluation.verdict import verdicts
from maskgan_hf.training import quality

QUICK = {"judge_steps": 3, "num_samples": 24, "temperatures": [1.0]}
CHECKED = {
    "mle_steps": 2,
    "discriminator_steps": 1,
    "adversarial_steps": 3,
    "quality_steps": 1,
    "eval_dataset": TEXTS[:9],
}


def test_models_of_any_family_fill_the_same_blanks_and_a_twin_shows_no_gain():
    models = {name: build(family)[0] for name, family in zip("abcd", ("lstm", "lstm", "t5", "gpt2"))}
    models["d"].discriminator.config.trained = True
    results = evaluate_models(models, TEXTS, train_texts=TEXTS, num_candidates=2, **QUICK)
    curves = results["curves"]
    assert [(curve["model"], curve["num_candidates"]) for curve in curves] == [*zip("abcdd", (1, 1, 1, 1, 2))]
    for curve in curves:
        assert [row[::2][0] for row in curve["samples"]] == [row[::2][0] for row in results["real"]["samples"]]
        assert {(point["num_samples"], point["seed"]) for point in curve["points"]} == {(24, 0)}
    assert curves[1]["headline"]["ratio_interval"] == [1, 1]
    assert results["verdict"][1].startswith("b: no gain.")
    assert results["real"]["exact_match"] == 1


@pytest.mark.parametrize(
    ("interval", "word"), [([0.7, 0.9], "gain."), ([0.7, 1.1], "no gain."), ([1.1, 1.3], "no gain, and")]
)
def test_the_verdict_follows_the_interval(interval, word):
    shared = {"judge_perplexity": 9, "interval": [8, 10], "length_ratio": 1, "reverse_perplexity": 100}
    own = shared | {"ratio": 0.9, "ratio_interval": interval, "reverse_perplexity": 120}
    curves = [{"model": "m", "num_candidates": 1, "headline": headline} for headline in (shared, own, None)]
    _, compared, collapsed = verdicts(curves)
    assert compared.startswith(f"m: {word}")
    assert "20.0% higher" in compared
    assert collapsed.startswith("m: no gain.")


def test_the_command_writes_a_page_in_which_text_stays_text(tmp_path, capsys):
    folder, file, report = tmp_path / "<img src=x>", tmp_path / "texts.txt", tmp_path / "report"
    trainer = trainer_for(build("lstm", window_length=64), folder, **CHECKED)
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    file.write_text("\n".join(f'<script>{text}</script> "><img>' for text in TEXTS), encoding="utf-8")
    command = [
        "evaluate",
        str(folder),
        "--validation_file",
        str(file),
        "--output_dir",
        str(report),
        "--judge_steps",
        "2",
    ]
    assert main([*command, "--num_samples", "12", "--num_candidates", "1"]) == 0
    results = json.loads((report / "results.json").read_text())
    assert [curve["model"] for curve in results["curves"]] == [str(folder / "mle"), str(folder)]
    assert results["verdict"][1] in capsys.readouterr().out

    tags, text, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = (lambda *tag: tags.append(tag)), text.append
    page.feed((report / "report.html").read_text(encoding="utf-8"))
    assert not {tag for tag, _ in tags} & {"script", "img", "link"}
    assert not {name for _, attributes in tags for name, _ in attributes} & {"src", "href"}
    for part in ("<script>", "<img src=x>", "Discriminator accuracy"):
        assert part in "".join(text)
    assert main(command) == 2
    assert "already holds results" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("texts", "settings", "message"),
    [
        ([" "], {}, "no text"),
        (["a b"], {}, "too few"),
        (TEXTS, {"mask_rate": 2}, "mask_rate"),
        (TEXTS, {"judge": "./x"}, "x"),
    ],
)
def test_bad_input_is_named(texts, settings, message):
    with pytest.raises((ValueError, OSError), match=message):
        evaluate_models(build("lstm")[0], texts, **settings)


def scripted(monkeypatch, headlines):
    def measure(self):
        figure = headlines[len(self.checks)]
        return {"quality_variety": 1.0, "quality_windows": 50, "quality_margin": 0.05} | (
            {"quality_headline": figure} if figure else {}
        )

    monkeypatch.setattr(quality.QualityCallback, "_measure", measure)


class Generators(TrainerCallback):
    def __init__(self):
        self.at = {}

    def on_step_end(self, args, state, control, model, **kwargs):
        self.at[state.global_step] = weights(model.generator)


@pytest.mark.parametrize(
    ("headlines", "step", "sharpness", "said"),
    [
        ([50, 60, 40, 45], 5, 2, "helped"),
        ([50, 60, 55, 50], 2, 1, "did not help"),
        ([50, 60, 49, 60], 2, 1, "could be chance"),
        ([50, 40, None], 4, 2, "collapsed"),
    ],
)
def test_a_run_ends_with_its_best_generator_even_if_resumed(headlines, step, sharpness, said, tmp_path, monkeypatch):
    scripted(monkeypatch, headlines)
    watch, settings = Generators(), CHECKED | {"keep_best": True, "sharpness": 2, "save_total_limit": None}
    whole = trainer_for(
        build("lstm"), tmp_path / "a", callbacks=[watch], save_strategy="steps", save_steps=1, **settings
    )
    whole.train()
    whole.save_model()
    assert whole.state.global_step == 2 + len(headlines)
    assert said in (tmp_path / "a" / "README.md").read_text()
    resumed = trainer_for(build("lstm"), tmp_path / "b", **settings)
    resumed.train(tmp_path / "a" / "checkpoint-4")
    for generator in (MaskGANModel.from_pretrained(tmp_path / "a").generator, resumed.model.generator):
        assert same(weights(generator), watch.at[step])
        assert generator.config.sharpness == sharpness
    assert MaskGANGenerator.from_pretrained(tmp_path / "a" / "mle").config.sharpness == 1


def test_a_generator_that_writes_one_word_is_found_to_have_collapsed(tmp_path, capsys):
    class Spoil(TrainerCallback):
        def on_optimizer_step(self, args, state, control, model, **kwargs):
            if state.global_step == 3:
                with torch.no_grad():
                    model.generator.backbone.output_bias[7] = 1e3

    trainer = trainer_for(build("word"), tmp_path, callbacks=[Spoil()], **CHECKED)
    trainer.train()
    assert trainer.state.global_step == 4
    assert "collapsed at step 4: no temperature" in capsys.readouterr().out


def test_sharpness_is_an_inverse_temperature(tmp_path):
    generator = build("lstm")[0].generator
    inputs = torch.randn(3, 16), *torch.full((2, 3), -1)
    squared = generator.policy_logits(*inputs).softmax(-1) ** 2
    generator.config.sharpness = 2.0
    torch.testing.assert_close(generator.policy_logits(*inputs).softmax(-1), squared / squared.sum(-1, keepdim=True))
    for steps, expected in ((0, 1), (50, 1.32), (300, 1.75)):
        assert trainer_for(build("lstm"), tmp_path, mle_steps=1, adversarial_steps=steps).args.sharpness == expected
