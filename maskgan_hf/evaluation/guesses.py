"""The pipeline's default call on short free blanks: how often its best guess is the true fill."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from ..data.masks import Masker
from ..data.syntax import Blank
from ..infilling.drafts import Draft
from ..infilling.filler import Filler, Request
from ..modeling import MaskGANModel
from ..networks import MaskGANGenerator
from .filling import as_prompt
from .passages import Passage, Reader, hold_out

_HIDDEN = 0.1
_MIDDLE = 0.5  # the weight at which the rivals are found
_RATIO_WEIGHTS = np.arange(1, 10) / 10
_OTHER_WEIGHTS = np.array([0.25, 0.5, 1.0, 2.0, 4.0, 8.0])


class Weighing(NamedTuple):
    weight: float
    hits: np.ndarray  # the exact fills of each passage at that weight


class Guesser:
    def __init__(self, windows: Sequence[list[int]], masker: Masker, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        short = replace(masker, strategy="spans", rates=(_HIDDEN, _HIDDEN), positions=(), hint_rate=0.0)
        self.passages = hold_out(
            [{"input_ids": window} for window in windows], short, seed=0, cut_at=Reader(tokenizer).separator
        )
        self.requests = [Request(as_prompt(passage, lambda _: Blank())) for passage in self.passages]

    @property
    def blanks(self) -> int:
        return sum(len(passage) // 2 for passage in self.passages)

    def hits(self, generator: MaskGANGenerator) -> np.ndarray:
        """The exact fills of each passage by this generator alone."""
        filler = Filler(generator, self.tokenizer, special_tokens=True)
        found = filler.draft(self.requests, filler.options({"do_sample": False, "num_return_sequences": 1}))
        return np.array([_exact(drafts[0], true) if drafts else 0 for drafts, true in zip(found, self.passages)])

    def best_weight(self, model: MaskGANModel) -> Weighing:
        """One search gives every rival's evidence, so that the weights can be tried without searching again."""
        filler = Filler(model, self.tokenizer, special_tokens=True)
        options = filler.options({"do_sample": False, "num_return_sequences": 1, "discriminator_weight": _MIDDLE})
        found = filler.draft(self.requests, replace(options, num_return_sequences=options.num_beams))
        weights = _RATIO_WEIGHTS if model.discriminator.config.kind == "ratio" else _OTHER_WEIGHTS

        hits = np.zeros((len(self.passages), len(weights)), dtype=int)
        for row, (drafts, true) in enumerate(zip(found, self.passages)):
            if drafts:
                evidence = [sum(answer.evidence for answer in draft.answers) for draft in drafts]
                scores = [draft.log_score for draft in drafts] + np.outer(weights - _MIDDLE, evidence)
                hits[row] = [_exact(drafts[best], true) for best in scores.argmax(1)]
        # A weight is judged with its neighbours, since a few lucky fills can lift any one of them.
        best = int(np.convolve(np.pad(hits.sum(0), 1, "edge"), np.ones(3), "valid").argmax())
        return Weighing(float(weights[best]), hits[:, best])


def lead(hits: np.ndarray, rival: np.ndarray) -> float:
    """By how many standard errors the first are ahead, passage by passage."""
    differences = hits - rival
    return float(differences.sum() / max(np.sqrt(np.square(differences).sum()), 1))


def _exact(draft: Draft, true: Passage) -> int:
    return sum(text.strip() == fill.strip() for text, fill in zip(draft.texts, true[1::2]))
