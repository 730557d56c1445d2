"""Settling what the pipeline's default call will do, so that no run makes it worse.

That call searches. It does so with the generator from before sharpening and adversarial updates, unless the last one
guesses better beyond doubt. The discriminator gets the weight that guesses best.
"""

from typing import NamedTuple

from accelerate.utils import broadcast_object_list
from transformers import PreTrainedTokenizerBase

from ..evaluation.guesses import Guesser, lead
from ..modeling import MaskGANModel
from .arguments import MaskGANTrainingArguments
from .batches import Batches, Windows, spread
from .quality import FEWEST_WINDOWS
from .sharding import Weights

_MOST_WINDOWS = 400
_BEYOND_DOUBT = 2.0  # standard errors


class _Settled(NamedTuple):
    searches_with_last: bool
    weight: float
    outcome: str


class DefaultCall:
    def __init__(
        self,
        args: MaskGANTrainingArguments,
        weights: Weights,
        tokenizer: PreTrainedTokenizerBase,
        batches: Batches,
        validation: Windows | None,
    ) -> None:
        self.args, self.weights, self.model = args, weights, weights.model
        self.tokenizer, self.batches, self.validation = tokenizer, batches, validation

    def settle(self) -> str:
        """Gives what it found, in words. The first process measures, and all follow it."""
        model, config = self.model, self.model.discriminator.config
        has_choice = model.discriminator.can_judge and model.discriminator_reward is not None
        guesser = self._guesser() if has_choice or model.search_generator is not None else None
        if guesser is None:
            if config.kind != "ratio":  # any weight that it has was fitted for another generator
                config.weight = 0.0
            return ""

        def measure() -> _Settled | None:
            return _measure(model, guesser, has_choice) if self.args.process_index == 0 else None

        (settled,) = broadcast_object_list([self.weights.measure(model, measure)])
        config.weight = settled.weight
        model.generator.config.fill_defaults.pop("discriminator_weight", None)
        if settled.searches_with_last:
            model.drop_search_generator()
        return settled.outcome

    def _guesser(self) -> Guesser | None:
        """None without enough validation windows."""
        if self.validation is None or not self.args.quality_steps:
            return None
        windows = spread(self.validation, min(self.args.quality_samples or 0, _MOST_WINDOWS))
        guesser = Guesser([window["input_ids"] for window in windows], self.batches.masker, self.tokenizer)
        return guesser if len(guesser.passages) >= FEWEST_WINDOWS else None


def _measure(model: MaskGANModel, guesser: Guesser, has_choice: bool) -> _Settled:
    hits, searches_with_last = guesser.hits(model.generator), True
    outcome = f"Of {guesser.blanks:,} short validation blanks, a search fills {hits.sum():,} exactly."
    if model.search_generator is not None:
        earlier = guesser.hits(model.search_generator)
        searches_with_last = lead(hits, earlier) > _BEYOND_DOUBT
        outcome = (
            f"Of {guesser.blanks:,} short validation blanks, a search fills {earlier.sum():,} exactly with the "
            f"generator from before that stage, and {hits.sum():,} with the last. So it uses the "
            f"{'last' if searches_with_last else 'earlier one'}."
        )
        if searches_with_last:
            model.drop_search_generator()
        else:
            hits = earlier
    if not has_choice:
        return _Settled(searches_with_last, 0.0, outcome)

    weight, chosen = guesser.best_weight(model)
    # A pretrained discriminator nearly always helps, so it need not prove that beyond doubt.
    if lead(chosen, hits) > (0 if model.discriminator.config.kind == "ratio" else _BEYOND_DOUBT):
        outcome += f" With the discriminator choosing, at a weight of {weight:g}, it fills {chosen.sum():,}."
        return _Settled(searches_with_last, weight, outcome)
    outcome += f" The discriminator's choices fill {chosen.sum():,}, which is no clear gain, so it does not choose."
    return _Settled(searches_with_last, 0.0, outcome)
