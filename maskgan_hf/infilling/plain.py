"""Filling with checkpoints that `maskgan_hf` has not trained."""

from pathlib import Path

from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..backbones import longest_window, store_for_filling, structural_copy
from ..modeling import MaskGANModel
from ..networks import MaskGANGenerator
from ..networks.pairing import DEFAULT_DISCRIMINATOR
from ..saving import MaskGANPreTrainedModel, take_module

DEFAULT_MODEL = "answerdotai/ModernBERT-large"
# Tokens in a window, for a checkpoint that has not been tuned to another length. A masked model reads its window
# again for each token that it writes. docs/results.md has what longer ones gain.
_T5_WINDOW, _SMALL_T5_WINDOW, _MASKED_WINDOW = 256, 128, 128
_SMALL_T5 = 512  # its width; it is chosen for speed, which a longer window halves


def as_filling_model(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> MaskGANModel | MaskGANGenerator:
    """A MaskGAN or its generator as it is, and a plain checkpoint inside a generator that shares its weights."""
    if isinstance(model, MaskGANModel | MaskGANGenerator):
        return model
    if isinstance(model, MaskGANPreTrainedModel):
        raise ValueError(f"A {type(model).__name__} cannot fill blanks. Load the generator or the whole model.")
    generator = MaskGANGenerator.from_backbone(model, tokenizer)
    if generator.backbone.needs_training:
        raise ValueError(
            f"{model.name_or_path or 'This model'} has not learned to fill blanks. Teach it with `maskgan train "
            f"--backbone {model.name_or_path or 'NAME'}`. Masked language models such as {DEFAULT_MODEL}, and "
            "T5 models such as google-t5/t5-small, fill at once with no training."
        )
    config = generator.config
    if config.is_masked:
        # ModernBERT guesses far worse when its local attention does not reach from a mask to the end of the text.
        local = getattr(model.config, "sliding_window", None) or _MASKED_WINDOW
        config.window_length = min(_MASKED_WINDOW, local, longest_window(model.config))
    else:
        config.window_length = _T5_WINDOW if config.hidden_size > _SMALL_T5 else _SMALL_T5_WINDOW
        config.end_id = tokenizer.eos_token_id  # in pretraining, this and no sentinel closed a text's last blank
    store_for_filling(generator)
    return generator


def with_discriminator(
    model: MaskGANModel | MaskGANGenerator, discriminator: str | Path | nn.Module, tokenizer: PreTrainedTokenizerBase
) -> MaskGANModel:
    """A new model around the same generator. The one that is passed in keeps the discriminator that it has."""
    twin = structural_copy(model)
    twin.tokenizer = tokenizer
    generator = twin.generator if isinstance(twin, MaskGANModel) else twin
    generator.config.fill_defaults.pop("discriminator_weight", None)  # which was meant for another
    is_module = isinstance(discriminator, nn.Module) and not isinstance(discriminator, PreTrainedModel)
    if is_module and isinstance(twin, MaskGANModel) and twin.discriminator.module_weights is not None:
        take_module(twin.discriminator, discriminator, model.name_or_path)  # as `from_pretrained` would have
        return twin
    if isinstance(twin, MaskGANModel):
        paired = twin.with_discriminator(discriminator)
    else:
        paired = MaskGANModel.from_generator(twin, discriminator)
    if not paired.discriminator.can_judge:
        raise ValueError(
            f"The discriminator {discriminator!r:.60} has not been trained to judge. Name a masked language model, "
            f"such as {DEFAULT_DISCRIMINATOR}, which needs no training."
        )
    if paired.discriminator.config.kind == "own":  # nothing has fitted it a weight, and it was given to be used
        paired.discriminator.config.weight = paired.discriminator.config.weight or 1.0
    paired.tokenizer = tokenizer
    return paired
