"""The three networks. They differ in head and offset alone.

The generator reads its state before token t, the discriminator its state after it, and the critic the
discriminator's state before it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from . import objectives
from .backbones import Backbone, State, build_backbone, load_backbone, start_backbone
from .configuration import BackboneConfig, MaskGANCriticConfig, MaskGANDiscriminatorConfig, MaskGANGeneratorConfig
from .data.layouts import NO_TOKEN, Batch
from .saving import MaskGANPreTrainedModel

LOGITS_AT_ONCE = 2**24


@dataclass
class GeneratorOutput(ModelOutput):
    loss: Tensor | None = None
    log_prob: Tensor | None = None


@dataclass
class DiscriminatorOutput(ModelOutput):
    logits: Tensor | None = None
    states_before: Tensor | None = None


class _BackboneNetwork(MaskGANPreTrainedModel):
    _with_head: ClassVar[bool]

    def __init__(self, config: BackboneConfig, backbone: Backbone | None = None) -> None:
        super().__init__(config)
        self.backbone = backbone or build_backbone(config, self._with_head)
        if not self._with_head:
            self.head = nn.Linear(config.hidden_size, 1)
        self.post_init()
        self.backbone.finish_init()

    @classmethod
    def from_backbone(
        cls, backbone: str | PreTrainedModel | None, tokenizer: PreTrainedTokenizerBase | None = None, **settings: Any
    ) -> Self:
        """This network alone, as in `MaskGANModel.from_backbone`. A model that is passed in is used, not copied."""
        model, tokenizer = resolve_backbone(backbone, tokenizer)
        started = start_backbone(model, tokenizer, cls.config_class, cls._with_head, settings)
        network = cls(started.config, started)
        started.start_added_tokens(tokenizer)
        network.tokenizer = tokenizer
        return network.eval()

    @torch.no_grad()
    def add_labels(self, labels: Sequence[str], tokenizer: PreTrainedTokenizerBase) -> None:
        """Give each label a token past the vocabulary, which is read before the text and never written."""
        config, first = self.config, self.config.vocab_size
        self.backbone.add_tokens(labels, tokenizer)
        config.vocab_size = first + len(labels)
        config.reserved_ids = [*config.reserved_ids, *range(first, config.vocab_size)]
        config.label_ids = config.label_ids | {label: token for token, label in enumerate(labels, first)}
        if hasattr(self, "surprisal"):
            self.surprisal: Tensor = F.pad(self.surprisal, (0, len(labels)))

    def encode(self, batch: Batch) -> State:
        return self.backbone.encode(batch.context, batch.context_mask)


@lru_cache(16)
def _as_tensor(ids: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(ids, device=device)


def resolve_backbone(
    backbone: Any, tokenizer: PreTrainedTokenizerBase | None
) -> tuple[PreTrainedModel | None, PreTrainedTokenizerBase]:
    """The loaded model, which is None for the LSTM, and its tokenizer."""
    model = load_backbone(str(backbone)) if isinstance(backbone, str | Path) else backbone
    if tokenizer is None and model is None:
        raise ValueError("The LSTM needs a tokenizer. Pass tokenizer=maskgan_hf.train_tokenizer(texts), or any other.")
    return model, AutoTokenizer.from_pretrained(getattr(model, "name_or_path", "")) if tokenizer is None else tokenizer


class MaskGANGenerator(_BackboneNetwork):
    config_class = MaskGANGeneratorConfig
    base_model_prefix = "generator"
    _keys_to_ignore_on_load_unexpected = [r"^discriminator\.", r"^critic\."]
    _with_head = True

    def __init__(self, config: MaskGANGeneratorConfig, backbone: Backbone | None = None) -> None:
        super().__init__(config, backbone)
        if config.join_id is not None:
            self.register_buffer("surprisal", torch.zeros(config.vocab_size))

    def count_tokens(self, windows: Iterable[list[int]]) -> None:
        """Note how rare each token is in the training text, if this model ends blanks by the text after them."""
        if self.config.join_id is not None:
            counts = torch.tensor(list(chain(*windows))).bincount(minlength=self.config.vocab_size) + 0.5
            self.surprisal.copy_(-(counts / counts.sum()).log())

    def forward(
        self, context: Tensor, context_mask: Tensor, targets: Tensor, blanks: Tensor, closers: Tensor, following: Tensor
    ) -> GeneratorOutput:
        """The MaskMLE loss and the [B, T] log-probabilities of a `Batch`."""
        batch = Batch(context, context_mask, targets, blanks, closers, following)
        log_prob = self.score(self.encode(batch), batch)
        return GeneratorOutput(loss=objectives.mle_loss(log_prob, blanks), log_prob=log_prob)

    def policy_logits(self, hidden: Tensor, closers: Tensor, following: Tensor) -> Tensor:
        """[N, H] -> [N, V] in float32, ruling out what no real fill holds: every reserved token but a row's closer.

        Sampling and scoring both come through here, so they are one policy.
        """
        logits = self.backbone.logits(hidden).float()
        self._help_closers(logits, closers, following)
        if self.config.sharpness != 1:
            logits *= self.config.sharpness
        # Softmax gives these entries no gradient, so autograd need not know.
        with torch.no_grad():
            reserved = _as_tensor(tuple(self.config.reserved_ids), logits.device)
            kept = logits.index_select(1, reserved).where(reserved == closers[:, None], -torch.inf)
            logits.index_copy_(1, reserved, kept)
        return logits

    def _help_closers(self, logits: Tensor, closers: Tensor, following: Tensor) -> None:
        """Let a model end a blank in the way that it knows from pretraining. Works in place."""
        end, join = self.config.end_id, self.config.join_id
        if end is None and join is None:
            return
        rows = torch.arange(len(logits), device=logits.device)
        columns = torch.stack([closers, following, torch.full_like(closers, join if end is None else end)])
        own, going_on, other = logits[rows, columns]
        if end is None:
            # To a model of running text, a blank is over when the token after it is likelier here than in general.
            # Without "than in general", a blank before a rare word would hardly ever end.
            helped = (going_on + self.surprisal[following].float() + other).where(following != NO_TOKEN, own)
        else:
            helped = own.logaddexp(other)
        logits[rows, closers] = helped.where(closers != NO_TOKEN, own)

    def score(self, state: State | None, batch: Batch) -> Tensor:
        """The log-probability of each target at the blanks and zero elsewhere, [B, T]."""
        hidden = self.backbone(state, batch.targets[:, :-1], batch.blanks)
        columns = [column[batch.blanks] for column in (hidden, batch.closers, batch.following, batch.targets)]
        chunks = list(zip(*(column.split(max(LOGITS_AT_ONCE // self.config.vocab_size, 1)) for column in columns)))
        # Only the last chunk keeps its logits for the backward pass. The others compute theirs again.
        scores = [checkpoint(self._log_prob, *chunk, use_reentrant=False) for chunk in chunks[:-1]]
        flat = torch.cat([*scores, self._log_prob(*chunks[-1])])
        return flat.new_zeros(batch.blanks.shape).masked_scatter(batch.blanks, flat)

    def _log_prob(self, hidden: Tensor, closers: Tensor, following: Tensor, targets: Tensor) -> Tensor:
        return -F.cross_entropy(self.policy_logits(hidden, closers, following), targets, reduction="none")


class MaskGANDiscriminator(_BackboneNetwork):
    config_class = MaskGANDiscriminatorConfig
    base_model_prefix = "discriminator"
    _keys_to_ignore_on_load_unexpected = [r"^generator\.", r"^critic\."]
    _with_head = False

    def forward(
        self, context: Tensor, context_mask: Tensor, targets: Tensor, blanks: Tensor, source: Tensor | None = None
    ) -> DiscriminatorOutput:
        """At each blank, the [B, T] logit that its token is real and the [B, T, H] state from before that token.

        Several rows of targets can share one encoded context: `source` [B] gives each its row of `context`.
        """
        state = self.backbone.encode(context, context_mask)
        state = state if source is None else state.select(source)
        hidden = self.backbone(state, targets, F.pad(blanks, (1, 0)) | F.pad(blanks, (0, 1)))
        # Pretrained states have a few huge dimensions, which would swamp a fresh head.
        hidden = F.layer_norm(hidden, hidden.shape[-1:])
        # A baseline that has seen token t would cancel the very reward that token earned.
        return DiscriminatorOutput(
            logits=self.head(hidden[:, 1:])[..., 0].float(), states_before=hidden[:, :-1].detach()
        )


class MaskGANCritic(MaskGANPreTrainedModel):
    config_class = MaskGANCriticConfig
    base_model_prefix = "critic"
    main_input_name = "states_before"
    _keys_to_ignore_on_load_unexpected = [r"^generator\.", r"^discriminator\."]

    average_return: Tensor

    def __init__(self, config: MaskGANCriticConfig) -> None:
        super().__init__(config)
        self.head = nn.Sequential(
            nn.Linear(config.hidden_size, config.head_size), nn.GELU(), nn.Linear(config.head_size, 1)
        )
        self.register_buffer("average_return", torch.zeros(()))  # the moving-average baseline
        self.post_init()

    def forward(self, states_before: Tensor) -> Tensor:
        """The expected return, [B, T, H] -> [B, T]."""
        return self.head(states_before)[..., 0].float()
