"""Masked language models, which fill their masks from left to right, one pass for each token."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForMaskedLM, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..configuration import BackboneConfig
from ..data.layouts import Masks, length_mask
from .own_head import through_own_head
from .pretrained import Group, PretrainedBackbone, group_by_length

_NEVER = -1e4  # the logit of an added token; it fits in fp16
_CPU_TOKENS_AT_ONCE = 2**9  # more would fall out of the processor's cache
_DEVICE_TOKENS_AT_ONCE = 2**15


@dataclass(frozen=True)
class MaskedState:
    """There is no cache, as each token that is written changes the hidden state of every other."""

    text: Tensor  # [B, S], the context with the tokens so far in place of its first masks
    unpadded: Tensor  # [B, S]
    marked: Tensor | None = None  # [B, S], the fills, for a discriminator

    def select(self, rows: Tensor, length: int | None = None) -> Self:
        marked = None if self.marked is None else self.marked[rows, :length]
        return type(self)(self.text[rows, :length], self.unpadded[rows, :length], marked)


class MaskedBackbone(PretrainedBackbone):
    """Its first added token marks the fills for a discriminator.

    With `config.plain_calls` the model gets token ids and no padding, so it can be shown no added token.
    """

    auto_class = AutoModelForMaskedLM
    needs_training = False

    def __init__(self, config: BackboneConfig, with_head: bool, model: PreTrainedModel | None = None) -> None:
        super().__init__(config, with_head, model)
        self.layout = Masks(config)
        self.mask_id = config.blank_ids[0]

    @classmethod
    def body(cls, config: PreTrainedConfig) -> PreTrainedModel:
        """`AutoModel` would add a pooler, which nothing here trains."""
        return cls.auto_class.from_config(config).base_model

    def encode(self, context: Tensor, lengths: Tensor) -> MaskedState:
        return MaskedState(context, length_mask(lengths, context))

    def decode(self, state: MaskedState, inputs: Tensor, wanted: Tensor) -> Tensor:
        """Each wanted position takes a row of its own, so finding them is worth a wait for the device."""
        rows, steps = wanted.nonzero().unbind(1)
        is_later = torch.arange(inputs.shape[1], device=inputs.device) > steps[:, None]
        versions = self._written(state.select(rows), inputs[rows].masked_fill(is_later, self.mask_id))
        hidden = self._at_next_mask(versions)
        return hidden.new_zeros(*wanted.shape, hidden.shape[1]).index_put((rows, steps), hidden)

    def step(self, state: MaskedState, tokens: Tensor, rows: Tensor | None = None) -> tuple[Tensor, MaskedState]:
        state = self._written(state, tokens)
        return self._at_next_mask(state if rows is None else state.select(rows)), state

    def read_both_ways(self, state: MaskedState, targets: Tensor) -> Tensor:
        filled = replace(self._written(state, targets), marked=self._masks(state))
        own_mask = ((targets != self.mask_id).cumsum(1) - 1).clamp(0, state.text.shape[1] - 1)
        return self.at_positions(filled, self._masks_first(state).gather(1, own_mask))

    def at_every_mask(self, state: MaskedState) -> Tensor:
        positions = self._masks_first(state)[:, : int(self._masks(state).sum(1).max())]
        return self.at_positions(state, positions)[self._masks(state).gather(1, positions)]

    def at_positions(self, state: MaskedState, positions: Tensor) -> Tensor:
        in_one = torch.compiler.is_compiling() or (self.sharded and torch.is_grad_enabled())
        if in_one and not self.config.plain_calls:
            hidden = self._run(state)
            return hidden.gather(1, positions[..., None].expand(-1, -1, hidden.shape[2]))
        parts, found = self._parts(state), []
        for rows, length in parts:
            hidden = self._run(state.select(rows, length))
            found.append(hidden.take_along_dim(positions[rows, :, None].clamp(max=length - 1), dim=1))
        return torch.cat(found)[torch.cat([part.rows for part in parts]).argsort()]

    def logits(self, hidden: Tensor) -> Tensor:
        own = through_own_head(self.model, hidden, self.model.get_output_embeddings())
        return F.pad(own, (0, self.config.vocab_size - own.shape[1]), value=_NEVER)

    @torch.no_grad()
    def start_added_tokens(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.added.weight.zero_()

    def add_tokens(self, names: Sequence[str], tokenizer: PreTrainedTokenizerBase) -> None:
        if self.config.plain_calls:
            raise ValueError(f"{self.description} takes only its own tokens, so it cannot learn labels.")
        super().add_tokens(names, tokenizer)

    def _masks(self, state: MaskedState) -> Tensor:
        return (state.text == self.mask_id) & state.unpadded

    def _written(self, state: MaskedState, tokens: Tensor) -> MaskedState:
        """With [B, K] tokens in each row's first masks. Among them, the mask token itself stands for none."""
        real_first = tokens.gather(1, (tokens == self.mask_id).int().argsort(dim=1, stable=True))
        real_first = F.pad(real_first, (0, 1), value=self.mask_id)
        is_mask = self._masks(state)
        rank = (is_mask.cumsum(1) - 1).clamp(0, tokens.shape[1])
        return replace(state, text=real_first.gather(1, rank).where(is_mask, state.text))

    def _at_next_mask(self, state: MaskedState) -> Tensor:
        """[B, H]. A row with no mask left gives its first position."""
        if state.text.shape[0] == 0:
            return self.added.weight.new_zeros(0, self.config.hidden_size)
        return self.at_positions(state, self._masks(state).int().argmax(1, keepdim=True))[:, 0]

    def _masks_first(self, state: MaskedState) -> Tensor:
        """[B, S], the positions of each row's masks, and then its others."""
        return (~self._masks(state)).int().argsort(dim=1, stable=True)

    def _parts(self, state: MaskedState) -> list[Group]:
        """Rows that are run together. A CPU pays in full for padding, and memory limits what any device takes."""
        size, width = state.text.shape
        groups = [Group(torch.arange(size, device=state.text.device), width)]
        if self.config.plain_calls:
            if self.sharded:
                raise ValueError(f"{self.description} cannot be padded, and FSDP needs that. Train it without FSDP.")
            lengths = state.unpadded.sum(1)
            groups = [Group((lengths == length).nonzero()[:, 0], length) for length in sorted(set(lengths.tolist()))]
        elif state.text.is_cpu:
            groups = group_by_length(state.unpadded.sum(1))
        tokens = _CPU_TOKENS_AT_ONCE if state.text.is_cpu else _DEVICE_TOKENS_AT_ONCE
        return [Group(part, length) for rows, length in groups for part in rows.split(max(tokens // length, 1))]

    def _run(self, state: MaskedState) -> Tensor:
        """[B, S, H]."""
        if self.config.plain_calls:
            return self.model.base_model(input_ids=state.text, attention_mask=state.unpadded.long())[0]
        embedded = self.embed(state.text, has_context=True)
        if state.marked is not None:
            embedded = embedded + state.marked[..., None] * self.added.weight[0]
        return self.model.base_model(inputs_embeds=embedded, attention_mask=state.unpadded.long())[0]
