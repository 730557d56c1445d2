"""Whole evaluations, and how they fill passages."""

import json
import math
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
import torch
from tiny import TEXTS, base_model, build, same, trainer_for, weights
from transformers import pipeline

from maskgan_command import main
from maskgan_hf import evaluate_models
from maskgan_hf.data.masks import Masker
from maskgan_hf.data.vocabulary import Vocabulary
from maskgan_hf.data.windows import cut
from maskgan_hf.evaluation.filling import PassageFiller
from maskgan_hf.evaluation.judges import judge_of_texts
from maskgan_hf.evaluation.measuring import held_out_passages, measure
from maskgan_hf.evaluation.verdict import verdicts

QUICK = {"judge_steps": 3, "num_samples": 24, "temperatures": [1.0]}
STEPS = {"mle_steps": 2, "discriminator_steps": 1, "adversarial_steps": 1}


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
    assert results["verdict"][1].startswith("b: no gain. It has the same generator as a")
    assert [curve.get("same_generator_as") for curve in curves] == [None, "a", None, None, None]
    assert results["real"]["exact_match"] == 1


@pytest.mark.parametrize(
    ("interval", "word"), [([0.7, 0.9], "gain."), ([0.7, 1.1], "no gain."), ([1.1, 1.3], "no gain, and")]
)
def test_the_verdict_follows_the_interval(interval, word):
    shared = {"judge_perplexity": 9, "interval": [8, 10], "length_ratio": 1, "reverse_perplexity": 100}
    shared |= {"bits_per_character": 2.0, "bits_ratio": 0.9, "bits_ratio_interval": interval}
    own = shared | {"ratio": 0.9, "ratio_interval": interval, "reverse_perplexity": 120}
    curves = [{"model": "m", "num_candidates": 1, "headline": headline} for headline in (shared, own, None)]
    _, compared, collapsed = verdicts(curves)
    assert compared.startswith(f"m: {word}")
    assert "20.0% higher" in compared
    assert collapsed.startswith("m: no gain.")


def test_a_gain_in_perplexity_alone_is_none():
    shared = {"judge_perplexity": 9, "interval": [8, 10], "length_ratio": 1, "reverse_perplexity": 100}
    shared |= {"bits_per_character": 2.0}
    own = shared | {"ratio": 0.8, "ratio_interval": [0.7, 0.9], "bits_ratio": 1.0, "bits_ratio_interval": [0.9, 1.1]}
    curves = [{"model": "m", "num_candidates": 1, "headline": headline} for headline in (shared, own)]
    assert verdicts(curves)[1].startswith("m: no gain.")


def test_bits_per_character_and_an_encoder_that_tells_random_fills_from_real_ones(tmp_path):
    encoder, tokenizer = base_model("modernbert")
    encoder.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    texts = [f"the cat sat on the old mat near a {word}" for word in ("tree", "house")] * 40
    results = evaluate_models(build("lstm")[0], texts, detector=str(tmp_path), **QUICK | {"num_samples": 8})
    real = results["real"]
    tokens = [token for parts in real["samples"] for part in parts[1:] for token in part]
    bits = sum(loss or 0 for _, loss in tokens) / math.log(2)
    assert real["bits_per_character"] == pytest.approx(bits / sum(len(text) for text, _ in tokens), rel=1e-2)
    results = evaluate_models(build("lstm")[0], texts, detector=str(tmp_path), **QUICK | {"num_samples": 40})
    assert results["curves"][0]["headline"]["encoder_detector_accuracy"] > 0.8
    assert results["settings"]["detector"] == tmp_path.name


def test_the_command_writes_a_page_in_which_text_stays_text(tmp_path, capsys):
    folder, file, report = tmp_path / "<img src=x>", tmp_path / "texts.txt", tmp_path / "report"
    trainer = trainer_for(build("lstm", window_length=64), folder, **STEPS)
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
    assert [curve["model"] for curve in results["curves"]] == ["<img src=x>/mle", "<img src=x>"]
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
        (TEXTS, {"mask_rate": 2}, "mask_rate is 2"),
        (TEXTS, {"sampling": "beams"}, "sampling is 'beams'; it must be one of pipeline, policy"),
        (TEXTS, {"judge": "./missing"}, r"\./missing is not a folder"),
        ([*TEXTS, "It was <blank>."], {}, "row 64 holds the marker"),
    ],
)
def test_bad_input_is_named(texts, settings, message):
    with pytest.raises((ValueError, OSError), match=message):
        evaluate_models(build("lstm")[0], texts, **settings)


@pytest.mark.parametrize("texts", [[None, *TEXTS], pd.DataFrame({"text": [None, *TEXTS]})])
def test_a_missing_text_is_an_empty_row(texts):
    results = evaluate_models(build("word")[0], texts, **QUICK | {"num_samples": 4})
    assert "Empty rows left out: 1." in results["verdict"]


def test_a_text_that_a_later_model_cannot_read_is_refused():
    models = {"bytes": build("lstm")[0], "english": build("t5")[0]}
    with pytest.raises(ValueError, match="for english: the model cannot read 100%"):
        evaluate_models(models, ["Щенок бежит за мячом."] * 8, **QUICK)


