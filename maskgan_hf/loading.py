"""The one way from a name to a model: a saved MaskGAN, one of its networks, or a plain checkpoint."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import CONFIG_NAME, cached_file

from .backbones import pretrained_class, store_for_filling
from .saving import hub_location, load_tokenizer, tokenizer_of


def check_model_name(name: str | Path, **location: Any) -> None:
    """Name a mistyped folder as one, where Transformers would complain of a Hub id."""
    name, path = str(name), Path(name)
    if path.is_dir():
        folder = path / location.get("subfolder", "")
        if not (folder / CONFIG_NAME).is_file():
            raise FileNotFoundError(f"{folder} holds no model: it has no {CONFIG_NAME}.")
        return
    if path.exists() or name.startswith((".", "/", "~")) or len(path.parts) > 2:
        raise FileNotFoundError(f"{name} is not a folder. Name a saved model's folder, or a model on the Hub.")
    try:
        cached_file(name, CONFIG_NAME, **location)
    except OSError as error:
        reason = str(error).splitlines()[0]
        raise FileNotFoundError(f"{name} is not a folder here, and the Hub did not give it: {reason}") from error


def load_model(name: str | Path, *, config: PreTrainedConfig | None = None, **kwargs: Any) -> PreTrainedModel:
    """A saved MaskGAN or network, or a plain checkpoint that could be a backbone. Takes `from_pretrained`'s arguments.

    `tokenizer_of` gives its tokenizer, which is from the same revision and subfolder.
    """
    location = hub_location(kwargs)
    if config is None:
        config = load_config(name, **location)
    if config.model_type.startswith("maskgan"):
        return AutoModel.from_pretrained(str(name), **kwargs)
    model = pretrained_class(config).from_pretrained(str(name), **kwargs)
    model.tokenizer = load_tokenizer(name, config, **location)
    return model


def load_for_filling(name: str | Path, **kwargs: Any) -> PreTrainedModel:
    """As `load_model`, with the weights laid out for speed in a model that will not be trained."""
    model = load_model(name, **kwargs)
    store_for_filling(model)
    return model


def load_backbone(
    backbone: str | Path | PreTrainedModel | None, tokenizer: PreTrainedTokenizerBase | None = None
) -> tuple[PreTrainedModel | None, PreTrainedTokenizerBase]:
    """The plain model that a network starts from, which is None for "lstm", and the tokenizer to go with it."""
    if backbone is None or backbone == "lstm":
        if tokenizer is None:
            raise ValueError(
                "The LSTM needs a tokenizer. Pass tokenizer=maskgan_hf.train_tokenizer(texts), or any other."
            )
        return None, tokenizer
    model = backbone
    if isinstance(backbone, str | Path):
        config = load_config(backbone)
        pretrained_class(config)  # refuses a saved MaskGAN, which `load_model` would accept
        model = load_model(backbone, config=config, dtype=torch.float32)
    if tokenizer is None:
        tokenizer = tokenizer_of(model)
    if tokenizer is None:
        name = getattr(model, "name_or_path", "") or "The backbone"
        raise ValueError(f"{name} has no tokenizer. Save one beside it, or pass tokenizer=.")
    return model, tokenizer


class ModelLoader:
    """`load_for_filling` in the form that Transformers' pipeline registry calls."""

    from_pretrained = staticmethod(load_for_filling)


def load_config(name: str | Path, **location: Any) -> PreTrainedConfig:
    check_model_name(name, **location)
    return AutoConfig.from_pretrained(str(name), **location)
