"""Patterns, forced words, names, several lines and candidates. The models are random: only rules can meet them."""

import json
import math
import re
from itertools import product

import pandas as pd
import pytest
import torch
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from test_guarantees import OPTIONS, pipeline_for, texts
from tiny import base_model, masked_with_tokenizer, tokenizer_for
from transformers import pipeline

from maskgan_command import main
from maskgan_hf import MaskGANModel
from maskgan_hf.decoding import automata

SPELLERS = ["lstm", "char", "t5", "gpt2", "modernbert", "bert"]  # whose tokens can spell any word of these letters
ATOMS = st.sampled_from(["a", "t", "cat", "[a-e]", "(?:old|bad)", "[^ ]", r"\w", "e?", "(a|at)"])
PATTERNS = st.lists(st.tuples(ATOMS, st.sampled_from(["", "", "{2}", "{1,3}", " d"])), min_size=1, max_size=3)
PATTERNS = PATTERNS.map(lambda parts: "b" + "".join(f"(?:{atom}){more}" for atom, more in parts))
PLACES = st.sampled_from(["The {} sat.", "{} ran", "A cat, {}", "un{}able", "It sat. {} It ran.", "a\n{}\nb"])
WORDS = st.lists(st.sampled_from(["cat", "old dog", "tree", "near"]), min_size=1, max_size=2, unique=True)


@pytest.fixture(params=SPELLERS)
def fill(request):
    return pipeline_for(request.param)


@settings(max_examples=15)
@given(PATTERNS, st.text("abte d", max_size=6))
def test_an_automaton_accepts_what_python_matches(pattern, tail):
    automaton = automata.of_pattern(f"^{pattern}$")
    for text in ["b" + tail, *("b" + "".join(letters) for size in range(4) for letters in product("ate", repeat=size))]:
        state = automata.START
        for byte in text.encode():
            state = automaton.moves[state, byte]
        assert automaton.accepts[state] == bool(re.fullmatch(pattern, text))


@settings(max_examples=12)
@given(PATTERNS, PLACES, st.sampled_from(OPTIONS))
def test_every_fill_matches_its_pattern(fill, pattern, place, options):
    results = fill(place.format("<blank>"), pattern=pattern, **options)
    for result, (text,) in zip(results, texts(results)):
        assert re.fullmatch(pattern, text)
        assert text.isprintable()
        assert result["sequence"] == place.format(text)


@pytest.mark.parametrize("family", ["lstm", "gpt2", "modernbert"])
@pytest.mark.parametrize("pattern", [r"\$\d{1,3}\.\d\d", "café|東京", "😀+", re.compile("ab[c-e]", re.I), ".{3}"])
def test_patterns_of_any_characters(family, pattern):
    for (text,) in texts(
        pipeline_for(family)("a <blank> b", pattern=pattern, do_sample=True, num_return_sequences=4, seed=0)
    ):
        assert re.fullmatch(pattern, text)


def test_wordpiece_writes_punctuation_with_the_spaces_that_a_pattern_asks_for():
    for pattern in (r"[0-9]:[0-9]", r"cat\(dog\)", "cat - dog"):
        assert re.fullmatch(pattern, texts(pipeline_for("bert")("a <blank> b", pattern=pattern))[0][0])


@pytest.mark.parametrize("family", ["word", "t5", "modernbert"])
def test_a_pattern_goes_with_a_length_and_with_banned_words(family):
    options = {"pattern": "(cat|dog|old)( (cat|dog|old))*", "bad_words": ["dog"], "do_sample": True, "seed": 0}
    for (text,) in texts(pipeline_for(family)("a <blank:3> sat", num_return_sequences=5, **options)):
        assert re.fullmatch("(cat|old) (cat|old) (cat|old)", text)


