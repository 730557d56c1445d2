"""The interface that every family of backbone meets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedTokenizerBase

from ..configuration import BackboneConfig
from ..data.layouts import Layout


class State(Protocol):
    """An encoded context and whatever has been decoded after it. Never changed in place, so it can be reused."""

    def select(self, rows: Tensor) -> Self:
        """These rows, in this order. A row may repeat."""
        ...


class _DropoutRate(NamedTuple):
    module: nn.Module
    attribute: str
    rate: float


class Backbone(nn.Module, ABC):
    """Encodes a context once, then runs over targets in parallel or one token at a time.

    `wanted` marks the outputs that the caller will read. A backbone may skip work on the others.
    On an accelerator no method waits for the device, except a masked model's `decode`. From its second call on,
    `step` with no `rows` compiles to one graph, and so does `logits`.
    """

    # Whether training starts with a language-model stage, in which `forward` gets no state.
    learns_language_first: ClassVar[bool] = False
    can_checkpoint: ClassVar[bool] = False

    layout: Layout
    description: str
    token_size: int
    # Whether the weights that it starts from know nothing of blanks.
    needs_training: bool = True
    sharded: bool = False  # whether other processes hold parts of it, and so must call its layers just as often

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self._dropout_rates: list[_DropoutRate] | None = None

    @abstractmethod
    def encode(self, context: Tensor, lengths: Tensor) -> Any:
        """[B, S] right-padded tokens and their [B] lengths, which are on the host -> a `State`."""

    @abstractmethod
    def decode(self, state: Any, inputs: Tensor, wanted: Tensor) -> Tensor:
        """[B, T] decoder inputs -> [B, T, H], the hidden state after each."""

    @abstractmethod
    def step(self, state: Any, tokens: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Any]:
        """Read [B, K] more tokens, the first of all being `config.start_id`.

        Gives [N, H], the hidden state of the [N] `rows`, or of all, after the last of them, and the next state.
        """

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor:
        """[N, H] -> [N, vocab_size], in a new tensor."""

    def forward(self, state: Any, targets: Tensor, wanted: Tensor) -> Tensor:
        """[B, T] targets -> [B, T + 1, H]. Index t is the state before target t, and so after target t - 1."""
        return self.decode(state, F.pad(targets, (1, 0), value=self.config.start_id), wanted)

    def read_both_ways(self, state: Any, targets: Tensor) -> Tensor:
        """[B, T] targets -> [B, T, H], where each has seen all the others. Only a masked language model can."""
        raise NotImplementedError(f"{self.description} reads its targets from left to right.")

    def at_every_mask(self, state: Any) -> Tensor:
        """[N, H] for the N masks of all rows, before any is filled. Only a masked language model has these."""
        raise NotImplementedError(f"{self.description} has a state only for the next token.")

    def at_positions(self, state: Any, positions: Tensor) -> Tensor:
        """[B, K, H] at these [B, K] positions of the context. Only a masked language model has these."""
        raise NotImplementedError(f"{self.description} has a state only for the next token.")

    @abstractmethod
    def token_vectors(self, tokens: Tensor) -> Tensor:
        """[...] -> [..., token_size], their input embeddings."""

    @abstractmethod
    def add_tokens(self, names: Sequence[str], tokenizer: PreTrainedTokenizerBase) -> None:
        """Add a token for each name at the end of the vocabulary."""

    def finish_init(self) -> None:
        """Runs after Transformers has initialised the weights."""

    def start_added_tokens(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """Give first values to the tokens that a pretrained model lacked."""

    def freeze(self) -> None:
        """Turn off the gradients of whatever is not to be trained."""

    def adopt_language_model(self) -> None:
        """Runs when the language-model stage ends."""

    def start_from(self, other: "Backbone") -> None:
        """Take the weights of `other`, if they have the same meaning here."""
        if self.shares_weights_with(other):
            self.load_state_dict(other.state_dict(), strict=False)  # only a generator has an output layer

    def shares_weights_with(self, other: "Backbone") -> bool:
        shape = ("family", "base_model", "hidden_size", "num_layers", "look_ahead", "lora_rank")
        return all(getattr(self.config, name) == getattr(other.config, name) for name in shape)

    @property
    def checkpointing(self) -> bool:
        """Whether layers are being checkpointed, in which case they take no cache."""
        return False

    def set_dropout(self, on: bool) -> None:
        """Eval mode is no substitute: it turns checkpointing off, and cuDNN refuses a backward pass in it."""
        if self._dropout_rates is None:
            self._dropout_rates = self._find_dropout_rates()
        for module, attribute, rate in self._dropout_rates:
            setattr(module, attribute, rate if on else 0.0)

    def _find_dropout_rates(self) -> list[_DropoutRate]:
        """Models keep them in `nn.Dropout` layers, and in attributes such as `attention_dropout` and `layerdrop`."""
        found = []
        for module in self.modules():
            for attribute, value in vars(module).items():
                is_rate = "drop" in attribute or (isinstance(module, nn.Dropout) and attribute == "p")
                if is_rate and isinstance(value, float) and value > 0:
                    rate = value if self.config.dropout is None else float(self.config.dropout)
                    found.append(_DropoutRate(module, attribute, rate))
        return found


def extend(table: nn.Embedding, rows: Tensor) -> None:
    """Append rows to a table, with noise, so that two names that read alike do not start as one token."""
    noise = torch.randn(rows.shape, generator=torch.Generator().manual_seed(0)).to(rows)
    table.weight = nn.Parameter(torch.cat([table.weight, rows + noise * table.weight.std() / 2]))
    table.num_embeddings = len(table.weight)


def lengths_through(wanted: Tensor) -> Tensor:
    """[B, T] -> [B], the length of each row up to and including its last true position."""
    return (wanted * torch.arange(1, wanted.shape[1] + 1, device=wanted.device)).amax(1)


def last_of(hidden: Tensor, rows: Tensor | None) -> Tensor:
    """[B, K, H] -> [N, H], the last position of these [N] rows, or of all."""
    last = hidden[:, -1]
    return last if rows is None else last.index_select(0, rows)
