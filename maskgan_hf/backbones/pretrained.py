"""What the families that wrap a Transformers model share: added tokens, LoRA and passes over rows of like length."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from ..configuration import BackboneConfig
from ..wanted import reads_are_free
from .base import Backbone, State, extend, lengths_through
from .sparse import look_up_sparsely
from .wrapping import always_build_masks, use_faster_layers

# Rows get a pass of their own if that spares this much padding. Dropout draws by pass, so seeded losses depend on it.
_TOKENS_A_PASS_COSTS = 96


class PretrainedBackbone(Backbone):
    """Sentinels and hints that the model lacks live in `added`, with ids past its own.

    So the tokenizer stays as it is, no text can encode to them, and they train even when LoRA freezes the rest.
    """

    auto_class: ClassVar[Any]
    can_checkpoint = True

    def __init__(self, config: BackboneConfig, with_head: bool, model: PreTrainedModel | None = None) -> None:
        """`model` becomes the backbone's own, to change as it likes. Without one, the weights are fresh."""
        super().__init__(config)
        if model is None:
            settings = {**(config.base_config or {}), "dtype": torch.get_default_dtype()}
            base_config = AutoConfig.for_model(**settings)
            model = self.auto_class.from_config(base_config) if with_head else self.body(base_config)
        use_faster_layers(model)
        always_build_masks(model)
        self.model = model
        self.description = config.base_model or model.config.model_type
        table = model.get_input_embeddings().weight
        self.own_size, self.token_size = table.shape
        added = config.vocab_size - self.own_size
        self.added = nn.Embedding(added, self.token_size, dtype=table.dtype, device=table.device)
        # Transformers looks for these only on a model's direct children.
        self.all_tied_weights_keys = {f"model.{k}": f"model.{v}" for k, v in model.all_tied_weights_keys.items()}
        self._keep_in_fp32_modules = model._keep_in_fp32_modules

    @classmethod
    def body(cls, config: PreTrainedConfig) -> PreTrainedModel:
        """The model without its head, with fresh weights."""
        return AutoModel.from_config(config)

    @property
    def checkpointing(self) -> bool:
        if not self.training:
            return False
        layers = (module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer))
        return getattr(next(layers, None), "gradient_checkpointing", False)

    def embed(self, tokens: Tensor, has_context: bool) -> Tensor:
        """[...] tokens, the model's own or added -> [..., H]. `has_context` says that the context is among them."""
        table = self.model.get_input_embeddings()
        ids = tokens.clamp(max=self.own_size - 1)
        # The optimizer needs a dense gradient. A tied output layer gives one, and otherwise the context does.
        must_be_dense = has_context and not self._has_tied_output_layer()
        own = table(ids) if must_be_dense else look_up_sparsely(table, ids)
        added = self.added((tokens - self.own_size).clamp(min=0)) * getattr(table, "embed_scale", 1.0)
        return own.where(tokens[..., None] < self.own_size, added)

    def token_vectors(self, tokens: Tensor) -> Tensor:
        return self.embed(tokens, has_context=True)

    def _has_tied_output_layer(self) -> bool:
        head = self.model.get_output_embeddings()
        return head is not None and head.weight is self.model.get_input_embeddings().weight

    def with_added_logits(self, own_logits: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([own_logits, F.linear(hidden, self.added.weight)], -1)

    def forward(self, state: State, targets: Tensor, wanted: Tensor) -> Tensor:
        if self.sharded or self.config.is_masked or not reads_are_free(wanted):
            return super().forward(state, targets, wanted)
        # A batch mixes short fills with a few long ones, and a CPU pays in full for the padding.
        groups = group_by_length(lengths_through(wanted))
        if len(groups) == 1:
            return super().forward(state, targets, wanted)
        parts = []
        for rows, length in groups:
            part = super().forward(state.select(rows), targets[rows, : length - 1], wanted[rows, :length])
            parts.append(F.pad(part, (0, 0, 0, wanted.shape[1] - length)))
        order = torch.cat([group.rows for group in groups])
        return torch.cat(parts).index_select(0, order.argsort())

    @torch.no_grad()
    def start_added_tokens(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """A sentinel starts between an ellipsis and a letter of its own, and a hint as its number."""
        table = self.model.get_input_embeddings().weight
        self.added.weight[:] = table.mean(0)
        starts = {token: self._meaning(tokenizer, str(words)) for words, token in enumerate(self.config.hint_ids, 1)}
        for index, token in enumerate(self.config.blank_ids):
            if token < self.own_size:  # T5 brings its own
                continue
            letter = ascii_uppercase[index % len(ascii_uppercase)]
            starts[token] = (self._meaning(tokenizer, "...") + self._meaning(tokenizer, letter)) / 2
        if self.config.join_id is not None:  # its logit is a correction, so it starts at nothing
            starts[self.config.join_id] = torch.zeros_like(table[0])
        for token, start in starts.items():
            self.added.weight[token - self.own_size] = start

    def add_tokens(self, names: Sequence[str], tokenizer: PreTrainedTokenizerBase) -> None:
        extend(self.added, torch.stack([self._meaning(tokenizer, name) for name in names]))

    def _meaning(self, tokenizer: PreTrainedTokenizerBase, text: str) -> Tensor:
        """[H], the mean embedding of a text's tokens."""
        tokens = tokenizer.encode(f" {text}", add_special_tokens=False)
        return self.model.get_input_embeddings().weight[tokens or [0]].mean(0)

    def finish_init(self) -> None:
        if not self.config.lora_rank:
            return
        try:
            from peft import LoraConfig, inject_adapter_in_model
        except ImportError as error:
            raise ImportError("LoRA needs peft. Install it with `pip install peft`.") from error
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


class Group(NamedTuple):
    rows: Tensor
    length: int  # of the longest


def group_by_length(lengths: Tensor) -> list[Group]:
    lengths, rows = lengths.clamp(min=1).sort(stable=True)
    return _split(rows, lengths)


def _split(rows: Tensor, lengths: Tensor) -> list[Group]:
    """Cut rows of rising length where that spares most padding, for as long as it spares more than a pass costs."""
    longest = int(lengths[-1])
    spared = (longest - lengths) * torch.arange(1, len(rows) + 1)  # by a cut after each row
    if spared.max() <= _TOKENS_A_PASS_COSTS:
        return [Group(rows, longest)]
    cut = int(spared.argmax()) + 1
    return _split(rows[:cut], lengths[:cut]) + _split(rows[cut:], lengths[cut:])