@settings(max_examples=10)
@given(WORDS, st.sampled_from(["<blank>", "<blank:4>", "<blank:3-6>"]), PLACES, st.sampled_from(OPTIONS))
def test_every_fill_holds_its_forced_words(fill, words, marker, place, options):
    place = place.replace("un{}able", "a {}")
    results = fill(place.format(marker), force_words=words, max_new_tokens=4, **options)
    fewest, most = {"<blank>": (1, 99), "<blank:4>": (4, 4), "<blank:3-6>": (3, 6)}[marker]
    for result, (text,) in zip(results, texts(results)):
        assert all(re.search(rf"\b{word}\b", text) for word in words)
        assert fewest <= len(text.split()) <= most
        assert text == " ".join(text.split())
        assert result["sequence"] == place.format(text)


@pytest.mark.parametrize(("marker", "pattern"), [("<blank>", "[a-z]{2} [a-z ]{3,9}"), ("<blank:6t>", None)])
def test_forced_words_go_with_a_pattern_and_with_a_length_in_tokens(fill, marker, pattern):
    ((text,),) = texts(fill(f"a {marker} sat", force_words=["cat"], pattern=pattern))
    assert re.search(r"\bcat\b", text)
    assert re.fullmatch(pattern or ".*", text)


@settings(max_examples=6)
@given(
    st.lists(st.sampled_from(["<blank:a>", "<blank:b:2>", "<blank:b>", "<blank:1>"]), min_size=2, max_size=4),
    st.sampled_from(OPTIONS),
)
def test_the_blanks_of_a_name_get_one_fill(fill, markers, options):
    results = fill("The " + " sat on ".join(markers) + ".", max_new_tokens=3, **options)
    for result, fills in zip(results, texts(results)):
        assert result["sequence"] == "The " + " sat on ".join(fills) + "."
        for name in ("<blank:a", "<blank:b"):
            assert len({text for text, marker in zip(fills, markers) if marker.startswith(name)}) <= 1
        if "<blank:b:2>" in markers:
            assert all(len(text.split()) == 2 for text, marker in zip(fills, markers) if ":b" in marker)


def test_a_named_fill_is_the_best_over_all_its_places(fill):
    options = ["cat", "dog", "mat", "tree"]
    (best, *_) = results = fill("The <blank:x> sat near a <blank:x> on it.", candidates=options)
    alone = {text: fill("The <blank> sat near a <blank> on it.", candidates=[text])[0]["score"] for text in options}
    assert [fills[0] for fills in texts(results)] == sorted(options, key=alone.get, reverse=True)
    assert best["fills"][1]["candidates"][0]["probability"] == pytest.approx(
        max(alone.values()) / sum(alone.values()), rel=1e-3
    )


@pytest.mark.parametrize("family", ["gpt2", "modernbert"])
@pytest.mark.parametrize("multiline", [False, True])
def test_only_a_multiline_fill_spans_lines(family, multiline):
    tokenizer = tokenizer_for("layout")
    base = base_model(family)[0]
    base.resize_token_embeddings(len(tokenizer))
    model = MaskGANModel.from_backbone(base, tokenizer, window_length=24)
    fill, backbone = pipeline("text-infilling", model=model), model.generator.backbone
    logits, tilt = backbone.logits, torch.zeros(backbone.config.vocab_size)
    tilt[tokenizer.encode("\n", add_special_tokens=False)] = 6.0
    backbone.logits = lambda hidden: logits(hidden) + tilt
    results = fill("Steps:\n<blank>\nDone.", multiline=multiline, do_sample=True, num_return_sequences=20, seed=0)
    assert any("\n" in text for (text,) in texts(results)) == multiline
    for (text,) in texts(results):
        assert text == text.strip()
        assert not re.search(r" \n|\S  ", text)
        assert text.replace("\n", "").replace("\t", "").isprintable()
    if multiline:
        assert texts(fill("a <blank>", pattern=r"- a\n  - b", multiline=True)) == [["- a\n  - b"]]


