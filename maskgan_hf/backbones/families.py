"""Choosing a family for a model, and describing it in a config."""

import json
from copy import deepcopy
from itertools import count, islice
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from ..configuration import BackboneConfig
from ..data.vocabulary import reads_layout, special_ids, surrounding_ids, unknown_id
from . import t5
from .agreement import disagreement
from .base import Backbone
from .causal import CausalBackbone
from .encoder_decoder import MODEL_TYPES, EncoderDecoderBackbone
from .lstm import LSTMBackbone
from .masked import MaskedBackbone
from .pretrained import PretrainedBackbone
from .wrapping import check_one_device, structural_copy

_PRETRAINED: dict[str, type[PretrainedBackbone]] = {
    "encoder_decoder": EncoderDecoderBackbone,
    "causal": CausalBackbone,
    "masked": MaskedBackbone,
}
_LSTM_SETTINGS = {"hidden_size", "num_layers", "dropout", "look_ahead", "window_length"}
_PRETRAINED_SETTINGS = {"dropout", "lora_rank", "window_length"}
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_SENTINELS, _HINTS = 24, 16
_SUGGESTION = (
    "Use a masked language model such as answerdotai/ModernBERT-base, a T5 or BART model such as google-t5/t5-small, "
    "a causal one such as distilbert/distilgpt2, or lstm."
)


def build_backbone(config: BackboneConfig, with_head: bool) -> Backbone:
    """A backbone with fresh weights."""
    if config.family == "lstm":
        return LSTMBackbone(config, with_head)
    if config.family not in _PRETRAINED:
        raise ValueError(f"Unknown backbone family {config.family!r}. This release has lstm and {list(_PRETRAINED)}.")
    return _wrapper(config)(config, with_head)


def pretrained_class(config: PreTrainedConfig) -> Any:
    """The Auto class that loads this model as a backbone. An unsuitable model is refused."""
    return _PRETRAINED[_family(config)].auto_class


def is_masked_model(config: PreTrainedConfig) -> bool:
    """An unsuitable model is refused."""
    return _family(config) == "masked"


def start_backbone(
    model: PreTrainedModel | None,
    tokenizer: PreTrainedTokenizerBase,
    config_class: type[BackboneConfig],
    with_head: bool,
    settings: dict[str, Any],
) -> Backbone:
    """A backbone from `model`, or a fresh LSTM for None.

    With a head it shares the memory of the model's weights, and without one it copies them.
    """
    known = _LSTM_SETTINGS if model is None else _PRETRAINED_SETTINGS
    if model is not None and _family(model.config) == "masked":
        known = known | {"scored_tokens"}
    if unknown := sorted(settings.keys() - known):
        kind = "The LSTM" if model is None else "This pretrained backbone"
        raise ValueError(f"{kind} has no setting {', '.join(unknown)}. Its settings are {', '.join(sorted(known))}.")
    if model is None:
        return LSTMBackbone(config_class(**LSTMBackbone.describe(tokenizer), **settings), with_head)

    check_one_device(model)
    description = _describe(model, tokenizer)
    longest = longest_window(model.config)
    config = config_class(**description | {"window_length": min(64, longest)} | settings)
    if config.window_length > longest:
        raise ValueError(
            f"window_length={config.window_length} is too long: context, sentinels and the longest fills must all "
            f"fit in the model's positions. Use at most {longest}."
        )
    if with_head:
        return _wrap_and_check(model, config)
    with torch.random.fork_rng(devices=[]):
        _wrap_and_check(model, config)  # only logits can be compared, so this is tried with its head on
    body = _wrapper(config).body(deepcopy(model.config)).to(model.device, model.dtype)
    body.load_state_dict(model.base_model.state_dict(), strict=False)  # a T5 is its own base, head and all
    return _wrapper(config)(config, with_head, body)


def longest_window(config: PreTrainedConfig) -> int:
    """In tokens. The rest of the model's positions are for fills that run long, and for targets."""
    positions = getattr(config, "max_position_embeddings", None) or 4096
    return positions // (4 if _family(config) == "masked" else 8)


def _wrap_and_check(model: PreTrainedModel, config: BackboneConfig) -> PretrainedBackbone:
    backbone = _wrapper(config)(config, True, structural_copy(model))
    reason = disagreement(backbone, model)
    if reason and config.is_masked:  # some read their padding, and some need the ids of their tokens
        config.plain_calls = True
        reason = disagreement(backbone, model)
    if reason:
        raise _refusal(model.config, reason)
    return backbone


