"""What the pipeline promises of every fill. The models are random, so nothing here can hold by good taste."""

import re
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import build
from transformers import pipeline

from maskgan_hf.data.syntax import parse
from maskgan_hf.infilling.filler import Request

TRICKY = [
    " ",
    "  ",
    "\r\n",
    "\t",
    "\xa0",
    ".",
    ", ",
    "un",
    " the ",
    "<pad>",
    "</s>",
    "<extra_id_0>",
    "👨‍👩‍👧",
    "東京",
    "\ud83d",
]
KEPT = st.lists(st.one_of(st.sampled_from(TRICKY), st.text(max_size=8)), max_size=4).map("".join)
KEPT = KEPT.filter(lambda text: not text.endswith("\\") and "blank" not in text.lower())
WORDS = {"<blank>": (1, 999), "<blank:1>": (1, 1), "<blank:3>": (3, 3), "<blank:2-4>": (2, 4), "<blank:2t>": (1, 999)}
PROMPTS = st.tuples(KEPT, st.lists(st.tuples(st.sampled_from(list(WORDS)), KEPT), min_size=1, max_size=3))
OPTIONS = [{"num_beams": 1}, {"num_beams": 2, "num_return_sequences": 2}, {"do_sample": True, "top_k": 0, "seed": 0}]


@pytest.fixture(params=["lstm", "word", "char", "t5", "gpt2", "modernbert", "bert"])
def fill(request):
    return pipeline_for(request.param)


@cache
def pipeline_for(family):
    model, tokenizer = build(family)
    return pipeline("text-infilling", model=model, tokenizer=tokenizer)


def unchecked(fill, prompts, **options):
    """Arbitrary text is mostly unreadable to a tiny tokenizer, and a call would refuse it."""
    return fill.attempt([Request(parse(prompt)) for prompt in prompts], **options)


def texts(results):
    return [[part["text"] for part in result["fills"]] for result in results]


@settings(max_examples=40)
@given(PROMPTS, st.sampled_from(OPTIONS))
def test_every_fill_is_usable_and_the_rest_is_untouched(fill, prompt, options):
    first, parts = prompt
    (results,) = unchecked(fill, [first + "".join(marker + after for marker, after in parts)], **options)
    assert len({result["sequence"] for result in results}) == options.get("num_return_sequences", 1)
    for result, fills in zip(results, texts(results)):
        sequence = result["sequence"]
        assert sequence == first + "".join(text + after for text, (_, after) in zip(fills, parts, strict=True))
        for part, (marker, _) in zip(result["fills"], parts):
            text, (fewest, most) = part["text"], WORDS[marker]
            assert sequence[part["start"] : part["end"]] == text
            assert text.removeprefix(" ").removesuffix(" ") == " ".join(text.split())
            # A fill brings a space only where there is none beside it.
            assert not text.startswith(" ") or sequence[: part["start"]][-1:].strip()
            assert not text.endswith(" ") or sequence[part["end"] :][:1].strip()
            assert fewest <= len(text.split()) <= most
            assert text.isprintable()
            assert not re.search("\ufffd|<unk>|<pad>|</?s>|<mask>|<extra_id", text)
            assert marker == "<blank:2t>" or any(map(str.isalnum, text)) or re.search(r"[(\[{}=;&|]", sequence)


@settings(max_examples=5)
@given(st.lists(PROMPTS, min_size=2, max_size=4), st.integers(0, 99), st.sampled_from([1, 2]))
def test_a_seeded_row_ignores_its_neighbours_and_the_global_rng(fill, rows, seed, beams):
    prompts = [first + "".join(map("".join, parts)) for first, parts in rows]
    options = {"do_sample": True, "seed": seed, "num_return_sequences": 2, "num_beams": beams, "max_new_tokens": 4}
    state = torch.get_rng_state()
    alone = [texts(*unchecked(fill, [prompt], **options)) for prompt in prompts]
    assert list(map(texts, unchecked(fill, prompts[::-1], batch_size=3, **options))) == alone[::-1]
    assert torch.equal(torch.get_rng_state(), state)


def test_seeds_and_samples_differ(fill):
    first, second = (texts(fill("a <blank:3>", do_sample=True, num_return_sequences=2, seed=seed)) for seed in (0, 1))
    assert first[0] != first[1] != second[1]


@pytest.mark.parametrize("prompt", ["un<blank>able", "東京<blank>。"])
def test_a_fill_inside_a_word_has_no_space(fill, prompt):
    assert all(
        re.fullmatch(r"\S+", text) for (text,) in texts(fill(prompt, do_sample=True, num_return_sequences=30, seed=0))
    )


@pytest.mark.parametrize("family", ["lstm", "t5"])
@pytest.mark.parametrize(
    ("prompt", "pattern"),
    [
        ("Well,<blank:1>", r"Well, \S+"),
        ("a <blank:1>,<blank:1> b", r"a \S+, \S+ b"),
        ("I love<blank:2>.", r"I love \S+ \S+\."),
        ("3.<blank:1>", r"3\.\S+"),
        ({"text": "The cat", "spans": [(4, 4)]}, r"The \S.* cat"),
        ({"text": "The cat", "spans": [(3, 3)]}, r"The \S.* cat"),
    ],
)
def test_no_missing_space(family, prompt, pattern):
    assert re.fullmatch(pattern, pipeline_for(family)(prompt, max_new_tokens=3)[0]["sequence"])


def test_neighbouring_fills_differ_and_so_do_the_texts_of_alternatives():
    for family in ("word", "t5"):
        results = pipeline_for(family)("a <blank:1> <blank:1> b", num_return_sequences=100)
        assert all(first != second for first, second in texts(results))
    results = pipeline_for("lstm")("a <blank> <blank> b", num_return_sequences=10, max_new_tokens=3)
    assert len({result["sequence"] for result in results}) == 10


def test_no_second_comma_and_no_stutter(fill):
    for (text,) in texts(fill("the <blank:1>, so", do_sample=True, top_k=0, num_return_sequences=300, seed=0)):
        assert text[-1] not in ",!"
        assert text[-1] != "." or fill.filler.generator.config.is_masked  # which may have no other token left
        assert text.lower() != "the"


@pytest.mark.parametrize("count", [1, 5, 60])
def test_lengths_in_tokens(count):
    for family, length in (("char", len), ("word", lambda text: len(text.split()))):
        results = pipeline_for(family)(f"a <blank:{count}t> b", do_sample=True, num_return_sequences=5, seed=0)
        assert [length(text) for (text,) in texts(results)] == [count] * 5


def test_a_blank_longer_than_the_window(fill):
    (result,) = fill("The <blank:40> end.", num_beams=1)
    assert len(result["fills"][0]["text"].split()) == 40
    assert "  " not in result["sequence"]


def test_banned_words_in_any_case_and_tokenisation(fill):
    options = {"do_sample": True, "num_return_sequences": 100, "seed": 0, "max_new_tokens": 6}

    def words(**more):
        results = fill("bad <blank:2> cat", **options | more)
        assert all(result["sequence"].startswith("bad ") for result in results)
        return [word for (text,) in texts(results) for word in re.findall(r"[a-z0-9]+", text.lower()) if text.isascii()]

    banned = sorted(set(words()))
    assert len(banned) > 5
    assert not set(words(bad_words=[word.upper() for word in banned])) & set(banned)