@settings(max_examples=8)
@given(
    st.lists(st.sampled_from(["candidates", "pattern", "force_words", "bad_words", None]), min_size=1, max_size=3),
    st.sampled_from(OPTIONS),
)
def test_each_blank_follows_its_own_options(fill, kinds, options):
    values = {
        "candidates": ["cat", "old dog"],
        "pattern": "[a-d]{2}",
        "force_words": ["tree"],
        "bad_words": ["a", "the"],
    }
    row = {
        "text": "A " + " sat on ".join(["<blank>"] * len(kinds)),
        "blanks": [kind and {kind: values[kind]} for kind in kinds],
    }
    holds = {
        "candidates": lambda text: text in values["candidates"],
        "pattern": lambda text: re.fullmatch("[a-d]{2}", text),
        "force_words": lambda text: re.search(r"\btree\b", text),
        "bad_words": lambda text: not {"a", "the"} & set(text.lower().split()),
        None: str.strip,
    }
    for result in fill(row, max_new_tokens=3, **options):
        for kind, part in zip(kinds, result["fills"], strict=True):
            assert holds[kind](part["text"])
            assert ("candidates" in part) == (kind == "candidates")


def test_a_cloze_passage_takes_one_pass_and_gives_the_models_own_odds():
    masked = masked_with_tokenizer()
    fill = pipeline("text-infilling", model=masked)
    options = [["cat", "dog", "bird"], ["mat", "tree"]]
    passes = []
    fill.model.backbone.model.base_model.register_forward_hook(lambda _, __, output: passes.append(len(output[0])))
    (result,) = fill(
        {"text": "the <blank> sat on the old <blank> .", "blanks": [{"candidates": own} for own in options]}
    )
    assert passes == [1]

    logits = masked(**masked.tokenizer("the [MASK] sat on the old [MASK] .", return_tensors="pt")).logits[0]
    for part, own, position in zip(result["fills"], options, (2, 7)):
        chances = logits[position, masked.tokenizer.convert_tokens_to_ids(own)].softmax(0).tolist()
        found = {rival["text"]: rival["probability"] for rival in part["candidates"]}
        assert found == pytest.approx(dict(zip(own, chances)), abs=1e-4)
        assert part["text"] == part["candidates"][0]["text"] == max(found, key=found.get)


def test_results_of_several_blanks_with_candidates_are_distinct_and_in_order(fill):
    row = {"text": "A <blank> sat on the old <blank>.", "blanks": [{"candidates": ["cat", "dog"]}] * 2}
    results = fill(row, num_return_sequences=9)
    assert sorted(texts(results)) == [list(pair) for pair in product(["cat", "dog"], repeat=2)]
    assert [result["score"] for result in results] == sorted((result["score"] for result in results), reverse=True)
    assert all(
        math.isclose(sum(rival["probability"] for rival in part["candidates"]), 1) for part in results[0]["fills"]
    )


