"""The training settings that suit each kind of backbone, for those that the user leaves unset."""

from typing import Any

from ..configuration import BackboneConfig, MaskGANConfig

LSTM: dict[str, float] = {
    "lm_steps": 1500,
    "mle_steps": 1500,
    "discriminator_steps": 100,
    "adversarial_steps": 300,
    "per_device_train_batch_size": 64,
    "learning_rate": 2e-3,
    "generator_learning_rate": 1e-4,
    "discriminator_learning_rate": 2e-3,
    "sharpness": 1.75,
    "quality_samples": 1000,
    "weight_decay": 0.1,
}
PRETRAINED: dict[str, float] = {
    "lm_steps": 0,
    "mle_steps": 1000,
    "discriminator_steps": 200,
    "adversarial_steps": 200,
    "per_device_train_batch_size": 16,
    "learning_rate": 3e-4,
    "generator_learning_rate": 1e-5,
    "discriminator_learning_rate": 1e-4,
    "sharpness": 1.5,
    "quality_samples": 256,
    "weight_decay": 0.01,
}
# A masked model takes a pass for each token that it samples, and is unsettled by the rates that suit T5.
MASKED: dict[str, float] = PRETRAINED | {
    "adversarial_steps": 100,
    "per_device_train_batch_size": 8,
    "learning_rate": 2e-5,
    "generator_learning_rate": 2e-6,
    "discriminator_learning_rate": 5e-5,
    "quality_samples": 128,
}
# A pretrained discriminator trains only a small correction, and takes a pass for each token that it reads.
RATIO: dict[str, float] = {"discriminator_steps": 30, "adversarial_steps": 100, "discriminator_learning_rate": 1e-2}

# What the flags that describe a new model stand for when they are left out, for `maskgan train --help`.
LSTM_MODEL: dict[str, Any] = {
    "window_length": 32,
    "tokenizer": "bpe",
    "hidden_size": BackboneConfig.hidden_size,
    "num_layers": BackboneConfig.num_layers,
    "dropout": BackboneConfig.dropout,
    "look_ahead": BackboneConfig.look_ahead,
}
PRETRAINED_MODEL: dict[str, Any] = {"window_length": 64, "scored_tokens": BackboneConfig.scored_tokens}


def defaults_for(whole: MaskGANConfig, reward: str) -> dict[str, float]:
    config = whole.generator_config
    defaults = dict({"lstm": LSTM, "masked": MASKED}.get(config.family, PRETRAINED))
    if whole.discriminator_config.kind == "ratio":
        defaults |= RATIO
    if config.trained:
        defaults["lm_steps"] = 0  # that stage would overwrite the encoder
    if reward == "none":  # no discriminator needs a warm-up, and none would win back the variety that sharpness costs
        defaults |= {"discriminator_steps": 0, "sharpness": 1.0}
    return defaults
