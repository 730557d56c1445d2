"""That fills make sense: no debris, no echo, and no rule in the way of the right answer."""

import re
import unicodedata
from functools import cache
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import build, tokenizer_for
from transformers import pipeline

from maskgan_hf import MaskGANDataCollator, MaskGANModel, train_tokenizer
from maskgan_hf.data.syntax import parse
from maskgan_hf.data.vocabulary import Vocabulary
from maskgan_hf.decoding.prices import LastWord, Prices
from maskgan_hf.decoding.rules import Form, Progress
from maskgan_hf.decoding.wording import ban
from maskgan_hf.infilling.plans import Answer, Planner

SURE, UNSURE = LastWord(1, 0.05, 0.05), LastWord(1, 3.0, 3.0)


def best(fill, prompt, **options):
    return fill(prompt, **options)[0]["sequence"]


def taught(texts, kind, steps=300, **masks):
    """A pipeline on a small LSTM that has learned these texts."""
    torch.manual_seed(0)
    model = MaskGANModel.from_backbone("lstm", train_tokenizer(texts, kind), hidden_size=48, num_layers=1, dropout=0.0)
    collator, random = MaskGANDataCollator(model, **masks), Random(0)
    model.generator.count_tokens(collator.vocabulary.encode_batch(texts))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.05, steps)
    for _ in range(steps):
        model(**collator(random.choices(texts, k=32))).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return pipeline("text-infilling", model=model)


@cache
def plain_t5():
    model, _ = build("t5")
    return pipeline("text-infilling", model=model)


def contexts_of(fill, prompt, monkeypatch, **options):
    """What the model is shown, with ▢ for a blank."""
    layout, decode, seen = fill.filler.layout, fill.filler.vocabulary.decode, []
    encode = fill.filler.generator.encode
    monkeypatch.setattr(fill.filler.generator, "encode", lambda batch: seen.append(batch) or encode(batch))
    fill(prompt, **options)
    return ["▢".join(map(decode, layout.examples(batch)[0].kept)).strip() for batch in seen]


@pytest.mark.parametrize(
    ("kept", "fill"),
    [
        (['"very ', ' good"'], " very"),
        (["It is cheap, ", " and light."], " Cheap"),
        (["It is ", " good."], " good"),
        (["one of the ", "."], " of the"),
        (["It was ", " the end of it."], " near the end"),
        (["Q: Where were you last night?\nA: ", ""], " Where were you"),
        (["He said ", "."], " hahahaha"),
    ],
)
def test_an_echo_is_dear_unless_the_model_is_sure(kept, fill):
    def cost(word):
        return Prices.around(kept, 0).of(fill, word, ends_fill=True)

    assert 0 < cost(SURE) < 2.5
    assert cost(UNSURE) > 9


@pytest.mark.parametrize(
    ("kept", "fill"),
    [
        (["I like it. ", " is good."], " It"),
        (["the cat and ", " dog"], " the"),
        (["ha", "."], "ha"),
        (["a\n", ""], " a"),
    ],
)
def test_what_only_looks_like_an_echo_is_free(kept, fill):
    assert Prices.around(kept, 0).of(fill, UNSURE, ends_fill=True) == 0


def test_a_long_word_pays_a_little_for_coming_again_soon():
    prices = Prices.around(["The shoe is ", ", ", " and cheap."], 0)
    assert [prices.of(word, UNSURE, ends_fill=True) for word in (" cheap", " light", " and")] == [
        UNSURE.doubt,
        0,
        0,
    ]


def test_only_a_texts_first_word_pays_for_lower_case():
    prices = Prices.around(["", " sat."], 0, wants_capital=True)
    assert prices.of(" the", UNSURE, ends_fill=False) > 9 > 6 > prices.of(" the", SURE, ends_fill=False) > 0
    assert not any(prices.of(text, UNSURE, ends_fill=False) for text in (" The", " The cat", " iPhone", " 12"))


