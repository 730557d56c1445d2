"""Logistic regressions that tell real passages from filled ones. No training has seen them, to learn to fool them."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any

import numpy as np
import torch
from transformers import AutoModel

from ..backbones import for_scoring
from ..loading import check_model_name
from ..quoting import public_name
from ..saving import load_tokenizer
from .judges import Losses
from .passages import Passage, words
from .variety import ngrams

_PENALTY = 10.0  # on half the squared weights, against the summed loss
_STATES_PENALTY = 300.0  # there are nearly as many of those features as texts
_TEXTS_AT_ONCE = 64


def detector_accuracy(
    real: Sequence[Passage], filled: Sequence[Passage], real_losses: Sequence[Losses], filled_losses: Sequence[Losses]
) -> float:
    """By the words of the fills, and the judge's losses."""
    # Imported here, since training evaluates without a detector and need not wait for them.
    from scipy import sparse
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import scale

    counts = CountVectorizer(analyzer=phrases).fit_transform([*real, *filled])
    numbers = scale([measures(losses) for losses in (*real_losses, *filled_losses)])
    constant = np.ones((len(numbers), 1))  # an intercept that is penalised like any other weight
    return _held_out_accuracy(sparse.hstack([counts, numbers, constant], format="csr"), _PENALTY)


class Encoder:
    """A pretrained model of any family, whose frozen states a second detector reads."""

    def __init__(self, name: str, device: torch.device) -> None:
        check_model_name(name)
        self.name = public_name(name)
        self.model = for_scoring(AutoModel.from_pretrained(name, dtype=torch.float32)).to(device)
        tokenizer = load_tokenizer(name)
        if tokenizer is None or tokenizer.mask_token_id is None or self.model.config.is_encoder_decoder:
            raise ValueError(f"{name} cannot be the detector: it is no encoder with a tokenizer, as BERT is.")
        self.tokenizer = tokenizer
        self._features_of = lru_cache(2)(self._features)  # the real passages come again for every curve

    def detector_accuracy(self, real: Sequence[Passage], filled: Sequence[Passage]) -> float:
        from sklearn.preprocessing import scale

        features = np.vstack([self._features_of(tuple(map("".join, passages))) for passages in (real, filled)])
        return _held_out_accuracy(scale(features), _STATES_PENALTY)

    @torch.no_grad()
    def _features(self, texts: tuple[str, ...]) -> np.ndarray:
        """[N, H], the mean of each text's last states."""
        means = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = list(texts[start : start + _TEXTS_AT_ONCE])
            inputs = self.tokenizer(part, padding=True, truncation=True, return_tensors="pt").to(self.model.device)
            mask = inputs["attention_mask"][..., None]
            means.append((self.model(**inputs)[0] * mask).sum(1) / mask.sum(1))
        return torch.cat(means).cpu().double().numpy()


def _held_out_accuracy(features: Any, penalty: float) -> float:
    """The real rows come first. It learns from half of the pairs and is scored on the rest. Chance is 0.5."""
    from sklearn.linear_model import LogisticRegression

    rows, pairs = np.arange(features.shape[0]), features.shape[0] // 2
    if pairs < 2:
        raise ValueError(f"The detector learns from some pairs and is scored on others, so it needs 2, not {pairs}.")
    is_real, taught = rows < pairs, rows % pairs < pairs // 2
    model = LogisticRegression(C=1 / penalty, fit_intercept=False, tol=1e-6, max_iter=1000)
    model.fit(features[taught], is_real[taught])
    return float(model.score(features[~taught], is_real[~taught]))


def phrases(passage: Passage) -> list[tuple[str, ...]]:
    """The words of the fills, and their pairs, with the kept word on either side."""
    found = []
    for before, fill, after in zip(passage[::2], passage[1::2], passage[2::2]):
        own = words(fill)
        found += ngrams(own, 1) + ngrams(words(before)[-1:] + own + words(after)[:1], 2)
    return found


def measures(losses: Losses) -> list[float]:
    """What the judge made of a passage."""
    fills = losses.fills or [0.0]
    return [fmean(fills), max(fills), len(fills), fmean(losses.joins or [0.0]), fmean(losses.onward or [0.0])]
