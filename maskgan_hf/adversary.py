"""The discriminator as a reward: its verdict on each of the generator's tokens, whichever tokenizer it reads with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from . import objectives
from .data.layouts import Batch, Example
from .data.pieces import spell_out
from .data.vocabulary import Vocabulary
from .decoding.policy import Samples
from .networks import MaskGANDiscriminator, MaskGANGenerator
from .rewards import Rewards, tally


class Verdict(NamedTuple):
    """What the discriminator makes of a batch."""

    judged: Tensor  # [B, T], where it has a say
    logits: Tensor  # [B, T] that each token is real
    states_before: Tensor | None = None  # [B, T, H], if it reads the generator's tokens from left to right

    def part(self, rows: Tensor | slice, width: int) -> "Verdict":
        states = None if self.states_before is None else self.states_before[rows, :width]
        return Verdict(self.judged[rows, :width], self.logits[rows, :width], states)


@dataclass(frozen=True)
class DiscriminatorReward:
    """`kind` is `log_d`, the paper's reward, or `gain`, what each token adds to the discriminator's logit.

    `vocabulary` is the gain, also of each token that was not drawn.
    """

    discriminator: MaskGANDiscriminator
    kind: str

    def __call__(self, samples: Samples) -> Rewards:
        real, filled = self._judge_both(samples)
        values = self.values(filled)
        loss = objectives.discriminator_loss(real.logits, filled.logits, real.judged, filled.judged, count=1)
        return Rewards(
            values,
            losses={"discriminator": loss},
            statistics={
                "reward": tally(values, filled.judged),
                "discriminator_loss": torch.stack([2 * loss.detach(), real.judged.sum() + filled.judged.sum()]),
                "discriminator_accuracy": tally(real.logits > 0, real.judged)
                + tally(filled.logits <= 0, filled.judged),
            },
            states_before=filled.states_before,
            alternatives=self._alternatives(filled, samples.chosen),
        )

    def judged(self, batch: Batch) -> Tensor:
        """[B, T]. The gain also takes in the kept text after a blank, where a bad join shows."""
        if self.kind != "log_d" and not self.discriminator.config.is_masked:
            return self.discriminator.backbone.layout.onward(batch)
        return batch.blanks

    def judge(self, batch: Batch, examples: Sequence[Example] | None = None) -> Verdict:
        """`examples` are those that the batch was made from, if the caller has them."""
        judged = self.judged(batch)
        output = self.discriminator(batch.context, batch.context_lengths, batch.targets, judged)
        return Verdict(judged, output.logits, output.states_before)

    def values(self, verdict: Verdict) -> Tensor:
        logits, judged = verdict.logits.detach(), verdict.judged
        if self.discriminator.config.reads_both_ways:  # each of its logits is about the whole text, as the last gain is
            each = logits if self.kind == "gain" else objectives.log_d_rewards(logits, judged)
            return objectives.mean_at_end(each, judged)
        if self.kind == "log_d":
            return objectives.log_d_rewards(logits, judged)
        return objectives.gain_rewards(logits, judged)

    def _alternatives(self, verdict: Verdict, chosen: Tensor) -> Tensor | None:
        if self.kind != "vocabulary":
            return None
        assert verdict.states_before is not None
        return self.discriminator.vocabulary_shares(verdict.states_before, chosen)

    def _judge_both(self, samples: Samples) -> tuple[Verdict, Verdict]:
        """In one pass, which encodes each context once. The verdict on a real row is repeated for each sample of it."""
        real, filled, source = samples.real, samples.filled, samples.source
        size, real_width, filled_width = len(real.targets), real.targets.shape[1], filled.targets.shape[1]
        judged = _stack_rows(self.judged(real), self.judged(filled))
        output = self.discriminator(
            real.context,
            real.context_lengths,
            targets=_stack_rows(real.targets, filled.targets),
            judged=judged,
            source=torch.cat([torch.arange(size, device=source.device), source]),
        )
        both = Verdict(judged, output.logits, output.states_before)
        return both.part(source, real_width), both.part(slice(size, None), filled_width)


@dataclass(frozen=True)
class TextDiscriminatorReward(DiscriminatorReward):
    """For a discriminator that reads text. `vocabulary` is the generator's."""

    generator: MaskGANGenerator
    vocabulary: Vocabulary

    def judged(self, batch: Batch) -> Tensor:
        return batch.blanks

    def judge(self, batch: Batch, examples: Sequence[Example] | None = None) -> Verdict:
        log_prob = None
        if self.discriminator.config.kind == "ratio":
            with torch.no_grad():
                log_prob = self.generator(*batch).log_prob
        return self._verdict(batch, log_prob, examples)

    def _judge_both(self, samples: Samples) -> tuple[Verdict, Verdict]:
        real = self.judge(samples.real)
        is_ratio = self.discriminator.config.kind == "ratio"
        filled = self._verdict(samples.filled, samples.log_prob if is_ratio else None)
        return real.part(samples.source, real.judged.shape[1]), filled

    def _verdict(self, batch: Batch, log_prob: Tensor | None, examples: Sequence[Example] | None = None) -> Verdict:
        """A token's logit is the evidence of all the pieces that are complete by then, less the [B, T] `log_prob`."""
        examples = examples or self.generator.backbone.layout.examples(batch)
        texts, token_ends = zip(*(spell_out(example, self.vocabulary) for example in examples))
        pieces = self.discriminator.read([filled.text for filled in texts], [filled.spans for filled in texts])
        of_written = pieces.by_owner(token_ends).to(batch.targets.device)
        rank = (batch.written.cumsum(1) - 1).clamp(min=0)
        shares = of_written.gather(1, rank).where(batch.written, 0.0)
        if log_prob is not None:
            shares = shares - log_prob
        return Verdict(batch.blanks, self.discriminator.scale * shares.cumsum(1))


def _stack_rows(first: Tensor, second: Tensor) -> Tensor:
    width = max(first.shape[1], second.shape[1])
    return torch.cat([F.pad(part, (0, width - part.shape[1])) for part in (first, second)])
