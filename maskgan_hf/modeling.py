"""The model that holds the three networks."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from . import objectives
from .adversary import DiscriminatorReward, TextDiscriminatorReward
from .configuration import DEFAULT_GAMMAS, MaskGANConfig, MaskGANCriticConfig, MaskGANGeneratorConfig
from .data.labels import label_name
from .data.layouts import Batch
from .data.vocabulary import Vocabulary
from .decoding.policy import Samples
from .loading import load_backbone
from .networks import MaskGANCritic, MaskGANDiscriminator, MaskGANGenerator
from .networks.pairing import COPY, as_discriminator, check_match, default_discriminator
from .rewards import Reward
from .saving import MaskGANPreTrainedModel, tokenizer_of
from .step import Reinforce, Step, adversarial_step

Stage = Literal["lm", "mle", "discriminator", "adversarial"]

MAX_LABELS = 1_000


@dataclass
class MaskGANOutput(ModelOutput):
    """`loss` is the sum of `losses`. Each of `statistics` is a pair: a total, and how many things it is over."""

    loss: Tensor | None = None
    losses: dict[str, Tensor] | None = None
    statistics: dict[str, Tensor] | None = None


class MaskGANModel(MaskGANPreTrainedModel):
    config_class = MaskGANConfig

    def __init__(
        self,
        config: MaskGANConfig,
        generator: MaskGANGenerator | None = None,
        discriminator: MaskGANDiscriminator | None = None,
    ) -> None:
        super().__init__(config)
        self.generator = generator or MaskGANGenerator(config.generator_config)
        self.discriminator = discriminator or MaskGANDiscriminator(config.discriminator_config)
        self.critic = MaskGANCritic(config.critic_config)
        self.search_generator: MaskGANGenerator | None = None
        if config.search_sharpness is not None:
            self.search_generator = MaskGANGenerator(self._search_config(config.search_sharpness))
        self.tokenizer = self.generator.tokenizer
        own_module, self.discriminator.own_module = self.discriminator.own_module, None
        self.post_init()  # which would initialise that module's weights
        self.discriminator.own_module = own_module

    @classmethod
    def from_backbone(
        cls,
        backbone: str | PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase | None = None,
        *,
        discriminator: str | Path | nn.Module | None = None,
        **settings: Any,
    ) -> Self:
        """Start from a pretrained model, by name or loaded, or from nothing with `"lstm"` and a tokenizer.

        `discriminator` is any masked language model, `"copy"` for the paper's, a smaller model of the generator's
        family and tokenizer, or a module of your own. docs/discriminator.md has the default.

        `settings` are `window_length`, `dropout`, and either `lora_rank` or the LSTM's `hidden_size`, `num_layers` and
        `look_ahead`. A masked language model also has `scored_tokens`.
        """
        base, tokenizer = load_backbone(backbone, tokenizer)
        # A discriminator copies its model, and must do so before the generator adds LoRA to it.
        if discriminator is None:
            discriminator = default_discriminator(backbone, base)
        if discriminator == COPY:
            judging = MaskGANDiscriminator.from_backbone(base, tokenizer, **settings)
        else:
            judging = as_discriminator(discriminator, tokenizer, settings)
        return cls.from_generator(MaskGANGenerator.from_backbone(base, tokenizer, **settings), judging)

    @classmethod
    def from_generator(cls, generator: MaskGANGenerator, discriminator: str | Path | nn.Module | None = None) -> Self:
        """Around a generator. `discriminator` is as in `from_backbone`, and by default starts from its weights."""
        tokenizer = tokenizer_of(generator)
        if discriminator in (None, COPY):
            model = cls(MaskGANConfig(generator_config=generator.config), generator)._placed_like_generator()
            model.discriminator.backbone.start_from(generator.backbone)
        else:
            judging = as_discriminator(discriminator, tokenizer, {"window_length": generator.config.window_length})
            check_match(generator, judging)
            config = MaskGANConfig(generator_config=generator.config, discriminator_config=judging.config)
            model = cls(config, generator, judging)._placed_like_generator()
            model.critic.config.trained = not judging.can_judge  # or else the two will learn together
            if judging.config.reads_text:  # log D of a sum that keeps falling would blame every later token
                model.set_reward("gain")
        model.tokenizer = tokenizer
        return model

    def with_discriminator(self, discriminator: str | Path | nn.Module) -> Self:
        """A model with this one's generators, another discriminator and a fresh critic."""
        model = self.from_generator(self.generator, discriminator)
        model.config.search_sharpness, model.search_generator = self.config.search_sharpness, self.search_generator
        return model

    def forward(
        self,
        context: Tensor,
        context_lengths: Tensor,
        targets: Tensor,
        blanks: Tensor,
        closers: Tensor,
        following: Tensor,
        *,
        stage: Stage = "mle",
        rewards: Sequence[Reward] = (),
        reinforce: Reinforce | None = None,
        noise: Tensor | None = None,
        count: objectives.Count = None,
    ) -> MaskGANOutput:
        """The losses of one stage, for a batch from `MaskGANDataCollator`. Each reaches only its own network.

        `rewards` are added to the discriminator's. `noise` seeds all that is drawn, as in `MaskGANGenerator.sample`.
        Losses are divided by `count`, which is by default the batch's real blank tokens.
        """
        _check_stage(stage)
        batch = Batch(context, context_lengths.cpu(), targets, blanks, closers, following)
        if count is None:
            count = blanks.sum().clamp(min=1)
        by_likelihood = stage in ("lm", "mle")
        self.generator.backbone.set_dropout(by_likelihood)  # with it, sampling and scoring would be two policies
        if not self.discriminator.config.reads_text:
            self.discriminator.backbone.set_dropout(True)

        if by_likelihood:
            state = self.generator.encode(batch) if stage == "mle" else None
            step = Step({stage: self.generator.mle_loss(state, batch, count, noise)}, {})
        else:
            step = adversarial_step(
                self.generator,
                self.critic,
                self._with_discriminator(rewards),
                batch,
                reinforce=reinforce or Reinforce(),
                count=count,
                noise=noise,
                train_generator=stage == "adversarial",
            )
        loss = torch.stack(list(step.losses.values())).sum()
        return MaskGANOutput(loss=loss, losses=step.losses, statistics=step.statistics)

    def sample(self, *, num_samples: int = 1, temperature: float = 1.0, **batch: Tensor) -> Samples:
        """New fills for a batch from `MaskGANDataCollator`, as the adversarial stage draws them."""
        return self.generator.sample(Batch(**batch).to(self.device), num_samples=num_samples, temperature=temperature)

    def begin_stage(self, stage: Stage, *, length_hints: bool = False) -> None:
        """Ready the networks for a stage, and note in their configs what they learn in it. Safe to repeat.

        `length_hints` says that the stage's batches tell some blanks their length, so the pipeline may do so too.
        """
        _check_stage(stage)
        generator, discriminator = self.generator, self.discriminator
        self.freeze()
        if stage in ("lm", "mle"):
            self.drop_search_generator()
            if generator.config.has_frequency_bias:
                generator.frequency_bias.zero_()
        else:
            self.critic.config.trained = True
        if stage == "mle":
            generator.config.trained = True
            generator.config.length_hints |= length_hints and bool(generator.config.hint_ids)
        elif stage != "lm" and self.discriminator_reward and not discriminator.config.trained:
            if not discriminator.config.reads_text:
                discriminator.backbone.start_from(generator.backbone)
            discriminator.config.trained = True

    def end_stage(self, stage: Stage) -> None:
        """After the `lm` stage the language model also becomes the encoder. The other stages need nothing."""
        _check_stage(stage)
        if stage == "lm":
            self.generator.backbone.adopt_language_model()

    def freeze(self) -> None:
        """Turn off the gradients of whatever is not to be trained."""
        self.generator.backbone.freeze()
        self.discriminator.freeze()
        if self.search_generator is not None:
            self.search_generator.requires_grad_(False)

    def keep_search_generator(
        self, weights: Mapping[str, Tensor] | None = None, sharpness: float | None = None
    ) -> None:
        """Have the pipeline search with a frozen copy of the generator: as it is now, or with these weights.

        Sharpening and adversarial updates aim at better samples, and can cost the best guess.
        """
        self.config.search_sharpness = sharpness = sharpness or self.generator.config.sharpness
        with torch.random.fork_rng(devices=[]):
            kept = MaskGANGenerator(self._search_config(sharpness))
        kept.load_state_dict(weights or self.generator.state_dict(), strict=False)  # tied weights may come once
        kept.tokenizer = self.generator.tokenizer
        self.search_generator = kept.to(self.generator.device, self.generator.dtype).requires_grad_(False).eval()

    def drop_search_generator(self) -> None:
        self.config.search_sharpness = self.search_generator = None

    def set_reward(self, reward: str, gamma: float | None = None) -> None:
        """Choose the discriminator's reward: `gain`, `log_d`, `vocabulary`, or `none` for your own rewards alone.

        With `none` the critic reads the generator's states, so a change to or from it starts a fresh critic.
        `vocabulary` gives the discriminator another head. Call this before making an optimizer.
        """
        if reward not in DEFAULT_GAMMAS:
            raise ValueError(f"reward is {reward!r}; it must be one of {', '.join(DEFAULT_GAMMAS)}.")
        if reward == "vocabulary":
            if self.discriminator.config.reads_text:
                raise ValueError(
                    "reward='vocabulary' needs the generator's tokens, so pass discriminator='copy'. Or use 'gain'."
                )
            self.discriminator.add_vocabulary_head()
        two_way = self.critic.config.two_way_discriminator
        if not two_way and (reward == "none") != self.critic.config.reads_generator:
            read = self.generator if reward == "none" else self.discriminator
            self.config.critic_config = MaskGANCriticConfig(hidden_size=read.config.hidden_size)
            self.critic = MaskGANCritic(self.config.critic_config).to(read.device, read.dtype)
        self.critic.config.reward = reward
        if gamma is None:  # a discriminator that reads both ways pays at the end, for every token alike
            gamma = 1.0 if two_way else DEFAULT_GAMMAS[reward]
        self.critic.config.gamma = gamma

    @property
    def discriminator_reward(self) -> DiscriminatorReward | None:
        """None if `set_reward` has turned it off."""
        kind = self.critic.config.reward
        if kind == "none":
            return None
        if self.discriminator.config.reads_text:
            return TextDiscriminatorReward(self.discriminator, kind, self.generator, self._vocabulary)
        return DiscriminatorReward(self.discriminator, kind)

    def add_labels(self, labels: Iterable[object], tokenizer: PreTrainedTokenizerBase) -> None:
        """Let the generator and the discriminator be conditioned on these labels. They are kept as strings."""
        new = sorted(set(map(label_name, labels)) - self.generator.config.label_ids.keys())
        if len(new) > MAX_LABELS:
            raise ValueError(f"There are {len(new):,} labels, such as {new[0]!r:.40}; the limit is {MAX_LABELS:,}.")
        if not new:
            return
        self.generator.add_labels(new, tokenizer)
        self.drop_search_generator()  # which could not follow them
        if not self.discriminator.config.reads_text:
            self.discriminator.add_labels(new, tokenizer)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        if self.tokenizer is None:
            raise ValueError("This discriminator reads text, so the model needs its tokenizer. Set model.tokenizer.")
        return Vocabulary(self.tokenizer, self.generator.config.reads_layout)

    def _search_config(self, sharpness: float) -> MaskGANGeneratorConfig:
        config = deepcopy(self.config.generator_config)
        config.sharpness = sharpness
        return config

    def _with_discriminator(self, rewards: Sequence[Reward]) -> Sequence[Reward]:
        if self.discriminator_reward is not None:
            return [self.discriminator_reward, *rewards]
        if not rewards:
            raise ValueError("The discriminator's reward is 'none', so pass rewards=[...], or call set_reward.")
        return rewards

    def _placed_like_generator(self) -> Self:
        """Networks made from a config start on the CPU in float32, whatever the generator is."""
        for network in (self.discriminator, self.critic):
            if (network.device, network.dtype) != (self.generator.device, self.generator.dtype):
                network.to(self.generator.device, self.generator.dtype)
        return self.eval()


def _check_stage(stage: str) -> None:
    if stage not in get_args(Stage):
        raise ValueError(f"stage is {stage!r}; it must be one of {', '.join(get_args(Stage))}.")