def test_a_rows_options_come_from_tables_and_from_json_lines(tmp_path, capsys):
    rows = [
        {"text": "a <blank>", "pattern": "c.t"},
        {"text": "a <blank>", "force_words": ["tree"]},
        {"text": "<blank> sat on <blank>", "blanks": [{"candidates": ["dog"]}, {"pattern": "mat"}]},
    ]
    filled = [{name: row.get(name) for name in ("text", "pattern", "force_words", "blanks")} for row in rows]
    fill = pipeline_for("t5")
    expected = fill(rows)
    assert [best["sequence"] for (best,) in expected][2] == "dog sat on mat"
    assert list(fill(Dataset.from_list(filled))) == expected == fill(pd.DataFrame(rows))

    fill.model.save_pretrained(tmp_path / "model")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    assert main(["fill", "--model", str(tmp_path / "model"), "--input", str(tmp_path / "rows.jsonl")]) == 0
    assert capsys.readouterr().out.splitlines() == [best["sequence"] for (best,) in expected]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("a <blank>", {"pattern": "("}, "not a regular expression"),
        ("a <blank>", {"pattern": "a{99999999999}"}, "not a regular expression"),
        ("a <blank>", {"pattern": "[a[]"}, "inside a set"),
        ("a <blank>", {"pattern": r"(a)\1"}, "back-reference"),
        ("a <blank>", {"pattern": r"[^\s\S]"}, "matches no text"),
        ("a <blank>", {"pattern": "a\nb"}, "multiline=True"),
        ("a <blank>", {"pattern": "😀"}, "no fill can meet"),
        ("a <blank:2>", {"pattern": "cat"}, "no fill can meet"),
        ("a <blank>", {"pattern": "(cat ){99}cat"}, "at most 24 tokens"),
        ("a <blank>", {"pattern": "[ab]*a[ab]{15}"}, "too costly"),
        ("a <blank>", {"pattern": "cat", "candidates": ["dog"]}, "none of the candidates"),
        ("a <blank:1>", {"force_words": ["old dog"]}, "at most 1"),
        ("a <blank>", {"force_words": ["cat"], "bad_words": ["Cat"]}, "one of bad_words"),
        ("<blank:x:1> <blank:x:2>", {}, "named x .* different lengths"),
        ({"text": "a <blank>", "blanks": [{}, {}]}, {}, "options for 2, and the text has 1"),
        ({"text": "a <blank>", "blanks": [{"patern": "a"}]}, {}, "blank 0 has no option 'patern'"),
        ({"text": "a <blank>", "blanks": [{"candidates": "cat"}]}, {}, "blank 0: candidates is 'cat'"),
        ({"text": "a <blank>", "blanks": ["cat"]}, {}, "a list of dicts"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_rules_that_cannot_be_met_are_refused_before_any_work(row, options, message):
    with pytest.raises(ValueError, match=message):
        pipeline_for("t5").check(row, **options)


def test_forced_words_keep_the_other_rules():
    fill, many = pipeline_for("t5"), {"num_return_sequences": 8, "force_words": ["cat"]}
    assert ["cat"] not in texts(fill({"text": "The cat sat.", "spans": [(4, 7)]}, must_change=True, **many))
    assert texts(fill("a <blank> sat", max_new_tokens=1, **many)) == [["cat"]]
    assert fill("The cat sat<blank:30> on it.", force_words=["cat"])[0]["sequence"].startswith("The cat sat ")
    results = pipeline_for("lstm")("A cat sat. <blank> A dog ran.", **many | {"force_words": ["cat,"]})
    assert not any(",." in text for (text,) in texts(results))


def test_rules_of_several_scopes_do_not_defeat_each_other():
    lstm, bert = pipeline_for("lstm"), pipeline_for("bert")
    assert texts(lstm("a <blank>", pattern="category", bad_words=["cat"])) == [["category"]]
    row = {"text": "A <blank:1> on <blank>.", "blanks": [{"candidates": ["Old cat"], "pattern": "[A-Z].*"}, {}]}
    assert texts(bert(row))[0][0] == "Old cat"
    row = {"text": "A <blank:x> on <blank:x>.", "pattern": "[a-z]+", "blanks": [{"pattern": "cat"}, {}]}
    assert texts(lstm(row)) == [["cat", "cat"]]
    assert re.fullmatch(r"[0-9]{2}", texts(lstm("a <blank>", pattern=re.compile(r"\d\d", re.A)))[0][0])
    assert texts(lstm("a <blank>", pattern=r"\bca[t.!]\b", num_return_sequences=3)) == [["cat"]]


def test_a_pattern_that_would_never_be_built_is_stopped(monkeypatch):
    monkeypatch.setattr(automata, "_SECONDS", 0.5)
    with pytest.raises(ValueError, match="too costly"):
        pipeline_for("t5").check("a <blank>", pattern="[ab]*a[ab]{40}")