def test_a_sentence_pays_for_ending_too_soon_and_a_title_does_not():
    prices = Prices(sentence_words=4)
    texts = (" Log in.", " Log in.,and", " Log in to it.", " Ask Mr.", " Take 3.5")
    assert [prices.of(text, SURE, ends_fill=False) > 0 for text in texts] == [True, True, False, False, False]


def test_a_fill_does_not_echo_the_one_before_a_comma():
    fill = pipeline("text-infilling", model=build("word")[0])
    with torch.no_grad():  # likely, but far from sure
        fill.model.generator.backbone.output_bias[fill.tokenizer.convert_tokens_to_ids("old")] += 2.5
    samples = fill("a <blank:1>, <blank:1> cat", do_sample=True, num_return_sequences=300, seed=0)
    pairs = [[part["text"] for part in result["fills"]] for result in samples]
    assert sum("old" in pair for pair in pairs) > 60
    assert pairs.count(["old", "old"]) <= 1


def test_repeats_and_abbreviations_that_the_model_is_sure_of_are_written():
    texts = [
        "Sarah Jane Smith called so call Sarah Jane Smith back",
        "we flew to Bora Bora today",
        "open to 5 p.m. , daily",
    ]
    fill = taught(texts, "word", mask_strategy="contiguous", mask_rate=[0.1, 0.5])
    assert best(fill, "Sarah Jane Smith called so call <blank:3> back") == texts[0]
    assert fill.filler.vocabulary.cased
    assert best(fill, "<blank:1> flew to Bora Bora today") == texts[1]
    assert best(fill, "we flew to Bora <blank:1> today") == texts[1]
    assert best(fill, "open to 5 <blank:1>, daily") == "open to 5 p.m., daily"


@pytest.mark.parametrize(
    ("pieces", "next_stop", "may_end"),
    [([" 3", ".", "50"], ".", True), ([" p.m", "."], ",", True), ([" a", "."], ".", False), ([" a", ","], ",", False)],
)
def test_punctuation_inside_and_after_a_last_word(pieces, next_stop, may_end):
    form, progress = Form(1, 1, 1, 9, lead=True, counts_words=True, next_stop=next_stop), Progress()
    for piece in pieces:
        progress = form.after(progress, piece.encode())
    assert form.complete(progress) == may_end


@pytest.mark.parametrize(
    ("prompt", "shown"),
    [
        ("a <blank:1> <blank:1> cat", ["a▢ cat"]),
        ("a <blank><blank> cat", ["a▢ cat"]),
        ("a cat <blank:2>", ["a cat▢."]),
        ("a cat <blank>\n", ["a cat▢."]),
    ],
)
def test_a_pretrained_model_is_asked_only_what_it_knows(prompt, shown, monkeypatch):
    assert contexts_of(plain_t5(), prompt, monkeypatch, max_new_tokens=3) == shown


@pytest.mark.parametrize("prompt", ["a <blank:1>\n<blank:1> cat", "a <blank:30> cat", "a <blank:1t> <blank:1> cat"])
def test_a_pretrained_model_always_sees_text_after_a_blank(prompt, monkeypatch):
    shown = contexts_of(plain_t5(), prompt, monkeypatch, num_beams=1)
    assert len(shown) > 1
    assert all(context.count("▢") == 1 and context.endswith("▢ cat") for context in shown)


def test_candidates_at_the_end_rank_as_before_a_full_stop():
    for fill in (plain_t5(), pipeline("text-infilling", model=build("lstm")[0])):
        bare, stopped = (fill(f"a <blank>{end}", candidates=["cat", "the", "old dog"]) for end in ("", "."))
        assert [(row["sequence"] + ".", row["score"]) for row in bare] == [
            (row["sequence"], row["score"]) for row in stopped
        ]