def test_results_name_no_absolute_path_and_tell_namesakes_apart(tmp_path):
    folders = [tmp_path / parent / "out" for parent in ("first", "second")]
    for (model, tokenizer), folder in zip(
        (build("lstm"), build("word"), base_model("gpt2")), [*folders, tmp_path / "j"]
    ):
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    results = evaluate_models(folders, TEXTS, judge=str(tmp_path / "j"), output_dir=tmp_path / "report", **QUICK)
    assert [curve["model"] for curve in results["curves"]] == ["out", "out (2)"]
    assert results["judge"] == "j"
    for name in ("results.json", "report.html"):
        assert tmp_path.name not in (tmp_path / "report" / name).read_text(encoding="utf-8")


def test_a_loaded_model_is_evaluated_on_the_device_asked_for_and_left_as_it_was():
    script = """
import second_device
from tiny import TEXTS, build, same, weights
from maskgan_hf import evaluate_models
from maskgan_hf.evaluation.filling import PassageFiller

devices, fill = set(), PassageFiller.fill
PassageFiller.fill = lambda self, *args: devices.add(self.generator.device.type) or fill(self, *args)
model = build("word", num_layers=1, window_length=4)[0].train()
model.discriminator.config.trained = True
before = weights(model)
evaluate_models(model, TEXTS, device="sim", judge_steps=1, num_samples=4, temperatures=[1.0], num_candidates=2)
assert devices == {"sim"}, devices
assert model.device.type == "cpu" and model.training and same(weights(model), before)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("num_candidates", [1, 3])
@pytest.mark.parametrize(("family", "marker"), [("word", "<blank:2t>"), ("t5", "<blank>")])
def test_passages_get_the_fills_that_the_pipeline_gives(family, marker, num_candidates):
    model, tokenizer = build(family)
    model.discriminator.config.trained = True
    passages = [[" the", " old cat", " sat"], [" a dog ran", " on the", " mat"]]
    filled = PassageFiller(model, tokenizer, seed=5).fill(passages, 0.9, num_candidates)

    fill = pipeline("text-infilling", model=model, tokenizer=tokenizer)
    torch.manual_seed(5)
    prompts = [f" the {marker} sat", f" a dog ran {marker} mat"]
    results = fill(prompts, temperature=0.9, top_k=0, top_p=1.0, num_candidates=num_candidates)
    assert ["".join(passage) for passage in filled] == [found[0]["sequence"] for found in results]
    assert [passage[::2] for passage in filled] == [passage[::2] for passage in passages]


def test_a_character_model_is_told_the_length_without_the_spaces_around_it():
    passages = [["the", " old cat ", "sat"], ["the ", "old", " cat"]]
    filled = PassageFiller(*build("char")).fill(passages, 1.0)
    assert [len(passage[1]) for passage in filled] == [9, 3]
    assert filled[0][1][0] == filled[0][1][-1] == " "


@pytest.mark.parametrize("sampling", ["pipeline", "policy"])
def test_equal_passages_get_their_own_samples_which_a_seed_repeats(sampling):
    pair, passages = build("word"), [["", " the old cat sat", ""]] * 12
    state = torch.get_rng_state()
    first, again, other = (PassageFiller(*pair, sampling, seed).fill(passages, 1.0) for seed in (1, 1, 2))
    assert first == again != other
    assert len({passage[1] for passage in first}) > 6
    assert torch.equal(state, torch.get_rng_state())


def test_a_passage_whose_rules_cannot_be_met_gets_a_plain_sample(monkeypatch):
    pair, passages = build("word"), [[" the", " old cat", " sat"], [" a", " dog", " ran"]]
    filler = PassageFiller(*pair)
    usual, fill = filler.fill(passages, 1.0), filler.filler.fill
    monkeypatch.setattr(filler.filler, "fill", lambda *args: [[], *fill(*args)[1:]])
    assert filler.fill(passages, 1.0) == [*PassageFiller(*pair, "policy").fill(passages[:1], 1.0), usual[1]]


def test_the_policy_has_no_best_of_n():
    model = build("lstm")[0]
    model.discriminator.config.trained = True
    results = evaluate_models(model, TEXTS, sampling="policy", **QUICK)
    assert [curve["num_candidates"] for curve in results["curves"]] == [1]


def test_only_the_policy_meets_the_token_between_a_streams_rows():
    model, tokenizer = build("word")
    vocabulary = Vocabulary(tokenizer)
    windows = [{"input_ids": ids} for ids in cut(TEXTS, vocabulary, 12, "stream", tokenizer.eos_token_id)]
    for sampling, expected in (("pipeline", False), ("policy", True)):
        passages = held_out_passages(windows, Masker(vocabulary), model, tokenizer, sampling)
        assert len(passages) >= len(windows) - 1
        assert any("</s>" in "".join(passage) for passage in passages) == expected


def test_a_measurement_agrees_with_its_samples_and_changes_nothing():
    model, tokenizer = build("word")
    vocabulary, before = Vocabulary(tokenizer), weights(model)
    windows = [{"input_ids": ids} for ids in vocabulary.encode_batch(TEXTS)]
    passages = held_out_passages(windows, Masker(vocabulary, "phrase"), model, tokenizer)
    judge = judge_of_texts(TEXTS, 2, 0, torch.device("cpu"))
    found = measure(model, tokenizer, passages, judge)
    assert found == measure(model, tokenizer, passages, judge)
    assert found.figures()["windows"] == len(TEXTS)
    assert "samples" not in found.figures()
    assert found.samples[0].startswith(passages[0][0].strip())
    assert same(weights(model), before)
