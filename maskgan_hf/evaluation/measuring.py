"""A quick evaluation of one model, for the checks during training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from ..data.masks import Masker
from ..modeling import MaskGANModel
from ..networks import MaskGANGenerator
from .filling import PassageFiller, Sampling
from .judges import Judge, judged
from .passages import Passage, bracketed, hold_out
from .sweep import assess, bootstrap_weights, headline, resampled_headlines, sweep

_SHOWN, _RESAMPLES = 3, 200
_IN_WHOLE_WORDS = {"contiguous": "phrase", "random": "spans"}  # the judge has its own tokens, and knows no half words


@dataclass(frozen=True)
class Measurement:
    windows: int
    perplexity: float  # the generator's own, of the true fills
    # At temperature 1:
    variety: float  # as a share of the real text's
    judge_perplexity: float | None
    join_loss: float | None
    samples: list[str]  # a few passages, with their fills in brackets
    # Where the fills are as varied as the real text, or None if they never are:
    temperature: float | None
    headline: float | None
    margin: float  # two standard errors of the headline, as a share of it

    def figures(self) -> dict[str, float]:
        return {name: value for name, value in asdict(self).items() if isinstance(value, int | float)}


def held_out_passages(
    windows: Sequence[Mapping[str, Any]],
    masker: Masker,
    model: MaskGANModel | MaskGANGenerator,
    tokenizer: PreTrainedTokenizerBase,
    sampling: Sampling = "pipeline",
) -> list[Passage]:
    """The windows with whole words hidden, less those that the model cannot fill."""
    filler = PassageFiller(model, tokenizer, sampling)
    masker = replace(masker, strategy=_IN_WHOLE_WORDS.get(masker.strategy, masker.strategy))
    passages = hold_out(windows, masker, seed=0, cut_at=filler.unwritable_token)
    return [passage for passage in passages if filler.can_fill(passage)]


def measure(
    model: MaskGANModel | MaskGANGenerator,
    tokenizer: PreTrainedTokenizerBase,
    passages: Sequence[Passage],
    judge: Judge,
    last_temperature: float = 1.0,
    sampling: Sampling = "pipeline",
) -> Measurement:
    """Of a model in eval mode. The search for the headline starts from the temperature at which it was last found."""
    filler = PassageFiller(model, tokenizer, sampling)
    real = assess(passages, judge)
    points = sweep(filler, real, judge, [1.0, round(last_temperature, 1)])
    untempered = next(point for point in points if point.temperature == 1.0)
    found = headline(points, real)
    resampled = resampled_headlines(points, real, bootstrap_weights(len(passages), seed=0, resamples=_RESAMPLES))
    return Measurement(
        windows=len(passages),
        perplexity=filler.perplexity(passages),
        variety=untempered.variety / real.variety,
        **judged(untempered.losses),
        samples=[bracketed(passage) for passage in untempered.passages[:_SHOWN]],
        temperature=found.temperature if found else None,
        headline=found.judge_perplexity if found else None,
        margin=math.expm1(2 * np.log(resampled).std()),
    )