@given(
    st.lists(st.sampled_from(["<blank>", "<blank:1>", "<blank:2-3>", "<blank:30>"]), min_size=1, max_size=5), st.data()
)
def test_neighbours_share_their_words_within_their_lengths(markers, data):
    prompt = parse("a " + "  ".join(markers) + " b")
    plan = Planner(Vocabulary(tokenizer_for("unigram")), plain_t5().filler.layout).plan(prompt, merge=True)
    words, answers = (f"w{number}" for number in range(999)), []
    for part in plan.parts.blanks:
        count = data.draw(st.integers(part.min_words, part.max_words or part.min_words + 5))
        answers.append(Answer(" ".join(next(words) for _ in range(count)), -1.0))
    gathered = plan.gather(answers)
    assert " ".join(answer.text for answer in gathered) == " ".join(answer.text for answer in answers)
    assert sum(answer.log_score for answer in gathered) == pytest.approx(-len(answers))
    for blank, answer in zip(prompt.blanks, gathered, strict=True):
        assert blank.min_words <= len(answer.text.split()) <= (blank.max_words or 999)


@pytest.mark.parametrize("family", ["lstm", "t5"])
def test_touching_blanks_are_separate_words_except_inside_a_word(family):
    fill = pipeline("text-infilling", model=build(family)[0], max_new_tokens=3)
    assert re.fullmatch(r"a \S+ \S+ cat", best(fill, "a <blank:1><blank:1> cat"))
    assert re.fullmatch(r"un\S+able", best(fill, "un<blank><blank>able"))


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_ban_ignores_the_kind_of_apostrophe_and_accent(form):
    banned = ban(tuple(unicodedata.normalize(form, phrase) for phrase in ("don't", "café", "l’eau", "resume")), ())
    assert all(banned.search(f"so {text}!") for text in ("Don’t", "don't", "caf\u00e9", "CAFE\u0301", "l'eau"))
    assert not any(banned.search(text) for text in ("dont", "cafe", "cafés", "resume\u0301"))


def test_the_repetition_penalty_means_the_same_in_a_sampled_blank_of_stated_length():
    fill = pipeline("text-infilling", model=build("t5")[0])
    generator, cat = fill.model.generator, fill.tokenizer.convert_tokens_to_ids("▁cat")
    words = fill.tokenizer.convert_tokens_to_ids(["▁cat", "▁dog"])
    fixed = torch.full((generator.config.vocab_size,), -30.0)
    fixed[words] = torch.tensor([2.0, 0.0])
    fixed[generator.config.blank_ids] = 20.0  # every fill ends after one token
    generator.backbone.logits = lambda hidden: fixed.expand(len(hidden), -1).clone()
    options = {"do_sample": True, "num_return_sequences": 1000, "seed": 0, "repetition_penalty": 5}
    share = sum(row["fills"][0]["text"] == "cat" for row in fill("cat, a <blank:1> sat", **options)) / 1000
    assert share == pytest.approx(torch.sigmoid(fixed[cat] / 5).item(), abs=0.05)  # 0.60, and 0.88 with no penalty


def test_a_text_from_nothing_is_as_long_as_the_training_rows():
    texts = [f"the {animal} sat on a {thing} ." for animal in ("cat", "dog") for thing in ("mat", "red box")]
    fill = taught(texts, "word", steps=30, mask_strategy="all")
    results = fill("<blank>") + fill("<blank>", do_sample=True, num_return_sequences=20, seed=0)
    assert {len(result["sequence"].split()) for result in results} <= {7, 8}


@pytest.mark.parametrize("kind", ["char", "bpe"])
def test_a_whole_chinese_word_beats_half_of_it(kind):
    texts = [
        f"{who}{when}{what}。"
        for who in ("我", "他", "老师")
        for when in ("昨天", "每天早上")
        for what in ("喝咖啡", "看电影", "吃米饭", "去公园散步")
    ]
    fill = taught(texts, kind)
    for prompt, word in {
        "我每天早上喝<blank>。": "咖啡",
        "老师昨天看<blank>。": "电影",
        "他昨天去<blank>散步。": "公园",
    }.items():
        assert best(fill, prompt) == prompt.replace("<blank>", word)
