import json
import os
import pty
import re
import select
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from tiny import TEXTS, build
from transformers import pipeline

from maskgan_command import main
from maskgan_hf.cli import train

ROOT = Path(__file__).parents[1]
SMALL = "--hidden_size 16 --lm_steps 2 --mle_steps 2 --discriminator_steps 1 --adversarial_steps 1 --use_cpu".split()


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "corpus.txt"
    path.write_text("\n".join(TEXTS), encoding="utf-8")
    return str(path)


@pytest.fixture(scope="module")
def model(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "recipe.yaml").write_text(
        "hidden_size: 64\nlook_ahead: false\nlearning_rate: 1e-3\nmask_rate: [0.2, 0.4]\n"
    )
    assert (
        main(
            ["train", str(folder / "recipe.yaml"), "--train_file", corpus, "--output_dir", str(folder / "out"), *SMALL]
        )
        == 0
    )
    return str(folder / "out")


def test_training_saves_two_models_and_flags_override_the_recipe(model):
    for folder in (model, f"{model}/mle"):
        fill = pipeline("text-infilling", model=folder)
        assert len(fill("<blank:3>")[0]["sequence"].split()) == 3
        assert (fill.filler.generator.config.hidden_size, fill.filler.generator.config.look_ahead) == (16, False)
    assert not list(Path(model).rglob("*.bin"))


def test_the_cards_snippet_runs(model, monkeypatch, capsys):
    card = Path(model, "README.md").read_text(encoding="utf-8")
    monkeypatch.chdir(model)
    exec(card.split("```python")[1].split("```")[0], {})
    assert capsys.readouterr().out.startswith("It was ")
    assert "`corpus.txt`" in card


def test_resuming_a_finished_run_and_training_further(model, corpus, tmp_path):
    before = Path(model, "model.safetensors").read_bytes()
    same_run = [str(Path(model).with_name("recipe.yaml")), "--train_file", corpus, "--output_dir", model, *SMALL]
    assert main(["train", *same_run, "--resume_from_checkpoint"]) == 0
    assert Path(model, "model.safetensors").read_bytes() == before
    for start in (model, f"{model}/mle"):
        flags = ["--model", start, "--output_dir", str(tmp_path), "--overwrite_output_dir", *SMALL[4:]]
        assert main(["train", "--train_file", corpus, *flags]) == 0
        log = json.loads((tmp_path / "trainer_state.json").read_text())["log_history"]
        assert not any("lm_loss" in entry for entry in log)


def test_a_dataset_by_name(tmp_path):
    (tmp_path / "data").mkdir()
    for split in ("train", "validation"):
        (tmp_path / "data" / f"{split}.jsonl").write_text(
            "".join(json.dumps({"review": text}) + "\n" for text in TEXTS)
        )
    flags = ["--dataset_name", str(tmp_path / "data"), "--text_column", "review", "--output_dir", str(tmp_path / "out")]
    assert main(["train", *flags, *SMALL]) == 0
    assert "eval_perplexity" in (tmp_path / "out" / "trainer_state.json").read_text()


def test_fill_from_arguments_and_a_file(model, tmp_path, capsys):
    prompts = ["The <blank:1> sat.", "東京 <blank:2>"]
    expected = pipeline("text-infilling", model=model)(prompts)
    capsys.readouterr()
    assert main(["fill", "--model", model, *prompts]) == 0
    assert capsys.readouterr().out.splitlines() == [results[0]["sequence"] for results in expected]
    (tmp_path / "in.csv").write_text("\n".join(["text", *prompts]), encoding="utf-8")
    assert main(["fill", "--model", model, "--json", "--explain", "--input", str(tmp_path / "in.csv")]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row[0]["sequence"] for row in rows] == [results[0]["sequence"] for results in expected]
    assert 0 < rows[0][0]["tokens"][0]["discriminator"] < 1


