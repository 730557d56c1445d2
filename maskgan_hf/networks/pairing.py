"""From what a user gives as `discriminator=` to a discriminator that suits the generator."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import logging

from ..backbones import is_masked_model
from ..loading import check_model_name, load_config, load_model
from ..saving import tokenizer_of
from .discriminator import MaskGANDiscriminator
from .generator import MaskGANGenerator

COPY = "copy"
DEFAULT_DISCRIMINATOR = "answerdotai/ModernBERT-base"

logger = logging.get_logger("transformers.maskgan")


def default_discriminator(backbone: object, model: PreTrainedModel | None) -> str:
    """For the `backbone` that a user gave, which loaded as `model`. Only a name on the Hub leads to another download.

    A masked model would gain nothing from its own likelihood, and mT5 is chosen for languages that ModernBERT lacks.
    """
    if model is None or not isinstance(backbone, str) or Path(backbone).exists():
        return COPY
    if is_masked_model(model.config) or model.config.model_type == "mt5":
        return COPY
    try:
        check_model_name(DEFAULT_DISCRIMINATOR)
    except FileNotFoundError:
        logger.warning(f"{DEFAULT_DISCRIMINATOR} cannot be downloaded, so the discriminator is a copy of {backbone}.")
        return COPY
    return DEFAULT_DISCRIMINATOR


def as_discriminator(
    given: str | Path | nn.Module, tokenizer: PreTrainedTokenizerBase | None, settings: dict[str, Any]
) -> MaskGANDiscriminator:
    """`tokenizer` is the generator's. It and the `settings` are only for a model of the generator's family."""
    if isinstance(given, MaskGANDiscriminator):
        return given
    if isinstance(given, str | Path):
        config = load_config(given)
        if config.model_type.startswith("maskgan"):
            return MaskGANDiscriminator.from_pretrained(given)
        if is_masked_model(config):
            return MaskGANDiscriminator.from_masked_model(given)
        model = load_model(given, config=config, dtype=torch.float32)
        own_tokenizer = tokenizer_of(model)
        if tokenizer is None or own_tokenizer is None or own_tokenizer.get_vocab() != tokenizer.get_vocab():
            raise ValueError(
                f"The discriminator {given} has another tokenizer than the generator. Only a masked language model "
                "may, such as answerdotai/ModernBERT-base."
            )
        return MaskGANDiscriminator.from_backbone(model, tokenizer, **settings)
    if isinstance(given, PreTrainedModel) and is_masked_model(given.config):
        return MaskGANDiscriminator.from_masked_model(given)
    if isinstance(given, PreTrainedModel):
        return MaskGANDiscriminator.from_backbone(given, tokenizer, **settings)
    if isinstance(given, nn.Module):
        return MaskGANDiscriminator.from_module(given)
    raise TypeError(f"discriminator is {given!r:.60}; it must be a model's name or folder, a model or an nn.Module.")


def check_match(generator: MaskGANGenerator, discriminator: MaskGANDiscriminator) -> None:
    if discriminator.config.reads_text:
        return
    for name in ("family", "blank_ids", "hint_ids", "label_ids", "tokenizer_digest"):
        if getattr(discriminator.config, name) != getattr(generator.config, name):
            raise ValueError(
                "The discriminator's backbone must have the generator's family and vocabulary size, its tokenizer and "
                "its labels, or else be a masked language model."
            )
