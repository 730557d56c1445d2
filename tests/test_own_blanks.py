"""Training and evaluating on rows that bring their own blanks."""

import csv
import json
from random import Random

import pandas as pd
import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from tiny import ONE_OF_EACH, TEXTS, build, tokenizer_for, trainer_for
from transformers import pipeline

from maskgan_command import main
from maskgan_hf import MaskGANDataCollator
from maskgan_hf.data.masks import Masker
from maskgan_hf.data.own_blanks import own_windows, read_blanked
from maskgan_hf.data.vocabulary import Vocabulary

ROW = {"text": "The <blank> sat on the <blank:1>.", "fills": ["old cat", "mat"]}
PHRASE = st.lists(st.sampled_from("the cat dog old sat mat".split()), min_size=1, max_size=3).map(" ".join)


@pytest.mark.parametrize("kind", ["bpe", "word", "char", "unigram", "wordpiece", "layout"])
@given(st.lists(st.tuples(PHRASE, PHRASE), min_size=1, max_size=6))
def test_each_fill_is_hidden_once_in_a_window_of_its_own_text(kind, pairs):
    vocabulary = Vocabulary(tokenizer_for(kind))
    row = {"text": "".join(f"{kept} <blank> " for kept, _ in pairs) + "dog", "fills": [fill for _, fill in pairs]}
    blanked = read_blanked(row, "text", None, "here")
    assert read_blanked({"text": blanked.text, "at": blanked.spans}, "text", "at", "here") == blanked
    hidden = []
    for tokens, edges in own_windows(blanked, vocabulary, 16, 2, "here"):
        example = Masker(vocabulary)(tokens, Random(0), edges)
        assert len(tokens) <= 16
        assert len(example.fills) <= 2
        assert vocabulary.decode(tokens).strip() in blanked.text
        hidden += [vocabulary.decode(fill).strip() for fill in example.fills]
    assert hidden == row["fills"]


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_every_stage_gets_the_rows_own_blanks_and_plain_rows_get_masks(family, tmp_path):
    model, tokenizer = build(family)
    collator, seen = MaskGANDataCollator(model), {}
    assert collator.decode(collator([ROW]), "[]")[0].lower() == "the [old cat] sat on the [mat]."

    def note(_, __, given):
        batch = {name: given[name] for name in collator([ROW])}
        seen.setdefault(given["stage"], set()).update(text.lower() for text in collator.decode(batch, "[]"))

    model.register_forward_pre_hook(note, with_kwargs=True)
    rows = Dataset.from_list([ROW, {"text": "A dog ran under a tree.", "fills": None}] * 8)
    stages = {"mle_steps": 2, "discriminator_steps": 2, "adversarial_steps": 2, "per_device_train_batch_size": 8}
    trainer_for((model, tokenizer), tmp_path, rows, eval_dataset=rows, quality_steps=0, **stages).train()
    assert seen.keys() == {"mle", "discriminator", "adversarial"}
    for shown in seen.values():
        assert {text for text in shown if "dog" not in text} == {"the [old cat] sat on the [mat]."}
        assert len(shown) > 2


def test_a_model_learns_its_own_answers_from_a_stream(tmp_path):
    rows = [{"text": f"the {animal} <blank>", "fills": [fill]} for animal, fill in [("cat", "sat"), ("bird", "flew")]]
    pair = build("word", hidden_size=32, dropout=0.0)
    trainer_for(
        pair, tmp_path, Dataset.from_list(rows * 8).to_iterable_dataset(), mle_steps=80, learning_rate=0.02
    ).train()
    found = pipeline("text-infilling", model=pair[0])(["the cat <blank:1>", "the bird <blank:1>"])
    assert [best["sequence"] for (best,) in found] == ["the cat sat", "the bird flew"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a <blank> <blank>", "fills": ["cat"]}, "2 blanks, and it has 1 fills"),
        ({"text": "a cat", "fills": ["cat"]}, "has no <blank>"),
        ({"text": "a <blank>", "fills": None}, "has no fills"),
        ({"text": "a <blank>", "fills": "cat"}, "must be a list"),
        ({"text": "a <blank>", "fills": [" "]}, "hides no text"),
        ({"text": "a <blank:2>", "fills": ["cat"]}, "its marker rules out"),
        ({"text": "<blank:x> a <blank:x>", "fills": ["cat", "dog"]}, "named x have different"),
        ({"text": "a <blank>", "fills": ["cat " * 30]}, "Raise --window_length"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_row_that_disagrees_with_itself_is_named(row, message, tmp_path):
    with pytest.raises(ValueError, match=f"The training data, row 1.*{message}"):
        trainer_for(build("lstm"), tmp_path, [ROW, row], mle_steps=1)


def test_a_plain_row_needs_no_spans_but_some_row_does(tmp_path):
    rows = [{"text": "a cat sat", "at": [[2, 5]]}, {"text": "a dog ran"}]
    trainer = trainer_for(build("word"), tmp_path, rows, mle_steps=1, spans_column="at")
    assert list(trainer.train_dataset["edges"]) == [[1, 2], []]
    with pytest.raises(ValueError, match="no column 'ta'"):
        trainer_for(build("word"), tmp_path, rows, mle_steps=1, spans_column="ta")


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet", "spans"])
def test_the_commands_read_them_from_files(kind, tmp_path, capsys):
    rows, flags = [{"text": f"{text} <blank> it.", "fills": ["near"]} for text in TEXTS], []
    file = tmp_path / f"rows.{kind.replace('spans', 'jsonl')}"
    if kind == "spans":
        rows = [{"text": f"{text} near it.", "at": [[len(text) + 1, len(text) + 5]]} for text in TEXTS]
        flags = ["--spans_column", "at"]
    if kind == "parquet":
        pd.DataFrame(rows).to_parquet(file)
    elif kind == "csv":
        with file.open("w", encoding="utf-8", newline="") as table:
            csv.writer(table).writerows([["text", "fills"], *([row["text"], json.dumps(row["fills"])] for row in rows)])
    else:
        file.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    steps = "--hidden_size 8 --lm_steps 1 --mle_steps 1 --discriminator_steps 0 --adversarial_steps 0 --use_cpu"
    assert (
        main(["train", "--train_file", str(file), "--output_dir", str(tmp_path / "out"), *steps.split(), *flags]) == 0
    )
    quick = f"--validation_file {file} --judge_steps 1 --num_samples 8 --temperatures 1 --output_dir {tmp_path}/report"
    assert main(["evaluate", str(tmp_path / "out" / "mle"), *quick.split(), *flags]) == 0
    samples = json.loads((tmp_path / "report" / "results.json").read_text())["real"]["samples"]
    assert {"".join(token for token, _ in parts[1]).strip() for parts in samples} == {"near"}
    assert "blank" not in "".join(pipeline("text-infilling", str(tmp_path / "out")).tokenizer.get_vocab())
