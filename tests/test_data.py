"""Tokenizers, windows and masks."""

from functools import cache
from itertools import chain, pairwise
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import TEXTS, batch_for, examples_for, tokenizer_for

from maskgan_hf import train_tokenizer
from maskgan_hf.data.masks import STRATEGIES, Masker
from maskgan_hf.data.vocabulary import Vocabulary
from maskgan_hf.data.windows import cut

KINDS = ["bpe", "word", "char", "unigram"]


@cache
def vocabulary_for(kind):
    return Vocabulary(tokenizer_for(kind))


@given(st.text(), st.booleans())
def test_byte_level_tokens_spell_any_text(text, glued):
    vocabulary = vocabulary_for("bpe")
    assert vocabulary.decode(vocabulary.encode(text, glued=glued)).split() == text.split()


@pytest.mark.parametrize("kind", ["bpe", "char", "unigram"])
def test_glued_text_gets_no_space_before_it(kind):
    vocabulary = vocabulary_for(kind)
    assert vocabulary.decode(vocabulary.encode("able. The cat", glued=True)) == "able. The cat"


@pytest.mark.parametrize("kind", KINDS)
def test_text_that_looks_special_is_plain_text(kind):
    tokenizer, vocabulary = tokenizer_for(kind), vocabulary_for(kind)
    tokens = vocabulary.encode("a <pad> </s> <s> <mask> <extra_id_0> cat")
    assert set(tokens) & vocabulary.special_ids <= {tokenizer.unk_token_id}
    assert vocabulary.decode(tokens).endswith("cat")


def test_a_corpuss_unknown_marker_is_the_unknown_token_and_not_a_spelling():
    vocabulary, unknown = vocabulary_for("bpe"), tokenizer_for("bpe").unk_token_id
    assert vocabulary.encode_batch(["the <unk> sat"]) == [
        [*vocabulary.encode("the"), unknown, *vocabulary.encode("sat")]
    ]


def test_a_word_corpus_keeps_its_own_unknown_token():
    tokenizer = train_tokenizer(["a <unk> b <unk>"], "word")
    assert sorted(tokenizer.get_vocab().values()) == list(range(7))
    assert Vocabulary(tokenizer).encode("<unk>") == [tokenizer.unk_token_id]


@pytest.mark.parametrize("kind", ["bpe", "char"])
@given(st.lists(st.text("the cat東.!\n", max_size=80), max_size=4), st.integers(4, 20))
def test_windows_hold_all_the_text_in_order(kind, texts, length):
    vocabulary = vocabulary_for(kind)
    for windowing in ("sentences", "stream"):
        windows = cut(texts, vocabulary, length, windowing)
        assert all(0 < len(window) <= length for window in windows)
        assert "".join(vocabulary.decode(chain(*windows)).split()) == "".join("".join(texts).split())


def test_windowings():
    vocabulary = Vocabulary(train_tokenizer(["a b. c d e."], "word"))

    def windows(windowing):
        return [vocabulary.decode(window).strip() for window in cut(["a b. c d e.", "a"], vocabulary, 4, windowing, 3)]

    assert windows("sentences") == ["a b.", "c d e.", "a"]
    assert windows("stream") == ["a b. c d", "e. </s> a </s>"]
    assert windows("first") == ["a b. c d", "a"]


@given(st.sampled_from(STRATEGIES), st.sampled_from(TEXTS), st.integers(1, 30), st.floats(0.001, 1), st.randoms())
def test_a_mask_hides_something_and_loses_nothing(strategy, text, length, rate, random):
    tokens = vocabulary_for("bpe").encode(text)[:length]
    example = Masker(vocabulary_for("bpe"), strategy, (rate, rate), positions=[0, -1])(tokens, random)
    assert example.fills
    assert all(example.fills)
    assert all(example.kept[1:-1])
    assert list(chain(*chain(*zip(example.kept, [*example.fills, []])))) == tokens


@pytest.mark.parametrize("strategy", ["contiguous", "random"])
@pytest.mark.parametrize(("rate", "hidden"), [(0.5, 10), (0.01, 1), (0.95, 19), (1.0, 20)])
def test_the_rate_is_exact_and_every_position_is_reached(strategy, rate, hidden):
    masker, reached = Masker(vocabulary_for("bpe"), strategy, (rate, rate)), set()
    for seed in range(200):
        spans = masker.spans([30] * 20, Random(seed))
        assert sum(end - start for start, end in spans) == hidden
        assert strategy == "random" or len(spans) == 1
        reached.update(*(range(*span) for span in spans))
    assert reached == set(range(20))


def test_fixed_positions():
    masker = Masker(vocabulary_for("bpe"), "fixed", positions=[1, 2, -1, 50])
    assert masker.spans([30] * 6, Random(0)) == [(1, 3), (5, 6)]


def test_the_default_mix_trains_what_users_ask_for():
    vocabulary = vocabulary_for("bpe")
    tokens = vocabulary.encode("The zebra ran under the old tree, near a bad unbelievably quiet house on the mat.")
    spans = [span for seed in range(400) for span in Masker(vocabulary).spans(tokens, Random(seed))]
    kinds = {
        "one word": lambda start, end: len(vocabulary.decode(tokens[start:end]).split()) == 1,
        "long": lambda start, end: len(vocabulary.decode(tokens[start:end]).split()) > 4,
        "start": lambda start, end: start == 0,
        "end": lambda start, end: end == len(tokens),
        "inside a word": lambda start, end: vocabulary.decode(tokens[start:end]).isalpha(),
    }
    assert all(sum(kind(*span) for span in spans) > 20 for kind in kinds.values())


@pytest.mark.parametrize("kind", ["bpe", "char"])
def test_short_spans_are_whole_words(kind):
    vocabulary, text = vocabulary_for(kind), "The cat's house, near 東京"
    tokens = vocabulary.encode(text)
    edges = [*vocabulary.word_starts(tokens), len(tokens)]
    words = [vocabulary.decode(tokens[start:end]).strip() for start, end in pairwise(edges)]
    assert [word for word in words if word][:4] == ["The", "cat's", "house", ","]


def test_padding_is_never_masked_or_scored(pair):
    examples, batch = examples_for(*pair, strategy="all"), batch_for(*pair, strategy="all")
    closers = pair[0].generator.backbone.layout.chooses_length
    assert batch.blanks.sum(1).tolist() == [len(example.fills[0]) + closers for example in examples]
    assert not pair[0].generator(*batch).log_prob[~batch.blanks].any()
