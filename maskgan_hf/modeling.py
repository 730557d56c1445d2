"""The model that holds the three networks, and one training step through them."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from . import objectives
from .configuration import MaskGANConfig
from .data.layouts import Batch
from .decoding.rollout import sample_fills
from .networks import MaskGANCritic, MaskGANDiscriminator, MaskGANGenerator, MaskGANPreTrainedModel, resolve_backbone

Stage = Literal["lm", "mle", "discriminator", "adversarial"]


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
        return model.eval()

    def forward(
        self,
        batch: Batch,
        stage: Stage = "mle",
        *,
        noise: Tensor | None = None,
        count: objectives.Count = None,
        reinforce: Reinforce | None = None,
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
            losses, statistics = self._play(batch, stage == "adversarial", noise, count, reinforce or Reinforce())
        return MaskGANOutput(loss=torch.stack(list(losses.values())).sum(), losses=losses, statistics=statistics)

    def verdict(self, logits: Tensor, states_before: Tensor, blanks: Tensor, kind: str = "to_go") -> Verdict:
        rewards = objectives.log_d_rewards(logits, blanks)
        if kind == "to_go":
            returns = objectives.discounted_returns(rewards, blanks, self.critic.config.gamma)
        else:
            returns = objectives.sequence_returns(rewards, blanks)
        return Verdict(logits, rewards, returns, self.critic(states_before))

    def _play(
        self, real: Batch, train_generator: bool, noise: Tensor | None, count: Tensor | float, reinforce: Reinforce
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        with torch.set_grad_enabled(train_generator and torch.is_grad_enabled()):
            state = encoded = self.generator.encode(real)
        source = torch.arange(len(real.targets), device=real.targets.device).repeat_interleave(reinforce.num_samples)
        if reinforce.num_samples > 1:
            state = encoded.select(source)
        filled, chosen, entropy = sample_fills(self.generator, state, Batch(*(part[source] for part in real)), noise)
        real_logits, verdict = self._judge(real, filled, source, reinforce.returns)

        sampled_count, real_blanks = count * reinforce.num_samples, real.blanks[source]
        losses = {
            "discriminator": objectives.discriminator_loss(
                real_logits, verdict.logits, real_blanks, filled.blanks, sampled_count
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
        return losses, {
            "reward": _tally(verdict.rewards, filled.blanks),
            "return": _tally(verdict.returns, filled.blanks),
            "advantage": _tally(advantages, chosen),
            "entropy": _tally(entropy, chosen),
            "discriminator_accuracy": _tally(real_logits > 0, real_blanks) + _tally(verdict.logits <= 0, filled.blanks),
            "length_ratio": torch.stack([filled.blanks.sum(), real_blanks.sum()]).float(),
        }

    def _judge(self, real: Batch, filled: Batch, source: Tensor, returns: str) -> tuple[Tensor, Verdict]:
        """One discriminator pass over real and filled targets. The real logits are repeated for each sample."""
        size, real_width = real.targets.shape
        filled_width = filled.targets.shape[1]

        def both(first: Tensor, second: Tensor) -> Tensor:
            return torch.cat(
                [F.pad(part, (0, max(real_width, filled_width) - part.shape[1])) for part in (first, second)]
            )

        rows = torch.cat([torch.arange(size, device=source.device), source])
        targets, blanks = both(real.targets, filled.targets), both(real.blanks, filled.blanks)
        output = self.discriminator(real.context, real.context_mask, targets, blanks, rows)
        logits, states = output.logits[size:, :filled_width], output.states_before[size:, :filled_width]
        return output.logits[source, :real_width], self.verdict(logits, states, filled.blanks, returns)

    def _baseline(self, verdict: Verdict, reinforce: Reinforce) -> Tensor:
        if reinforce.baseline == "leave_one_out":
            return objectives.leave_one_out_baseline(verdict.returns, reinforce.num_samples)
        none = torch.zeros_like(verdict.returns)
        return {"critic": verdict.values, "moving_average": self.critic.average_return, "none": none}[
            reinforce.baseline
        ]


def _tally(values: Tensor, mask: Tensor) -> Tensor:
    return torch.stack([objectives.masked_mean(values.detach(), mask, count=1), mask.sum()])
