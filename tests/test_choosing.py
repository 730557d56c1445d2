"""The default call: what the discriminator chooses in it, and that training leaves it no worse."""

import math
from random import Random

import numpy as np
import pytest
import torch
from test_discriminators import Letters, chain_by_hand
from test_quality import CHECKED, script
from tiny import ONE_OF_EACH, TEXTS, base_model, build, masked_with_tokenizer, same, trainer_for, weights
from transformers import pipeline

from maskgan_hf import MaskGANDataCollator, MaskGANGenerator, MaskGANModel
from maskgan_hf.evaluation.guesses import Guesser, Weighing

PROMPTS = ["The <blank> sat on a <blank:1>.", "A dog <blank:1-3> the tree.", "un<blank>able"]


def sequences(fill, **options):
    return [[result["sequence"] for result in results] for results in fill(PROMPTS, **options)]


def liking(letter):
    module = Letters()
    torch.nn.init.constant_(module.table.weight, -5.0)
    module.table.weight.data[ord(letter)] = 5.0
    return module


def test_a_score_mixes_the_two_likelihoods_by_the_weight():
    (t5, tokenizer), masked = base_model("t5"), masked_with_tokenizer()
    plain = pipeline("text-infilling", model=t5, tokenizer=tokenizer)
    paired = pipeline("text-infilling", model=t5, tokenizer=tokenizer, discriminator=masked, discriminator_weight=0.25)
    options = {"candidates": ["cat", "old dog", "bird flew near"]}
    alone = {result["sequence"]: math.log(result["score"]) for result in plain("the <blank> sat", **options)}
    results = paired("the <blank> sat", **options)
    for result in results:
        (fill,) = result["fills"]
        log_probs, _ = chain_by_hand(masked, result["sequence"], [(fill["start"], fill["end"])])
        expected = 0.75 * alone[result["sequence"]] + 0.25 * (sum(log_probs) + 0.6 * len(log_probs))
        assert math.log(result["score"]) == pytest.approx(expected, abs=1e-3)
    assert [result["score"] for result in results] == sorted((result["score"] for result in results), reverse=True)


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_it_picks_among_the_beams_and_can_be_turned_off(family):
    model, _ = build(family)
    plain = pipeline("text-infilling", model=model, max_new_tokens=4)
    paired = pipeline("text-infilling", model=model, discriminator=masked_with_tokenizer(), max_new_tokens=4)
    assert paired.options({}).num_beams == 3 * plain.options({}).num_beams
    assert sequences(paired) != sequences(plain)
    assert paired(PROMPTS, discriminator_weight=0) == plain(PROMPTS)
    assert pipeline("text-infilling", model=paired.model, discriminator=False, max_new_tokens=4)(PROMPTS) == plain(
        PROMPTS
    )
    assert not model.discriminator.config.reads_text  # the caller's model is as it was
    for results in paired(PROMPTS, num_return_sequences=3):
        scores = [result["score"] for result in results]
        assert scores == sorted(scores, reverse=True)
        assert scores[0] == pytest.approx(math.prod(fill["score"] for fill in results[0]["fills"]))
        assert scores[0] <= 1
    assert all("discriminator_score" in best for best, *_ in paired(PROMPTS, num_candidates=3, seed=0))


def test_it_picks_among_lengths():
    model, _ = build("word")
    prompt = "The <blank:1-3> sat."
    rivals = pipeline("text-infilling", model=model)(prompt, num_return_sequences=8)
    wanted = Letters()
    torch.nn.init.constant_(wanted.table.weight, -1.0)  # so the fewer letters the better
    (short,) = pipeline("text-infilling", model=model, discriminator=wanted, discriminator_weight=100)(prompt)
    assert len(short["sequence"]) == min(len(result["sequence"]) for result in rivals) < len(rivals[0]["sequence"]) + 1


def test_a_saved_pair_fills_as_it_did(tmp_path):
    t5, tokenizer = base_model("t5")
    paired = pipeline("text-infilling", model=t5, tokenizer=tokenizer, discriminator=masked_with_tokenizer())
    paired.save_pretrained(tmp_path)
    loaded = pipeline("text-infilling", model=str(tmp_path))
    assert loaded.options({}) == paired.options({})
    assert sequences(loaded, max_new_tokens=4) == sequences(paired, max_new_tokens=4)
    assert loaded.options({"discriminator_weight": 0}).num_beams == 4

    pipeline("text-infilling", model=loaded.model, discriminator=False, num_beams=2).save_pretrained(tmp_path)
    assert pipeline("text-infilling", model=str(tmp_path)).options({}).discriminator_weight == 0
    options = pipeline("text-infilling", model=str(tmp_path), discriminator=masked_with_tokenizer()).options({})
    assert (options.discriminator_weight, options.num_beams) == (0.8, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"discriminator_weight": 0.5}, "needs a trained discriminator"),
        ({"discriminator": masked_with_tokenizer(), "discriminator_weight": 2}, "at most 1"),
        ({"discriminator": masked_with_tokenizer(), "discriminator_weight": -1}, "a number from 0"),
        ({"discriminator": base_model("t5")[0]}, "not been trained to judge"),
    ],
)
def test_a_discriminator_that_cannot_choose_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        pipeline("text-infilling", model=build("t5")[0], **settings)


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_sharpening_and_adversarial_updates_change_samples_and_not_the_default_call(family, tmp_path):
    stages = {"mle_steps": 2, "adversarial_steps": 3, "sharpness": 2, "generator_learning_rate": 0.01}
    trainer = trainer_for(build(family), tmp_path, **stages)
    trainer.train()
    trainer.save_model()
    final, mle = (pipeline("text-infilling", str(path), max_new_tokens=4) for path in (tmp_path, tmp_path / "mle"))
    assert final(PROMPTS) == mle(PROMPTS)
    assert sequences(final, do_sample=True, seed=0) != sequences(mle, do_sample=True, seed=0)
    assert same(weights(MaskGANGenerator.from_pretrained(tmp_path)), weights(trainer.model.generator))

    again = MaskGANModel.from_pretrained(tmp_path), final.tokenizer
    trainer_for(again, tmp_path / "more", adversarial_steps=1).train()
    assert pipeline("text-infilling", again[0], max_new_tokens=4)(PROMPTS) == mle(PROMPTS)
    trainer_for(again, tmp_path / "mle again", mle_steps=1).train()
    assert again[0].search_generator is None