def test_fill_answers_a_pipe_before_it_ends_and_colours_a_terminal(model):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "maskgan_hf", "fill", "--model", model, "--explain"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=theirs, env=os.environ | {"NO_COLOR": ""}) as process:
        process.stdin.write(b"\x1b[2J a <blank:1>\n")
        process.stdin.flush()
        output = b""
        while b"advantage" not in output and select.select([ours], [], [], 120)[0]:
            output += os.read(ours, 4096)
        process.stdin.close()
    assert process.returncode == 0
    assert output.startswith(b"\\x1b[2J a \x1b[1;36m")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --train_file missing.txt --output_dir out", "missing.txt does not exist"),
        ("train --train_file empty.txt --output_dir out", "holds no text"),
        ("train --train_file {corpus} --output_dir out --mle_step 3", "did you mean --mle_steps"),
        ("train --train_file {corpus} --output_dir out --mle_steps x", "invalid int"),
        ("train --train_file {corpus} --output_dir out --lora_rank 2", "LSTM has no setting lora_rank"),
        ("train --train_file {corpus} --output_dir {model}", "already holds"),
        ("train --train_file {corpus}", "--output_dir is required"),
        ("train --output_dir out", "--train_file or --dataset_name"),
        ("train typo.yaml --output_dir out", "Did you mean gamma"),
        ("fill --model ./missing <blank>", "not a folder"),
        ("fill --model {model} <blank> none", "Prompt 2: 'none' has no blank"),
        ("fill --model {model} --input {corpus}", "corpus.txt, line 1"),
        ("fill --model {model} --top_p 2 <blank>", "top_p"),
        ("fill --model {model} --device gpu <blank>", "device"),
    ],
)
def test_a_mistake_gets_one_line(command, message, corpus, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("empty.txt").write_text("\n \n")
    Path("typo.yaml").write_text("gama: 1")
    capsys.readouterr()
    assert main(command.format(corpus=corpus, model=model).split()) == 2
    output = capsys.readouterr()
    assert message in output.err.splitlines()[-1]
    assert not output.out


def test_help_imports_nothing_heavy():
    code = "import sys, maskgan_command as m\ntry: m.main(['--help'])\nfinally: print('torch' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "train" in output
    assert output.endswith("False\n")


@pytest.mark.parametrize("command", ["demo", "train", "fill"])
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert f"usage: maskgan {command}" in capsys.readouterr().out


def help_of_train(flag, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit) as ending:
        main(["train", flag])
    assert ending.value.code == 0
    return capsys.readouterr().out


def test_the_help_of_train_is_short_and_begins_with_the_data(capsys, monkeypatch):
    lines = help_of_train("--help", capsys, monkeypatch).splitlines()
    assert len(lines) <= 120
    assert max(map(len, lines)) <= 80
    assert any("--text_column" in line for line in lines[:20])
    assert "--help_all" in lines[-1]


def test_the_whole_help_has_every_flag_once(capsys, monkeypatch, tmp_path):
    listed = re.findall(r"^  --(\w+)", help_of_train("--help_all", capsys, monkeypatch), re.MULTILINE)
    parsed = train.parse(["--output_dir", str(tmp_path)])
    assert sorted(listed) == sorted(field.name for part in parsed for field in fields(part) if field.init)


def test_the_help_gives_the_defaults_that_a_run_uses(corpus, tmp_path, capsys, monkeypatch):
    text = " ".join(help_of_train("--help", capsys, monkeypatch).split())
    assert "None" not in text
    assert main(["train", "--train_file", corpus, "--output_dir", str(tmp_path), *SMALL[2:]]) == 0
    config = json.loads((tmp_path / "config.json").read_text())
    used = config["record"]["settings"] | config["generator_config"]
    used["per_device_train_batch_size"] = used["batch size"]
    for name in ("hidden_size", "window_length", "learning_rate", "per_device_train_batch_size", "seed"):
        assert float(re.search(rf"--{name} .*?Default: (\d+(\.\d+)?)", text)[1]) == used[name]


def test_a_redirected_log_holds_no_progress_bar(corpus, tmp_path):
    flags = ["--train_file", corpus, "--output_dir", str(tmp_path / "out"), "--judge_steps", "2", *SMALL]
    with (tmp_path / "log").open("wb") as log:
        subprocess.run([sys.executable, "-m", "maskgan_hf", "train", *flags], stdout=log, stderr=log, check=True)
    written = (tmp_path / "log").read_bytes()
    assert b"Saved the model" in written
    assert not re.search(rb"\r|\x1b|%\||it/s|examples/s", written)


def test_an_escape_code_in_a_label_does_not_reach_the_terminal(tmp_path, capsys):
    model, tokenizer = build("lstm")
    model.add_labels(["\x1b]0;title\x07", "\x9b2J"], tokenizer)
    model.save_pretrained(tmp_path)
    capsys.readouterr()
    assert main(["fill", "--model", str(tmp_path), "--label", "other", "a <blank>"]) == 2
    message = capsys.readouterr().err.removesuffix("\n")
    assert r"\x1b]0;title\x07" in message
    assert message.isprintable()


@pytest.mark.parametrize("recipe", sorted((ROOT / "examples/recipes").glob("*.yaml")), ids=lambda path: path.stem)
def test_recipes_parse(recipe, tmp_path):
    _, model, args = train.parse([str(recipe), "--output_dir", str(tmp_path)])
    assert args.mle_steps + args.adversarial_steps > 0
    assert (model.look_ahead is False) == recipe.stem.startswith("paper")


def test_the_demo_without_a_download(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("maskgan-demo").mkdir()
    assert main(["demo", "--backbone", "lstm", *SMALL]) == 0
    assert "This method should return [" in capsys.readouterr().out
    assert Path("maskgan-demo-2/model.safetensors").is_file()
