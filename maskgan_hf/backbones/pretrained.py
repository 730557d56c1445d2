"""What the families that wrap a Transformers model share: added tokens, LoRA and the key-value cache."""

from collections.abc import Sequence
from functools import cache, partial
from inspect import signature
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel, DynamicCache, PreTrainedModel, PreTrainedTokenizerBase
from transformers.modeling_layers import GradientCheckpointingLayer

from ..configuration import BackboneConfig
from .base import Backbone, extend, lengths_through
from .kernels import look_up_sparsely, use_fast_layers

KeyValues = tuple[tuple[Tensor, Tensor], ...]  # one pair a layer, [B, heads, length, head size] each

_TOKENS_A_PASS_COSTS = 96


class PretrainedBackbone(Backbone):
    """Sentinels and hints that the model lacks live in `added`, with ids past its own.

    So the tokenizer stays as it is, no text can encode to them, and they train even when LoRA freezes the rest.
    """

    auto_class: ClassVar[Any]
    can_checkpoint = True
    training_defaults = {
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

    def __init__(self, config: BackboneConfig, with_head: bool, model: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        if model is None:
            settings = {**(config.base_config or {}), "dtype": torch.get_default_dtype()}
            model = (self.auto_class if with_head else AutoModel).from_config(AutoConfig.for_model(**settings))
        use_fast_layers(model)
        self.model = model
        self.description = config.base_model or model.config.model_type
        table = model.get_input_embeddings().weight
        self.own_size, width = table.shape
        self.added = nn.Embedding(config.vocab_size - self.own_size, width, dtype=table.dtype, device=table.device)
        # Transformers looks for these only on a model's direct children.
        self.all_tied_weights_keys = {f"model.{k}": f"model.{v}" for k, v in model.all_tied_weights_keys.items()}
        self._keep_in_fp32_modules = model._keep_in_fp32_modules

    @property
    def checkpointing(self) -> bool:
        layers = (module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer))
        return self.training and getattr(next(layers, None), "gradient_checkpointing", False)

    def embed(self, tokens: Tensor, has_context: bool) -> Tensor:
        table, head = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        # The optimizer needs a dense gradient. A tied output layer gives one, and otherwise the context does.
        dense = has_context and (head is None or head.weight is not table.weight)
        ids = tokens.clamp(max=self.own_size - 1)
        own = table(ids) if dense else look_up_sparsely(table, ids)
        added = self.added((tokens - self.own_size).clamp(min=0)) * getattr(table, "embed_scale", 1.0)
        return own.where(tokens[..., None] < self.own_size, added)

    def forward(self, state: Any, targets: Tensor, wanted: Tensor) -> Tensor:
        # A batch mixes short fills with a few long ones, and a CPU pays in full for the padding.
        groups = _group_by_length(lengths_through(wanted)) if targets.is_cpu and not self.sharded else []
        if len(groups) < 2:
            return super().forward(state, targets, wanted)
        parts = []
        for rows, length in groups:
            part = super().forward(state.select(rows), targets[rows, : length - 1], wanted[rows, :length])
            parts.append(F.pad(part, (0, 0, 0, wanted.shape[1] - length)))
        return torch.cat(parts).index_select(0, torch.cat([rows for rows, _ in groups]).argsort())

    def logits(self, hidden: Tensor) -> Tensor:
        return torch.cat([self._own_logits(hidden), F.linear(hidden, self.added.weight)], -1)

    def _own_logits(self, hidden: Tensor) -> Tensor:
        return self.model.get_output_embeddings()(hidden)

    @torch.no_grad()
    def start_added_tokens(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """A sentinel starts between an ellipsis and a letter of its own, and a hint as its number."""
        table, meaning = self.model.get_input_embeddings().weight, partial(self._meaning, tokenizer)
        self.added.weight[:] = table.mean(0)
        starts = {token: meaning(str(words)) for words, token in enumerate(self.config.hint_ids, 1)}
        for index, token in enumerate(self.config.blank_ids):
            starts[token] = (meaning("...") + meaning(chr(ord("A") + index % 26))) / 2
        if self.config.join_id is not None:  # its logit is a correction, so it starts at nothing
            starts[self.config.join_id] = torch.zeros_like(table[0])
        for token, start in starts.items():
            if token >= self.own_size:
                self.added.weight[token - self.own_size] = start

    def add_tokens(self, names: Sequence[str], tokenizer: PreTrainedTokenizerBase) -> None:
        extend(self.added, torch.stack([self._meaning(tokenizer, name) for name in names]))

    def _meaning(self, tokenizer: PreTrainedTokenizerBase, text: str) -> Tensor:
        tokens = tokenizer.encode(f" {text}", add_special_tokens=False)
        return self.model.get_input_embeddings().weight[tokens or [0]].mean(0)

    def finish_init(self) -> None:
        if not self.config.lora_rank:
            return
        try:
            from peft import LoraConfig, inject_adapter_in_model
        except ImportError as error:
            raise ImportError("LoRA needs peft. Install it with `pip install peft`.") from error
        from transformers.pytorch_utils import Conv1D

        head = self.model.get_output_embeddings()
        layers = {
            name: layer
            for name, layer in self.model.named_modules()
            if isinstance(layer, nn.Linear | Conv1D) and layer is not head
        }
        transposed = any(isinstance(layer, Conv1D) for layer in layers.values())
        rank = self.config.lora_rank
        settings = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=list(layers), fan_in_fan_out=transposed)
        inject_adapter_in_model(settings, self.model)
        for name, module in self.model.named_modules():
            if "lora_" in name:  # or a model that holds this one would overwrite the zeros that LoRA starts from
                setattr(module, "_is_hf_initialized", True)  # noqa: B010

    def freeze(self) -> None:
        if self.config.lora_rank:
            for name, parameter in self.model.named_parameters():
                parameter.requires_grad_("lora_" in name)

    def start_from(self, other: Backbone) -> None:
        if isinstance(other, PretrainedBackbone) and self.shares_weights_with(other):
            self.model.base_model.load_state_dict(other.model.base_model.state_dict(), strict=False)
            self.added.load_state_dict(other.added.state_dict())


def _group_by_length(lengths: Tensor) -> list[tuple[Tensor, int]]:
    """Groups of rows with their longest length, split wherever that saves more padding than a pass costs."""
    ordered, rows = lengths.clamp(min=1).sort(stable=True)

    def split(start: int, end: int) -> list[tuple[Tensor, int]]:
        saved, index = ((ordered[end - 1] - ordered[start:end]) * torch.arange(1, end - start + 1)).max(0)
        if saved <= _TOKENS_A_PASS_COSTS:
            return [(rows[start:end], int(ordered[end - 1]))]
        middle = start + int(index) + 1
        return split(start, middle) + split(middle, end)

    return split(0, len(rows))


def as_cache(layers: KeyValues) -> DynamicCache:
    """A cache over these tensors, with no copy. Updating it concatenates, so they stay as they are."""
    held = DynamicCache()
    for index, (keys, values) in enumerate(layers):
        held.update(keys[:, :, :0], values[:, :, :0], index)
        held.layers[index].keys, held.layers[index].values = keys, values
    return held


def from_cache(held: DynamicCache) -> KeyValues:
    return tuple((layer.keys, layer.values) for layer in held.layers)


def select_rows(layers: KeyValues, rows: Tensor) -> KeyValues:
    return tuple((keys.index_select(0, rows), values.index_select(0, rows)) for keys, values in layers)


def cache_argument(module: nn.Module) -> str:
    """Transformers renamed `past_key_values` to `cache`, and older releases ignore the new name in silence."""
    return "cache" if "cache" in _parameters_of(type(module).forward) else "past_key_values"


@cache
def _parameters_of(function: Any) -> set[str]:
    return set(signature(function).parameters)