def test_a_users_rewards_reach_the_default_call(tmp_path):
    trainer = trainer_for(build("t5"), tmp_path, reward_funcs=lambda texts: map(len, texts), adversarial_steps=1)
    trainer.train()
    assert trainer.model.search_generator is None


@pytest.mark.parametrize(
    ("last", "chosen", "kept", "weight"),
    [(20, 20, True, 0), (22, 22, True, 0), (30, 30, False, 0), (10, 30, True, 2), (30, 40, False, 2)],
)
def test_only_a_clear_gain_on_validation_data_changes_the_default_call(
    last, chosen, kept, weight, tmp_path, monkeypatch
):
    def hits(count):
        return (np.arange(60) < count).astype(int)

    model, tokenizer = build("lstm")
    monkeypatch.setattr(Guesser, "hits", lambda _, generator: hits(last if generator is model.generator else 20))
    monkeypatch.setattr(Guesser, "best_weight", lambda *_: Weighing(2.0, hits(chosen)))
    script(monkeypatch, [50] * 5)
    trainer = trainer_for((model, tokenizer), tmp_path, **CHECKED)
    trainer.train()
    trainer.save_model()
    saved = MaskGANModel.from_pretrained(tmp_path)
    assert (saved.search_generator is not None, saved.discriminator.config.weight) == (kept, weight)
    assert "short validation blanks" in (tmp_path / "README.md").read_text()


def test_the_fitted_weight_gives_the_exact_fills_that_the_pipeline_then_gives(tmp_path):
    texts = ["the cat sat", "a cat ran", "old cat flew"] * 20
    model, tokenizer = build("word", discriminator=liking("c"))
    collator = MaskGANDataCollator(model)
    guesser = Guesser(collator.vocabulary.encode_batch(texts), collator.masker, tokenizer)
    weight, hits = guesser.best_weight(model)
    fill = pipeline("text-infilling", model=model, discriminator_weight=weight)
    found = fill([f"{before} <blank>{after}".strip() for before, _, after in guesser.passages])
    exact = [best["fills"][0]["text"] == passage[1].strip() for (best,), passage in zip(found, guesser.passages)]
    assert hits.tolist() == exact


def test_corrected_frequencies_are_those_from_before_sharpening(tmp_path):
    def frequencies(generator):
        batch = generator.backbone.layout.batch(examples)
        states = generator.states_before(generator.encode(batch), batch)
        return generator.probabilities(states, batch)[batch.blanks].mean(0)

    shifts = {}
    for corrected in (False, True):
        model, tokenizer = build("word")
        collator = MaskGANDataCollator(model)
        examples = [collator.masker(tokens, Random(0)) for tokens in collator.vocabulary.encode_batch(TEXTS)]
        before = frequencies(model.generator)
        settings = {"adversarial_steps": 1, "generator_learning_rate": 0, "sharpness": 2}
        trainer_for((model, tokenizer), tmp_path / str(corrected), correct_frequencies=corrected, **settings).train()
        shifts[corrected] = (frequencies(model.generator) - before).abs().sum()
    assert shifts[True] < shifts[False] / 4


@pytest.mark.parametrize(
    ("headlines", "step", "said"),
    [([50, 40, 39, 41, 42], 0, "did not help"), ([50, 40, 39, 30, 42], 2, "helped: it took")],
)
def test_the_adversary_has_to_beat_sharpening_alone(headlines, step, said, tmp_path, monkeypatch):
    script(monkeypatch, headlines)
    settings = CHECKED | {"sharpness": 2, "keep_best": True, "correct_frequencies": True}
    whole = trainer_for(build("lstm"), tmp_path / "a", save_strategy="steps", save_steps=5, **settings)
    whole.train()
    resumed = trainer_for(build("lstm"), tmp_path / "b", **settings)
    resumed.train(tmp_path / "a" / "checkpoint-5")
    assert same(weights(whole.model), weights(resumed.model))
    for model in (whole.model, resumed.model):
        record = model.config.record
        assert (model.generator.config.sharpness, record["stages"]["adversarial"]["generator_steps"]) == (2, step)
        assert "with no adversary" in record["outcome"]
        assert said in record["outcome"]
        assert model.generator.frequency_bias.any()
    unchanged = same(weights(whole.model.generator.backbone), weights(whole.model.search_generator.backbone))
    assert unchanged == (step == 0)
