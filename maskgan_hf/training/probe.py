"""Fixed training windows, on which to see that the model's numbers are sane, and to count its tokens."""

import math
from itertools import islice

import torch
from accelerate.utils import broadcast

from ..modeling import Stage
from .batches import Batches, Loaded, Windows, spread
from .frequencies import fit_frequency_bias
from .sharding import Weights

_WINDOWS = 16
_TIMES_WORSE = 10
_RATE_OF = {"lm": "lm_learning_rate", "mle": "learning_rate", "adversarial": "generator_learning_rate"}


class Probe:
    def __init__(self, weights: Weights, batches: Batches, windows: Windows) -> None:
        self.model, self.weights, self.batches = weights.model, weights, batches
        self.windows, self.loaded = windows, Loaded(list(islice(windows, _WINDOWS)))

    def loss(self, stage: Stage) -> float:
        """The generator's cross-entropy on the true fills, or in the `lm` stage on the whole windows."""
        generator = self.model.generator
        batch = self.batches.for_evaluation(self.loaded, hide_all=stage == "lm").to(generator.device)

        def log_prob() -> torch.Tensor:
            return generator.score(None if stage == "lm" else generator.encode(batch), batch)

        return float(-self.weights.measure(generator, log_prob).sum() / batch.blanks.sum().clamp(min=1))

    def correct_frequencies(self, size: int) -> None:
        """On so many windows. Every process ends with the first one's bias."""
        generator = self.model.generator
        rows = spread(self.windows, size)
        parts = [Loaded(rows[start : start + _WINDOWS]) for start in range(0, len(rows), _WINDOWS)]
        batches = (self.batches.for_evaluation(part).to(generator.device) for part in parts)
        self.weights.measure(generator, lambda: fit_frequency_bias(generator, batches))
        generator.frequency_bias.copy_(broadcast(generator.frequency_bias))

    def refuse_divergence(self, stage: Stage, step: int, loss: float, start_loss: float) -> None:
        """A run has diverged if its perplexity is ten times that of its stage's start, and of a uniform guess."""
        config = self.model.generator.config
        limit = max(math.log(config.vocab_size), start_loss) + math.log(_TIMES_WORSE)
        if not loss <= limit * max(config.sharpness, 1):  # NaN too
            raise FloatingPointError(
                f"Training diverged in the {stage} stage: by step {step:,} the generator's loss had gone from "
                f"{start_loss:.3g} to {loss:.3g} nats a token, far worse than guessing. Lower {_RATE_OF[stage]}."
            )

    def refuse_overflow(self) -> None:
        """For fp16. Loss scaling guards the gradients, but nothing guards a backbone's activations."""
        discriminator = self.model.discriminator_reward
        fits = math.isfinite(self.loss("mle"))
        if fits and discriminator is not None:
            batch = self.batches.for_evaluation(self.loaded).to(self.model.generator.device)
            verdict = self.weights.measure(self.model, lambda: discriminator.judge(batch))
            fits = bool(verdict.logits[verdict.judged].isfinite().all())
        if not fits:
            raise ValueError(
                f"{self.model.generator.backbone.description} overflows in fp16: its loss on the first windows is not "
                "finite. Use bf16 in place of fp16, or neither."
            )