def _wrapper(config: BackboneConfig) -> type[PretrainedBackbone]:
    is_t5 = (config.base_config or {}).get("model_type") in t5.MODEL_TYPES
    return t5.T5Backbone if is_t5 else _PRETRAINED[config.family]


def _family(config: PreTrainedConfig) -> str:
    kind = config.model_type
    if kind in MODEL_TYPES:
        return "encoder_decoder"
    if kind.startswith("maskgan"):
        raise ValueError(f"{config.name_or_path} is already a MaskGAN. Load it with from_pretrained, or with --model.")
    if config.is_encoder_decoder:
        reason = f"is an encoder-decoder outside the supported types {MODEL_TYPES}"
    elif kind in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        if not getattr(config, "is_decoder", False):
            return "masked"
        reason = "is a masked language model that was set up as a decoder"
    elif kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        reason = "does not generate text"
    elif other_layers := sorted(set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS):
        reason = f"has {', '.join(other_layers)} layers, which keep another state than a key-value cache"
    else:
        return "causal"
    raise _refusal(config, reason)


def _refusal(config: PreTrainedConfig, reason: str) -> ValueError:
    kind = config.model_type
    return ValueError(f"{config.name_or_path or kind} cannot be a backbone: {kind} {reason}. {_SUGGESTION}")


def _describe(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    """The config's fields for this model."""
    family = _family(model.config)
    own_size, width = model.get_input_embeddings().weight.shape
    known = tokenizer.get_vocab()
    used = max(known.values()) + 1
    if used > own_size:
        raise ValueError(
            f"The tokenizer has {used} tokens and the model only {own_size}. Use the model's own tokenizer."
        )
    if family == "masked":
        own = _describe_masks(model, tokenizer, own_size)
    else:
        own = _describe_spans(model, tokenizer, known, own_size) | {"hidden_size": width}
    special = special_ids(tokenizer) - {unknown_id(tokenizer)}
    return own | {
        "family": family,
        "base_model": _public_name(model.config.name_or_path),
        "base_config": json.loads(model.config.to_json_string(use_diff=False)) | {"_name_or_path": ""},
        "dropout": None,
        "reserved_ids": sorted({*special, *own["blank_ids"], *range(used, own["vocab_size"])}),
        "reads_layout": reads_layout(tokenizer),
    }


def _describe_masks(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, own_size: int) -> dict[str, Any]:
    """One token is added: the mark of a fill."""
    if tokenizer.mask_token_id is None:
        raise _refusal(model.config, "is a masked language model, but its tokenizer has no mask token")
    prefix, suffix = surrounding_ids(tokenizer)
    return {
        "vocab_size": own_size + 1,
        "hidden_size": model.config.hidden_size,  # ALBERT's embeddings are narrower
        "blank_ids": [tokenizer.mask_token_id],
        "start_id": tokenizer.mask_token_id,
        "prefix_ids": prefix,
        "suffix_ids": suffix,
    }


def _describe_spans(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, known: dict[str, int], own_size: int
) -> dict[str, Any]:
    """Added tokens follow the model's own: hints, sentinels, join, start."""
    has_encoder = model.config.is_encoder_decoder
    new_ids = count(own_size)
    hints = list(islice(new_ids, _HINTS))
    own_sentinels = _own_sentinels(known) if has_encoder else []
    if own_sentinels:
        sentinels, join = own_sentinels, None
    else:
        sentinels, join = list(islice(new_ids, _SENTINELS)), next(new_ids)
    start = model.config.decoder_start_token_id if has_encoder else next(new_ids)
    starts_with_bos = tokenizer.bos_token_id is not None and not own_sentinels
    return {
        "vocab_size": next(new_ids),
        "blank_ids": sentinels,
        "hint_ids": hints,
        "join_id": join,
        "start_id": start,
        "prefix_ids": [tokenizer.bos_token_id] if starts_with_bos else [],
        "suffix_ids": [tokenizer.eos_token_id] if has_encoder else [],
    }


def _own_sentinels(known: dict[str, int]) -> list[int]:
    """T5's, which mT5 spells with a space in front."""
    found = [known.get(f"<extra_id_{index}>", known.get(f"▁<extra_id_{index}>")) for index in range(100)]
    return [token for token in found if token is not None]


def _public_name(name: str) -> str | None:
    """A local path means nothing to whoever loads the checkpoint, and may say more than its owner wants."""
    if not name:
        return None
    return Path(name).resolve().name if Path(name).exists() else name
