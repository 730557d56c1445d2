"""The generator: the probability of a known fill, and samples of new ones."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from .. import objectives
from ..backbones import Backbone, State, build_backbone, lengths_through, start_backbone
from ..configuration import MaskGANGeneratorConfig
from ..data.layouts import NO_TOKEN, Batch
from ..decoding.policy import Samples, sample_policy
from ..loading import load_backbone
from ..saving import attach_tokenizer
from ..wanted import Wanted
from .base import BackboneNetwork

LOGITS_AT_ONCE = 2**24
_LENGTH_QUANTILES = np.linspace(0.1, 0.9, 9)


@dataclass
class GeneratorOutput(ModelOutput):
    loss: Tensor | None = None
    log_prob: Tensor | None = None


class MaskGANGenerator(BackboneNetwork):
    config_class = MaskGANGeneratorConfig
    base_model_prefix = "generator"
    _keys_to_ignore_on_load_unexpected = [r"^discriminator\.", r"^critic\.", r"^search_generator\."]

    surprisal: Tensor
    frequency_bias: Tensor

    def __init__(self, config: MaskGANGeneratorConfig, backbone: Backbone | None = None) -> None:
        super().__init__(config)
        self.backbone = backbone or build_backbone(config, with_head=True)
        self.post_init()
        self.backbone.finish_init()
        if config.join_id is not None:
            self.register_buffer("surprisal", torch.zeros(config.vocab_size, device=self.device))
        if config.has_frequency_bias:
            self.add_frequency_bias()

    @classmethod
    def from_backbone(
        cls, backbone: str | PreTrainedModel | None, tokenizer: PreTrainedTokenizerBase | None = None, **settings: Any
    ) -> Self:
        """This network alone, as in `MaskGANModel.from_backbone`. A model that is passed in lends it its weights."""
        model, tokenizer = load_backbone(backbone, tokenizer)
        started = start_backbone(model, tokenizer, cls.config_class, True, settings)
        if started.config.is_masked:  # each beam costs it a pass for every token
            started.config.fill_defaults |= {"num_beams": 2}
        generator = cls(started.config, started)
        started.start_added_tokens(tokenizer)
        attach_tokenizer(generator, tokenizer)
        return generator.eval()

    @property
    def can_fill(self) -> bool:
        """Whether it knows blanks, from training here or from pretraining."""
        return self.config.trained or not self.backbone.needs_training

    def add_frequency_bias(self) -> None:
        """Make room for what is added to each sharpened logit, unless there is some already. It starts at zero."""
        if not hasattr(self, "frequency_bias"):
            self.config.has_frequency_bias = True
            self.register_buffer("frequency_bias", torch.zeros(self.config.vocab_size, device=self.device))

    def forward(
        self,
        context: Tensor,
        context_lengths: Tensor,
        targets: Tensor,
        blanks: Tensor,
        closers: Tensor,
        following: Tensor,
    ) -> GeneratorOutput:
        """The MaskMLE loss and the [B, T] log-probabilities of a `Batch`."""
        batch = Batch(context, context_lengths.cpu(), targets, blanks, closers, following)
        log_prob = self.score(self.encode(batch), batch)
        return GeneratorOutput(loss=objectives.mle_loss(log_prob, blanks), log_prob=log_prob)

    def score(self, state: State | None, batch: Batch) -> Tensor:
        """The log-probability of each target at the blanks and zero elsewhere, [B, T].

        `state` is the encoded context. With None the generator is a plain language model.
        """
        return self.log_prob(self.states_before(state, batch), batch)

    def states_before(self, state: State | None, batch: Batch) -> Tensor:
        """[B, T, H]: at each blank, the state that has read the context and every earlier target."""
        return self.backbone(state, batch.targets[:, :-1], batch.blanks)

    def log_prob(self, states_before: Tensor, batch: Batch) -> Tensor:
        """The second half of `score`."""
        blanks = Wanted(batch.blanks)
        columns = [blanks.gather(column) for column in (states_before, batch.closers, batch.following, batch.targets)]
        rows_at_once = max(LOGITS_AT_ONCE // self.config.vocab_size, 1)
        *earlier, last = zip(*(column.split(rows_at_once) for column in columns))
        # Only the last chunk keeps its logits for the backward pass. The others compute theirs again.
        chunks = [checkpoint(self._target_log_prob, *chunk, use_reentrant=False) for chunk in earlier]
        return blanks.spread(torch.cat([*chunks, self._target_log_prob(*last)]))

    def probabilities(self, states_before: Tensor, batch: Batch) -> Tensor:
        """[B, T, V], the policy at the blanks and zero elsewhere."""
        blanks = Wanted(batch.blanks)
        columns = [blanks.gather(column) for column in (states_before, batch.closers, batch.following)]
        return blanks.spread(self.policy_logits(*columns).softmax(-1))

    def mle_loss(self, state: State | None, batch: Batch, count: objectives.Count, noise: Tensor | None) -> Tensor:
        """The cross-entropy of the true fills, from the tokens that `to_score` picks."""
        weights = self.to_score(batch.blanks, noise)
        return objectives.mle_loss(self.score(state, batch._replace(blanks=weights > 0)), weights, count)

    def to_score(self, blanks: Tensor, noise: Tensor | None) -> Tensor:
        """[B, T] weights: zero for the tokens that a training step leaves out, and on average 1 for every blank.

        A masked model needs a pass and its activations for each token, so it takes `scored_tokens` of each row.
        """
        if not self.config.is_masked:
            return blanks
        if noise is None:
            uniforms = torch.rand(len(blanks), device=blanks.device)
        else:  # the number after a row's last token, which sampling has not used
            uniforms = noise.gather(1, lengths_through(blanks)[:, None])[:, 0]
        return objectives.subset_weights(blanks, self.config.scored_tokens, uniforms)

    @torch.no_grad()
    def sample(
        self,
        batch: Batch,
        *,
        num_samples: int = 1,
        temperature: float = 1.0,
        noise: Tensor | None = None,
        state: State | None = None,
    ) -> Samples:
        """Draw new fills for a batch from the policy that training improves: no dropout, no top-k and no rules.

        `noise` [B * num_samples, T + window_length] holds a uniform number for each sample and step, and is random if
        left out. `state` is the batch's encoded context, if the caller has it already.
        """
        if num_samples < 1 or temperature <= 0:
            raise ValueError(f"num_samples and temperature must be above 0, not {num_samples} and {temperature}.")
        with self._evaluating():
            samples = sample_policy(
                self,
                self.encode(batch) if state is None else state,
                batch,
                open_ended=self.backbone.layout.chooses_length,
                num_samples=num_samples,
                temperature=temperature,
                noise=noise,
            )
        # Autocast would go on to reuse the weights that it cast here, which carry no gradient.
        torch.clear_autocast_cache()
        return samples

    def step(
        self, state: State, tokens: Tensor, closers: Tensor, following: Tensor, rows: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Read [B, K] more tokens. Gives the logits of the next one for the [N] `rows`, or all, and the next state."""
        hidden, state = self.backbone.step(state, tokens, rows)
        return self.policy_logits(hidden, closers, following), state

    def policy_logits(self, hidden: Tensor, closers: Tensor, following: Tensor) -> Tensor:
        """[N, H] -> [N, V] in float32, ruling out what no real fill holds: every reserved token but a row's closer.

        Sampling and scoring both come through here, so they are one policy.
        """
        logits = self.backbone.logits(hidden).float()
        if self.config.join_id is not None or self.config.end_id is not None:
            rows = torch.arange(len(logits), device=logits.device)
            logits[rows, closers] = self._closer_logits(logits, rows, closers, following)
        if self.config.sharpness != 1:
            logits *= self.config.sharpness
            if self.config.has_frequency_bias:
                logits += self.frequency_bias
        # Softmax gives these entries no gradient, so autograd need not know.
        with torch.no_grad():
            reserved = _as_tensor(self.config.reserved_ids, logits.device)
            only_closers = logits.index_select(1, reserved).where(reserved == closers[:, None], -torch.inf)
            logits.index_copy_(1, reserved, only_closers)
        return logits

    def count_tokens(self, windows: Iterable[list[int]]) -> None:
        """Note how long the training windows are and, if blanks end by the text after them, how rare each token is."""
        windows = list(windows)
        if not windows:
            return
        lengths = np.quantile([len(window) for window in windows], _LENGTH_QUANTILES, method="nearest")
        self.config.text_lengths = lengths.tolist()
        if self.config.join_id is not None:
            counts = torch.tensor(list(chain(*windows))).bincount(minlength=self.config.vocab_size) + 0.5
            self.surprisal.copy_(-(counts / counts.sum()).log())

    def _closer_logits(self, logits: Tensor, rows: Tensor, closers: Tensor, following: Tensor) -> Tensor:
        """[N]. Lets a model end a blank in the way that it knows from pretraining."""
        end_id, join_id = self.config.end_id, self.config.join_id
        helper = torch.full_like(closers, join_id if end_id is None else end_id)
        # One lookup for all three, as each would cost the backward pass a gradient the size of the logits.
        own, of_following, of_helper = logits[rows, torch.stack([closers, following, helper])]
        if end_id is None:
            # To a model of running text, a blank is over when the token after it is likelier here than in general.
            # Without "than in general", a blank before a rare word would hardly ever end.
            joined = of_following + self.surprisal[following].float() + of_helper
            helped = joined.where(following != NO_TOKEN, own)
        else:
            helped = own.logaddexp(of_helper)
        return helped.where(closers != NO_TOKEN, own)

    def _target_log_prob(self, hidden: Tensor, closers: Tensor, following: Tensor, targets: Tensor) -> Tensor:
        return -F.cross_entropy(self.policy_logits(hidden, closers, following), targets, reduction="none")

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Eval mode turns off dropout, and also gradient checkpointing, under which layers take no cache."""
        was_training = self.training
        self.eval()
        try:
            yield
        finally:
            self.train(was_training)


def _as_tensor(ids: list[int], device: torch.device) -> Tensor:
    if torch.compiler.is_compiling():  # the graph keeps it as a constant
        return torch.tensor(ids, device=device)
    return _uploaded_once(tuple(ids), device)


@lru_cache(16)
def _uploaded_once(ids: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(ids, device=device)
