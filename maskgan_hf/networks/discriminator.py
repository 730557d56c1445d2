"""The discriminator, of one of three kinds.

A `copy` is the paper's: it has the generator's architecture and reads its tokens. The other two read text. A `ratio`
is a pretrained masked language model, and `own` wraps a researcher's module.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from ..backbones import Backbone, build_backbone, start_backbone
from ..configuration import MaskGANDiscriminatorConfig
from ..data.pieces import FilledText, Pieces
from ..data.vocabulary import fast_tokenizer, without_surrogates
from ..loading import load_backbone
from ..saving import attach_tokenizer
from ..wanted import Wanted
from .base import BackboneNetwork, ZeroLinear, normalised
from .likelihood import Correction, fill_likelihoods

_RATIO_WEIGHT = 0.8  # until training fits one; chosen for plain T5 on IMDB validation sentences


@dataclass
class DiscriminatorOutput(ModelOutput):
    logits: Tensor | None = None
    states_before: Tensor | None = None


class MaskGANDiscriminator(BackboneNetwork):
    config_class = MaskGANDiscriminatorConfig
    base_model_prefix = "discriminator"
    _keys_to_ignore_on_load_unexpected = [r"^generator\.", r"^critic\.", r"^search_generator\."]

    def __init__(self, config: MaskGANDiscriminatorConfig, backbone: Backbone | None = None) -> None:
        super().__init__(config)
        self.own_tokenizer: Tokenizer | None = None
        self.own_module: nn.Module | None = None
        self.module_weights: dict[str, Tensor] | None = None  # if loaded without that module, so that none is lost
        if config.kind == "copy":
            self.backbone = backbone or build_backbone(config, with_head=False)
            self.head = nn.Linear(config.hidden_size, 1)
        else:
            self.log_scale = ZeroLinear(1, 1, bias=False)
        if config.kind == "ratio":
            self.backbone = backbone or build_backbone(config, with_head=True)
            self.correction = Correction(config.hidden_size, self.backbone.token_size)
        if config.scores_vocabulary:
            self.add_vocabulary_head()
        self.post_init()
        if config.kind == "copy":
            self.backbone.finish_init()

    @classmethod
    def from_backbone(
        cls, backbone: str | PreTrainedModel | None, tokenizer: PreTrainedTokenizerBase | None = None, **settings: Any
    ) -> Self:
        """The paper's discriminator, as in `MaskGANModel.from_backbone`. It copies a model that is passed in."""
        model, tokenizer = load_backbone(backbone, tokenizer)
        started = start_backbone(model, tokenizer, cls.config_class, False, settings)
        discriminator = cls(started.config, started)
        if model is not None:
            discriminator.head.to(model.device, model.dtype)
        started.start_added_tokens(tokenizer)
        attach_tokenizer(discriminator, tokenizer)
        return discriminator.eval()

    @classmethod
    def from_masked_model(
        cls, masked: str | Path | PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None = None
    ) -> Self:
        """One that starts as a likelihood ratio, and suits any generator. It copies a model that is passed in."""
        model, tokenizer = load_backbone(masked, tokenizer)
        assert model is not None
        started = start_backbone(deepcopy(model) if model is masked else model, tokenizer, cls.config_class, True, {})
        config = started.config
        if not config.is_masked:
            raise ValueError(f"{started.description} is no masked language model, as answerdotai/ModernBERT-base is.")
        config.kind, config.weight = "ratio", _RATIO_WEIGHT
        discriminator = cls(config, started)
        for part in (discriminator.correction, discriminator.log_scale):
            part.to(model.device, model.dtype)
        started.start_added_tokens(tokenizer)
        discriminator.own_tokenizer = Tokenizer.from_str(fast_tokenizer(tokenizer).to_str())
        discriminator.own_tokenizer.no_padding()
        discriminator.own_tokenizer.no_truncation()
        return discriminator.eval()

    @classmethod
    def from_module(cls, module: nn.Module) -> Self:
        """Around a module of your own. docs/research.md has its interface."""
        discriminator = cls(MaskGANDiscriminatorConfig(kind="own"))
        discriminator.own_module = module  # only now, or Transformers would initialise its weights
        return discriminator

    def forward(
        self, context: Tensor, context_lengths: Tensor, targets: Tensor, judged: Tensor, source: Tensor | None = None
    ) -> DiscriminatorOutput:
        """Where `judged` is true, the [B, T] logit that the token is real and the [B, T, H] state from before it.

        Several rows of targets can share one encoded context: `source` [B] gives each its row of `context`.
        A masked language model reads both ways, and so has no state from before a token.
        """
        if self.config.reads_text:
            raise ValueError(
                "This discriminator has a tokenizer of its own, so it takes text. Call read(texts, spans)."
            )
        state = self.backbone.encode(context, context_lengths.cpu())
        if source is not None:
            state = state.select(source)
        if self.config.scores_vocabulary:
            before = normalised(self.backbone(state, targets[:, :-1], judged))
            shares = (self.vocabulary_head(before) * self._unit_vectors(targets)).sum(-1).float()
            return DiscriminatorOutput(logits=shares.where(judged, 0.0).cumsum(1), states_before=before.detach())
        if self.config.is_masked:
            hidden = normalised(self.backbone.read_both_ways(state, targets))
            return DiscriminatorOutput(logits=self.head(hidden)[..., 0].float())
        before_or_after_judged = F.pad(judged, (0, 1)) | F.pad(judged, (1, 0))
        hidden = normalised(self.backbone(state, targets, before_or_after_judged))
        before, after = hidden[:, :-1], hidden[:, 1:]
        # A baseline that has seen token t would cancel the very reward that token earned.
        return DiscriminatorOutput(logits=self.head(after)[..., 0].float(), states_before=before.detach())

    def read(self, texts: Sequence[str], spans: Sequence[Sequence[tuple[int, int]]]) -> Pieces:
        """For one that reads text: a score for each piece of the fills, which are at these characters of the texts.

        A ratio's scores are log-likelihoods. Less the generator's, and times `scale`, they add up to the logit.
        """
        if not self.config.reads_text:
            raise ValueError("This discriminator reads the generator's tokens, not text. Call it on a batch.")
        texts = [without_surrogates(text) for text in texts]
        if self.config.kind == "own":
            return self._ask_own_module(texts, [list(own) for own in spans])
        if self.own_tokenizer is None:
            raise ValueError("This discriminator has lost its tokenizer. Make it with from_masked_model, or load it.")
        if not self.own_tokenizer.encode_special_tokens:  # neither a file nor a copy holds this setting
            self.own_tokenizer.encode_special_tokens = True
        filled = [FilledText(text, sorted(own)) for text, own in zip(texts, spans, strict=True)]
        return fill_likelihoods(self.backbone, self.correction, self.own_tokenizer, filled)

    @property
    def scale(self) -> Tensor:
        """It starts at 1, and training lowers it if the scores are overconfident."""
        return self.log_scale.weight[0, 0].float().exp()

    @property
    def can_judge(self) -> bool:
        if self.config.kind == "own":
            return self.own_module is not None
        return self.config.kind == "ratio" or self.config.trained

    def add_vocabulary_head(self) -> None:
        """From now on it scores a token by the state before it, and so can score all the others too."""
        if not hasattr(self, "vocabulary_head"):
            self.config.scores_vocabulary = True
            self.vocabulary_head = ZeroLinear(self.config.hidden_size, self.backbone.token_size).to(self.head.weight)

    @torch.no_grad()
    def vocabulary_shares(self, states_before: Tensor, wanted: Tensor) -> Tensor:
        """[B, T, V], what each token of the vocabulary would have added to the logit. Zero where not `wanted`."""
        every_token = torch.arange(self.config.vocab_size, device=states_before.device)
        places = Wanted(wanted)
        shares = F.linear(self.vocabulary_head(places.gather(states_before)), self._unit_vectors(every_token))
        return places.spread(shares.float())

    def freeze(self) -> None:
        """Turn off the gradients of whatever is not to be trained."""
        if self.config.kind == "ratio":
            self.backbone.requires_grad_(False)
        elif self.config.kind == "copy":
            self.backbone.freeze()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.config.kind == "ratio":  # dropout would only blur its likelihoods
            self.backbone.eval()
        return self

    def _unit_vectors(self, tokens: Tensor) -> Tensor:
        return F.normalize(self.backbone.token_vectors(tokens), dim=-1)

    def _ask_own_module(self, texts: list[str], spans: list[list[tuple[int, int]]]) -> Pieces:
        if self.own_module is None:
            raise ValueError("This model was saved with a module as its discriminator. Load it with discriminator=.")
        given = self.own_module(texts, spans)
        if isinstance(given, tuple) and len(given) == 2 and all(isinstance(part, Tensor) for part in given):
            scores, offsets = given
            if scores.ndim == 2 and len(scores) == len(texts) and offsets.shape == (*scores.shape, 2):
                return Pieces(scores.float(), offsets.cpu())
        raise ValueError(
            f"{type(self.own_module).__name__}(texts, spans) must give two tensors: [{len(texts)}, K] scores, and "
            f"their [{len(texts)}, K, 2] character offsets."
        )
