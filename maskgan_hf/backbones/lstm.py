"""The paper's LSTM encoder-decoder with attention, and a right-to-left look-ahead."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedTokenizerBase

from ..configuration import BackboneConfig
from ..data.layouts import InPlace, length_mask
from ..data.vocabulary import special_ids, unknown_id
from ..wanted import Wanted, reads_are_free
from .base import Backbone, extend, lengths_through
from .packing import Packing
from .products import linear
from .recurrence import Cells, Stack
from .sparse import look_up_sparsely


class ResidualOutput(nn.Linear):
    """Starts at zero, so that a new branch leaves the language model beneath it intact."""

    init_std = 0.0


@dataclass(frozen=True)
class LSTMState:
    cells: Cells
    source: Tensor  # [B], each row's index into the three tensors below, which selecting rows never copies
    memory: Tensor  # [C, S, H]
    mask: Tensor  # [C, S]
    ahead: Tensor | None  # [C, S + 1, H]; index t has read the context from its end back to t
    position: Tensor  # a scalar, the number of tokens decoded. As an int it would be compiled in

    def select(self, rows: Tensor) -> Self:
        cells = [(h.index_select(0, rows), c.index_select(0, rows)) for h, c in self.cells]
        return replace(self, cells=cells, source=self.source[rows])


class LSTMBackbone(Backbone):
    learns_language_first = True

    def __init__(self, config: BackboneConfig, with_head: bool) -> None:
        super().__init__(config)
        self.token_size = width = config.hidden_size
        self.layout = InPlace(config)
        self.description = f"LSTM {config.num_layers} x {width}"
        self.embedding = nn.Embedding(config.vocab_size, width)
        self.encoder = Stack(width, config.num_layers, config.dropout or 0.0)
        self.decoder = Stack(width, config.num_layers, config.dropout or 0.0)
        self.query = nn.Linear(width, width, bias=False)
        self.attended = ResidualOutput(2 * width, width)
        if config.look_ahead:
            self.backward = Stack(width, 1, config.dropout or 0.0)
            self.join = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), ResidualOutput(width, width))
        if with_head:
            self.output_bias = nn.Parameter(torch.zeros(config.vocab_size))

    @staticmethod
    def describe(tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
        """Config fields for this tokenizer. The start and mask symbols get ids past its last, so any will do."""
        size = max(tokenizer.get_vocab().values()) + 1
        # Real fills can hold these two, and banning them would give the discriminator a free win.
        reserved = special_ids(tokenizer) - {unknown_id(tokenizer), tokenizer.eos_token_id}
        vocab_size = 8 * math.ceil((size + 2) / 8)  # a multiple of 8 suits a GPU's matrix units
        reserved_ids = [*sorted(reserved), *range(size, vocab_size)]
        return {"vocab_size": vocab_size, "reserved_ids": reserved_ids, "start_id": size, "blank_ids": [size + 1]}

    def encode(self, context: Tensor, lengths: Tensor) -> LSTMState:
        embedded = self.embedding(context)
        memory, cells = self.encoder(embedded, Packing(lengths, context))
        ahead = None
        if self.config.look_ahead:
            ahead, _ = self.backward(embedded, Packing(lengths, context, reverse=True))
            ahead = F.pad(ahead, (0, 0, 0, 1))
        source = torch.arange(len(context), device=context.device)
        return LSTMState(cells, source, memory, length_mask(lengths, context), ahead, position=source.new_zeros(()))

    def decode(self, state: LSTMState | None, inputs: Tensor, wanted: Tensor) -> Tensor:
        embedded = look_up_sparsely(self.embedding, inputs)  # the output layer or the context makes the sum dense
        size, steps = inputs.shape
        lengths = lengths_through(wanted) if reads_are_free(wanted) else torch.full((size,), steps)
        hidden, _ = self.decoder(embedded, Packing(lengths, inputs), None if state is None else state.cells)
        if state is None:  # a plain language model
            return hidden
        return self._read_context(state, hidden, Wanted(wanted))

    def step(self, state: LSTMState, tokens: Tensor, rows: Tensor | None = None) -> tuple[Tensor, LSTMState]:
        cells = state.cells
        for embedded in self.embedding(tokens).unbind(1):
            hidden, cells = self.decoder.step(embedded, cells)
        after = replace(state, cells=cells, position=state.position + tokens.shape[1])

        source = state.source
        if rows is not None:
            hidden, source = hidden[rows], source[rows]
            if len(rows) == 0:
                return hidden, after
        at_last_token = replace(state, source=source, position=after.position - 1)
        every_row = Wanted(torch.ones_like(source[:, None], dtype=torch.bool))
        return self._read_context(at_last_token, hidden[:, None], every_row)[:, 0], after

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.embedding.weight, self.output_bias)

    def token_vectors(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens)

    def add_tokens(self, names: Sequence[str], tokenizer: PreTrainedTokenizerBase) -> None:
        extend(self.embedding, self.embedding.weight.new_zeros(len(names), self.config.hidden_size))
        if hasattr(self, "output_bias"):
            self.output_bias = nn.Parameter(F.pad(self.output_bias, (0, len(names))))

    def adopt_language_model(self) -> None:
        self.encoder.load_state_dict(self.decoder.state_dict())

    def _read_context(self, state: LSTMState, hidden: Tensor, wanted: Wanted) -> Tensor:
        """Attention and look-ahead at the wanted positions of [B, T, H]; zero elsewhere."""
        own = wanted.gather(hidden)
        memory = state.memory.index_select(0, state.source)
        scores = wanted.spread(self.query(own)) @ memory.mT
        weights = scores.masked_fill(~state.mask[state.source, None], -torch.inf).softmax(-1)
        output = own + self.attended(torch.cat([wanted.gather(weights @ memory), own], -1)).tanh()
        if state.ahead is not None:
            width = state.ahead.shape[1]
            positions = state.position + torch.arange(hidden.shape[1], device=hidden.device)
            places = state.source[:, None] * width + positions.clamp(max=width - 1)
            ahead = state.ahead.flatten(0, 1).index_select(0, wanted.gather(places))
            output = output + self.join(torch.cat([output, ahead], -1))
        return wanted.spread(output)
