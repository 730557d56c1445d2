"""The model that holds the three networks, and one training step through them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from . import objectives
from .configuration import MaskGANConfig
from .data.labels import label_name
from .data.layouts import Batch
from .decoding.rollout import sample_fills
from .networks import MaskGANCritic, MaskGANDiscriminator, MaskGANGenerator, resolve_backbone
from .saving import MaskGANPreTrainedModel, tokenizer_of

Stage = Literal["lm", "mle", "discriminator", "adversarial"]
# From a filled batch to a [B] reward that each row's last blank token earns besides, and statistics about it.
Reward = Callable[[Batch], tuple[Tensor, dict[str, Tensor]]]

MAX_LABELS = 1_000


@dataclass(frozen=True)
class Reinforce:
    """How rewards become weights on the policy gradient. `MaskGANTrainingArguments` explains each setting."""

    baseline: str = "critic"
    returns: str = "to_go"
    advantage_clip: float = 5.0
    num_samples: int = 1
    mle_weight: float = 0.0


class Verdict(NamedTuple):
    """What the discriminator and the critic make of filled text, [B, T] each."""

    logits: Tensor
    rewards: Tensor
    returns: Tensor
    values: Tensor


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
        self.tokenizer = self.generator.tokenizer
        self.post_init()

    @classmethod
    def from_backbone(
        cls,
        backbone: str | PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase | None = None,
        *,
        discriminator: str | PreTrainedModel | None = None,
        **settings: Any,
    ) -> Self:
        """Start from a pretrained model, by name or loaded, or from nothing with `"lstm"` and a tokenizer.

        `discriminator` is another pretrained model of the same family and with the same tokenizer. `settings` are
        `window_length`, `dropout`, and either `lora_rank` or the LSTM's `hidden_size`, `num_layers` and `look_ahead`.
        """
        model, tokenizer = resolve_backbone(backbone, tokenizer)
        judge = model
        if discriminator is not None:
            judge, its_own = resolve_backbone(discriminator, None if isinstance(discriminator, str) else tokenizer)
            if its_own.get_vocab() != tokenizer.get_vocab():
                raise ValueError(f"The discriminator {discriminator} has another tokenizer than the generator.")
        # The discriminator copies its model, and must do so before the generator adds LoRA to it.
        judging = MaskGANDiscriminator.from_backbone(judge, tokenizer, **settings)
        filling = MaskGANGenerator.from_backbone(model, tokenizer, **settings)
        if any(getattr(judging.config, n) != getattr(filling.config, n) for n in ("family", "blank_ids", "hint_ids")):
            raise ValueError("The discriminator's backbone must have the generator's family and vocabulary size.")
        config = MaskGANConfig(generator_config=filling.config, discriminator_config=judging.config)
        return cls(config, filling, judging).eval()

    @classmethod
    def from_generator(cls, generator: MaskGANGenerator) -> Self:
        """Around a trained generator, with a discriminator that starts from its weights."""
        model = cls(MaskGANConfig(generator_config=generator.config), generator)
        model.discriminator.backbone.start_from(generator.backbone)
        model.tokenizer = tokenizer_of(generator)
        return model.eval()

    def forward(
        self,
        batch: Batch,
        stage: Stage = "mle",
        *,
        noise: Tensor | None = None,
        count: objectives.Count = None,
        reinforce: Reinforce | None = None,
        reward: Reward | None = None,
    ) -> MaskGANOutput:
        """The losses of one stage. Each reaches only its own network.

        `noise` seeds the sampling, as in `sample_fills`. Losses are divided by `count`, by default the batch's real
        blank tokens. The number of sampled ones would not do: it depends on the actions and would bias the gradient.
        """
        count = batch.blanks.sum().clamp(min=1) if count is None else count
        self.generator.backbone.set_dropout(stage in ("lm", "mle"))  # with it, sampling and scoring are two policies
        self.discriminator.backbone.set_dropout(True)
        losses: dict[str, Tensor]
        statistics: dict[str, Tensor] = {}
        if stage in ("lm", "mle"):
            log_prob = self.generator.score(None if stage == "lm" else self.generator.encode(batch), batch)
            losses = {stage: objectives.mle_loss(log_prob, batch.blanks, count)}
        else:
            reinforce = reinforce or Reinforce()
            losses, statistics = self._play(batch, stage == "adversarial", noise, count, reinforce, reward)
        return MaskGANOutput(loss=torch.stack(list(losses.values())).sum(), losses=losses, statistics=statistics)

    def add_labels(self, labels: Iterable[object], tokenizer: PreTrainedTokenizerBase) -> None:
        """Let the generator and the discriminator be conditioned on these labels. They are kept as strings."""
        new = sorted(set(map(label_name, labels)) - self.generator.config.label_ids.keys())
        if len(new) > MAX_LABELS:
            raise ValueError(f"There are {len(new):,} labels, such as {new[0]!r:.40}; the limit is {MAX_LABELS:,}.")
        for network in (self.generator, self.discriminator) if new else ():
            network.add_labels(new, tokenizer)

    def judged(self, batch: Batch) -> Tensor:
        """[B, T], where the discriminator gives a verdict. The gain reward takes in the kept text after a blank."""
        return self.generator.backbone.layout.onward(batch) if self.critic.config.reward == "gain" else batch.blanks

    def realness(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[B] each: the sum of log D over a row's judged tokens, and their number."""
        judged = self.judged(batch)
        logits = self.discriminator(*batch[:3], judged).logits
        return objectives.log_d_rewards(logits, judged).sum(1), judged.sum(1)

    def verdict(
        self, logits: Tensor, states_before: Tensor, judged: Tensor, kind: str = "to_go", bonus: Tensor | float = 0.0
    ) -> Verdict:
        reward = objectives.gain_rewards if self.critic.config.reward == "gain" else objectives.log_d_rewards
        rewards = reward(logits, judged) + bonus
        if kind == "to_go":
            returns = objectives.discounted_returns(rewards, judged, self.critic.config.gamma)
        else:
            returns = objectives.sequence_returns(rewards, judged)
        return Verdict(logits, rewards, returns, self.critic(states_before))

    def _play(
        self,
        real: Batch,
        train_generator: bool,
        noise: Tensor | None,
        count: Tensor | float,
        reinforce: Reinforce,
        reward: Reward | None,
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        with torch.set_grad_enabled(train_generator and torch.is_grad_enabled()):
            state = encoded = self.generator.encode(real)
        source = torch.arange(len(real.targets), device=real.targets.device).repeat_interleave(reinforce.num_samples)
        if reinforce.num_samples > 1:
            state = encoded.select(source)
        filled, chosen, entropy = sample_fills(self.generator, state, real.select(source), noise)
        earned, statistics = reward(filled) if reward else (source.new_zeros(len(source)), {})
        last_blank = filled.blanks & (filled.blanks.cumsum(1) == filled.blanks.sum(1, keepdim=True))
        real_logits, *judgement = self._judge(real, filled, source)
        real_judged, judged = self.judged(real)[source], self.judged(filled)
        verdict = self.verdict(judgement[0], judgement[1], judged, reinforce.returns, last_blank * earned[:, None])

        sampled_count = count * reinforce.num_samples
        losses = {
            "discriminator": objectives.discriminator_loss(
                real_logits, verdict.logits, real_judged, judged, sampled_count
            ),
            "critic": objectives.critic_loss(verdict.values, verdict.returns, filled.blanks, sampled_count),
        }
        baseline = self._baseline(verdict, reinforce)
        advantages = objectives.advantages(verdict.returns, baseline, clip=reinforce.advantage_clip)
        if train_generator:
            log_prob = self.generator.score(state, filled)
            losses["generator"] = objectives.reinforce_surrogate_loss(log_prob, advantages, chosen, sampled_count)
            if reinforce.mle_weight:
                true_log_prob = self.generator.score(encoded, real)
                losses["mle"] = reinforce.mle_weight * objectives.mle_loss(true_log_prob, real.blanks, count)
        return losses, statistics | {
            "discriminator_loss": _tally(F.softplus(-real_logits), real_judged)
            + _tally(F.softplus(verdict.logits), judged),
            "reward": _tally(verdict.rewards, judged),
            "return": _tally(verdict.returns, filled.blanks),
            "advantage": _tally(advantages, chosen),
            "entropy": _tally(entropy, chosen),
            "discriminator_accuracy": _tally(real_logits > 0, real_judged) + _tally(verdict.logits <= 0, judged),
            "length_ratio": torch.stack([filled.blanks.sum(), real.blanks[source].sum()]).float(),
        }

    def _judge(self, real: Batch, filled: Batch, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One discriminator pass: the real logits, repeated for each sample, then the filled logits and states."""
        size, real_width = real.targets.shape
        filled_width = filled.targets.shape[1]

        def both(first: Tensor, second: Tensor) -> Tensor:
            return torch.cat(
                [F.pad(part, (0, max(real_width, filled_width) - part.shape[1])) for part in (first, second)]
            )

        rows = torch.cat([torch.arange(size, device=source.device), source])
        targets, judged = both(real.targets, filled.targets), both(self.judged(real), self.judged(filled))
        logits, states = self.discriminator(real.context, real.context_mask, targets, judged, rows).to_tuple()
        return logits[source, :real_width], logits[size:, :filled_width], states[size:, :filled_width]

    def _baseline(self, verdict: Verdict, reinforce: Reinforce) -> Tensor:
        if reinforce.baseline == "leave_one_out":
            return objectives.leave_one_out_baseline(verdict.returns, reinforce.num_samples)
        none = torch.zeros_like(verdict.returns)
        return {"critic": verdict.values, "moving_average": self.critic.average_return, "none": none}[
            reinforce.baseline
        ]


def _tally(values: Tensor, mask: Tensor) -> Tensor:
    return torch.stack([objectives.masked_mean(values.detach(), mask, count=1), mask.sum()])
