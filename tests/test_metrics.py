"""Each metric against something that shares no code with it."""

import math
from collections import Counter
from random import Random

import evaluate
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nltk import ngrams
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from tiny import TEXTS, base_model

from maskgan_hf.evaluation import metrics
from maskgan_hf.evaluation.judges import CausalJudge, judge_of_texts
from maskgan_hf.evaluation.passages import words
from maskgan_hf.evaluation.sweep import Point, bootstrap_weights, headline, resampled_headlines
from maskgan_hf.evaluation.variety import self_bleu

SENTENCES = st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=7), min_size=2, max_size=8)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def judge():
    return CausalJudge(*base_model("gpt2"), "tiny")


def passages(vocabulary, count=300, seed=0):
    random = Random(seed)
    return [["it was", "".join(f" {word}" for word in random.choices(vocabulary, k=4)), " then"] for _ in range(count)]


@given(SENTENCES, st.integers(2, 4))
def test_self_bleu_is_nltks(texts, order):
    each = [
        sentence_bleu(texts[:at] + texts[at + 1 :], text, [1 / order] * order, SmoothingFunction().method1)
        for at, text in enumerate(texts)
    ]
    assert self_bleu(texts, order) == pytest.approx(sum(each) / len(each))


def test_unique_ngrams_are_nltks_and_results_have_their_count():
    found = metrics.UniqueNgrams().compute(predictions=TEXTS)
    for n in (2, 3, 4):
        counts = Counter(ngram for text in TEXTS for ngram in ngrams(words(text), n))
        assert found[f"unique_{n}grams"] == pytest.approx(len(counts) / counts.total())
    assert found["num_samples"] == len(TEXTS)


def test_words():
    assert words("It's 東京, <unk>!") == ["It's", "東", "京", ",", "<unk>", "!"]


def test_metrics_take_batches_as_any_in_evaluate():
    metric = metrics.ExactMatch()
    metric.add_batch(predictions=[" a", "b"], references=["a", "c"])
    metric.add(prediction="d", reference="D")
    assert isinstance(metric, evaluate.Metric)
    assert metric.compute() == {"exact_match": pytest.approx(1 / 3), "num_samples": 3}


def test_judge_perplexity_is_transformers_own_loss_from_the_first_blank_on(judge):
    rows = [[" the cat", " sat on", " a mat", " near", ""], ["", " old", " tree"]]
    total, count, joins = 0.0, 0, []
    for row in rows:
        parts = [judge.reader.vocabulary.encode(part, glued=True) for part in row]
        tokens = torch.tensor([[judge.start, *(token for part in parts for token in part)]])
        labels = tokens.clone()
        labels[:, : 1 + len(parts[0])] = -100
        total += judge.model(tokens, labels=labels).loss.item() * (labels >= 0).sum().item()
        count += (labels >= 0).sum().item()
        at = 1 + len(parts[0]) + len(parts[1])
        joins.append(-judge.model(tokens[:, :at]).logits[0, -1].log_softmax(0)[tokens[0, at]].item())
    found = metrics.JudgePerplexity().compute(predictions=rows, judge=judge)
    assert found["judge_perplexity"] == pytest.approx(math.exp(total / count), rel=1e-4)
    assert found["join_loss"] == pytest.approx(sum(joins) / 2, rel=1e-4)


def test_reverse_perplexity_nears_the_sources_entropy_and_sees_lost_words():
    everything = ["cat", "dog", "owl", "cow"]
    real = passages(everything, 1500)
    for row in real:  # so that the tokenizer, which learns from the kept text, has a token for each word
        row[0] = " cat dog owl cow"
    whole, half = (
        metrics.ReversePerplexity().compute(
            predictions=[[real[0][0], *row[1:]] for row in passages(vocabulary, 1500, seed=1)], references=real
        )
        for vocabulary in (everything, everything[:2])
    )
    assert whole == {"reverse_perplexity": pytest.approx(4, rel=0.05), "num_samples": 1500, "seed": 0}
    assert half["reverse_perplexity"] > 20


def test_the_detector_reaches_the_best_possible_accuracy(judge):
    real = passages(["cat", "dog"], 3000)
    spoiled = [
        row if at % 2 else [row[0], row[1] + " owl", row[2]] for at, row in enumerate(passages(["cat", "dog"], 3000, 1))
    ]
    for filled, best in ((passages(["cat", "dog"], 3000, 1), 0.5), (spoiled, 0.75)):
        found = metrics.DetectorAccuracy().compute(predictions=filled, references=real, judge=judge)
        assert found["detector_accuracy"] == pytest.approx(best, abs=0.03)


def test_mauve_tells_near_from_far(judge):
    pytest.importorskip("mauve")
    real, near, far = (
        [row[1] for row in passages(*how)] for how in (("abc", 200, 0), ("abc", 200, 1), ("xyz", 200, 2))
    )
    scores = [metrics.Mauve().compute(predictions=own, references=real, judge=judge)["mauve"] for own in (near, far)]
    assert scores[0] > 0.7 > 0.3 > scores[1]


def test_a_trained_judge_is_seeded_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (judge_of_texts(TEXTS, 3, seed, CPU).losses([["", TEXTS[0], ""]]) for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def point(temperature, variety, losses):
    return Point(temperature, [], [], np.array([[variety, 1, loss, 1] for loss in losses]))


def test_the_headline_is_read_off_the_curve_with_a_textbook_interval():
    noise = np.random.default_rng(0).normal(size=400)
    noise = (noise - noise.mean()) / noise.std()
    curve, real = (
        [point(0.5, 0.2, 2 + noise), point(1.0, 0.4, 3 + noise), point(1.5, 0.8, 5 + noise)],
        point(None, 0.5, noise),
    )
    assert headline(curve, real) == pytest.approx((1.125, math.exp(3.5)))
    assert headline(curve[:2], real) is None
    interval = np.percentile(np.log(resampled_headlines(curve, real, bootstrap_weights(400, 0))), [2.5, 97.5])
    assert interval == pytest.approx([3.5 - 1.96 / 20, 3.5 + 1.96 / 20], abs=0.015)
