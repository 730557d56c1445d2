"""A blank's place: between sentences, in a list, in a table or in code."""

import re
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import build, tokenizer_for
from transformers import pipeline

from maskgan_hf import MaskGANDataCollator
from maskgan_hf.data.syntax import parse
from maskgan_hf.data.vocabulary import Vocabulary
from maskgan_hf.infilling.places import places_of

FAMILIES = ["lstm", "char", "t5", "gpt2", "modernbert", "bert"]


@cache
def pipeline_for(family):
    return pipeline("text-infilling", model=build(family, window_length=64)[0])


def samples(family, prompt, **options):
    results = pipeline_for(family)(prompt, do_sample=True, top_k=0, num_return_sequences=12, seed=0, **options)
    return [result["fills"][0]["text"] for result in results]


@pytest.mark.parametrize(
    ("prompt", "kinds"),
    [
        ("The cat sat. <blank> It ran.", "SENTENCE"),
        ('"Sit!" <blank> "No," it said.', "SENTENCE"),
        ("The cat sat.\r\n\r\n<blank>\r\n\r\nIt ran.", "SENTENCE"),
        ("The cat sat. <blank>", "SENTENCE"),
        ("<blank> The cat sat.", "SENTENCE"),
        ("The cat sat. <blank> <blank> It ran.", "SENTENCE SENTENCE"),
        ("The cat sat. <blank:2> <blank:3> It ran.", "PHRASE SENTENCE_END"),
        ("The cat sat. <blank> ran off.", "PHRASE"),
        ("The cat sat. <blank:1> Smith ran.", "PHRASE"),
        ("Ask Dr. <blank> Smith. He knows.", "PHRASE"),
        ("<blank> Smith ran.", "PHRASE"),
        ("<blank> I think so.", "PHRASE"),
        ("The cat sat. <blank>. It ran.", "PHRASE"),
        ("<blank>", "PHRASE"),
        ({"text": "It sat. Then I ran.", "spans": [(8, 12)]}, "PHRASE"),
        ({"text": "It sat. So. I ran.", "spans": [(8, 11)]}, "SENTENCE"),
        ("A: Is it late?\nB: <blank>\nA: Good.", "SENTENCE"),
        ("A: Is it late?\nB: It is <blank>\nA: Good.", "SENTENCE_END"),
        ("1. Open it.\n2. <blank>\n3. <blank>\n4. Shut it.", "SENTENCE SENTENCE"),
        ("- Milk\n- <blank>\n- 2 <blank>\n", "ITEM ITEM"),
        ("Name: Ada\nTown: <blank>", "ITEM"),
        ("| a | b |\n|---|---|\n| 1 | <blank> |", "CELL"),
        ("name,age,town\nAda,<blank>,Leeds", "CELL"),
        ("def f(a):\n    return <blank>\n", "CODE"),
        ("x = items.<blank>;", "CODE"),
        ("```\nsome <blank>\n```\nThen <blank>.", "CODE PHRASE"),
        ("Call f(x) and then <blank>.", "PHRASE"),
        ("Attach the file(s) to <blank>", "PHRASE"),
        ("Well,<blank>,<blank> we left.", "PHRASE PHRASE"),
    ],
)
def test_the_kind_of_place(prompt, kinds):
    places = places_of(parse(prompt), Vocabulary(tokenizer_for("wordpiece")))
    assert " ".join(place.kind.name for place in places) == kinds


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "prompt", ["The cat sat on a mat. <blank> The dog ran near it.", "A: The cat sat.\nB: <blank:3-6>\nA: It ran."]
)
def test_a_sentence_is_written_to_its_end(family, prompt):
    assert all(re.fullmatch(r".*\w.*[.!?][\"')]*", text) for text in samples(family, prompt))


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_a_model_that_would_stop_at_once_writes_a_sentence_as_long_as_its_neighbours(family):
    prompt = "The old cat sat on the old mat near it. <blank> The dog ran near the tree on a mat."
    assert all(len(text.split()) >= 7 for text in samples(family, prompt))


@pytest.mark.parametrize("family", FAMILIES)
def test_an_item_gets_no_full_stop_and_a_cell_no_separator(family):
    assert not any(text[-1] in ".,!" for text in samples(family, "- cat\n- <blank>\n- dog", max_new_tokens=4))
    assert not any("," in text for text in samples(family, "a,cat,dog\nmat,<blank>,tree", max_new_tokens=4))


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=10)
@given(cap=st.integers(1, 12), marker=st.sampled_from(["<blank>", "<blank:3>", "<blank:1-9>"]))
def test_a_small_cap_never_leaves_a_sentence_without_a_fill(family, cap, marker):
    (result,) = pipeline_for(family)(f"The cat sat. {marker} The dog ran.", max_new_tokens=cap)
    assert result["fills"][0]["text"]


def test_code_gets_no_space_and_may_be_symbols_alone():
    fills = samples("modernbert", "a = cat.<blank>;", max_new_tokens=1)
    assert not any(text.startswith(" ") for text in fills)
    assert not all(any(map(str.isalnum, text)) for text in fills)


@pytest.mark.parametrize(("prompt", "pays"), [("a cat <blank:1t> sat.", True), ("a = cat <blank:1t>;", False)])
def test_only_prose_pays_for_a_repeat(prompt, pays):
    fill = pipeline_for("modernbert")
    results = fill(prompt, num_return_sequences=200)
    (repeat,) = (result for result in results if result["fills"][0]["text"] == "cat")
    (other, *_) = (result for result in results if result["fills"][0]["text"] in ("dog", "bird", "mat"))
    kept, kept_by_other = (row["score"] / fill.explain(row)[0]["probability"] for row in (repeat, other))
    assert (kept < kept_by_other / 10) == pays


@pytest.mark.parametrize(
    ("family", "prompt", "shown"),
    [
        ("modernbert", "if a:\r\n    cat(<blank:1t>)\n\tdog", " if a:\n    cat(▢)\n\tdog"),
        ("modernbert", "A cat\n<blank:1t> sat\n", " A cat\n▢ sat\n"),
        ("bert", "a cat\n\n  <blank:1t> sat\n", " a cat▢ sat"),
    ],
)
def test_a_model_is_shown_the_layout_that_it_can_read(family, prompt, shown, monkeypatch):
    filler, seen = pipeline_for(family).filler, []
    encode = filler.generator.encode
    monkeypatch.setattr(filler.generator, "encode", lambda batch: seen.append(batch) or encode(batch))
    pipeline_for(family)(prompt)
    assert "▢".join(map(filler.vocabulary.decode, filler.layout.examples(seen[0])[0].kept)).strip(" ") == shown.strip(
        " "
    )


def test_training_keeps_the_layout_too():
    text = "A cat.\n\nif a:\n    cat. The dog."
    for family, expected in {"modernbert": text, "gpt2": " ".join(text.split())}.items():
        collator = MaskGANDataCollator(build(family, window_length=64)[0])
        assert collator.decode(collator([text])) == [expected]
