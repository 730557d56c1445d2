"""That training has the effect it is for, on languages small enough to check."""

from collections import Counter

import pytest
import torch
from tiny import base_model, tokenizer_for, trainer_for
from transformers import pipeline

from maskgan_hf import MaskGANModel, objectives, train_tokenizer

SOUNDS = {"cats": "purr", "dogs": "bark", "cows": "moo", "owls": "hoot"}
GRAMMAR = [f"{time} {animal} {sound}" for time in ("now", "then") for animal, sound in SOUNDS.items()]


def fresh(texts):
    tokenizer = train_tokenizer(texts, "word")
    return MaskGANModel.from_backbone("lstm", tokenizer, hidden_size=32, num_layers=1, dropout=0.0), tokenizer


def valid_share(model, tokenizer):
    fill = pipeline("text-infilling", model=model, tokenizer=tokenizer)
    prompts = [f"now {animal} <blank:1t>" for animal in SOUNDS]
    rows = fill(prompts, do_sample=True, top_k=0, num_return_sequences=100, seed=0)
    return sum(result["sequence"] in GRAMMAR for row in rows for result in row) / 400


@pytest.mark.parametrize(("reward", "shuffled"), [("gain", False), ("log_d", False), ("log_d", True)])
def test_rewards_alone_teach_a_grammar_and_shuffled_rewards_do_not(reward, shuffled, tmp_path, monkeypatch):
    if shuffled:
        rewards = objectives.log_d_rewards
        monkeypatch.setattr(objectives, "log_d_rewards", lambda *args: (r := rewards(*args))[torch.randperm(len(r))])
    pair = fresh(GRAMMAR)
    assert valid_share(*pair) < 0.2
    trainer_for(
        pair,
        tmp_path,
        GRAMMAR * 32,
        reward=reward,
        sharpness=1,
        discriminator_steps=100,
        adversarial_steps=300,
        per_device_train_batch_size=64,
        mask_strategy="fixed",
        mask_positions=[2],
        generator_learning_rate=2e-3,
        discriminator_learning_rate=1e-2,
    ).train()
    share = valid_share(*pair)
    assert share < 0.3 if shuffled else share > 0.7


@pytest.mark.parametrize(("family", "reward"), [("t5", "log_d"), ("gpt2", "log_d"), ("gpt2", "gain")])
def test_rewards_alone_teach_when_to_end_a_blank(family, reward, tmp_path):
    tokenizer = tokenizer_for("unigram" if family == "t5" else "word")
    model = MaskGANModel.from_backbone(base_model(family)[0], tokenizer, window_length=5, dropout=0.0)
    settings = {"mask_strategy": "fixed", "mask_positions": [1], "per_device_train_batch_size": 32, "logging_steps": 10}
    rates = {"generator_learning_rate": 1e-2, "discriminator_learning_rate": 1e-2, "critic_learning_rate": 1e-2}
    trainer = trainer_for(
        (model, tokenizer),
        tmp_path,
        ["the cat sat"] * 64,
        reward=reward,
        sharpness=1,
        discriminator_steps=20,
        adversarial_steps=80,
        **settings,
        **rates,
    )
    trainer.train()
    ratios = [log["length_ratio"] for log in trainer.state.log_history if "length_ratio" in log]
    assert ratios[0] > 2.5
    assert ratios[-1] < 1.2


def test_blanks_are_filled_jointly(tmp_path):
    texts = ["i love new york", "i love los angeles"]
    pair = fresh(texts)
    settings = {"mle_steps": 200, "learning_rate": 2e-2, "mask_strategy": "random", "mask_rate": [0.2, 0.8]}
    trainer_for(pair, tmp_path, texts * 32, per_device_train_batch_size=32, **settings).train()
    fill = pipeline("text-infilling", model=pair[0], tokenizer=pair[1])
    results = fill("i love <blank:1> <blank:1>", do_sample=True, num_return_sequences=200, seed=0)
    counts = Counter(result["sequence"] for result in results)
    assert min(counts[text] for text in texts) > 60
    assert sum(counts[text] for text in texts) >= 196
