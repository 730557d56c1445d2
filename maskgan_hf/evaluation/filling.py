"""Filling the blanks of passages: as the pipeline does for its users, or with the policy's plain samples."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, get_args

import torch
from transformers import PreTrainedTokenizerBase

from ..data.layouts import Batch
from ..data.syntax import Blank, Prompt
from ..infilling.filler import Filler, Request
from ..infilling.options import FillOptions
from ..modeling import MaskGANModel
from ..networks import MaskGANGenerator
from .passages import Passage, Reader, with_fills

Sampling = Literal["pipeline", "policy"]

_LOGITS_AT_ONCE, _MOST_ROWS = 2**21, 512
_HIGHEST_LOSS = 700  # the perplexity of a collapsed generator would overflow


class PassageFiller:
    """Fills the same passages again and again with the same random numbers, and leaves the global RNG alone."""

    def __init__(
        self,
        model: MaskGANModel | MaskGANGenerator,
        tokenizer: PreTrainedTokenizerBase,
        sampling: Sampling = "pipeline",
        seed: int = 0,
    ) -> None:
        if sampling not in get_args(Sampling):
            raise ValueError(f"sampling is {sampling!r}; it must be one of {', '.join(get_args(Sampling))}.")
        self.sampling, self.seed = sampling, seed
        self.generator = model.generator if isinstance(model, MaskGANModel) else model
        self.layout = self.generator.backbone.layout
        self.filler = Filler(model, tokenizer, special_tokens=True)
        self.reader = Reader(tokenizer, self.generator.config.reserved_ids)
        self._rows_at_once = max(min(_LOGITS_AT_ONCE // self.generator.config.vocab_size, _MOST_ROWS), 1)

    @property
    def has_discriminator(self) -> bool:
        return self.filler.has_discriminator

    @property
    def can_rerank(self) -> bool:
        return self.sampling == "pipeline" and self.has_discriminator

    @property
    def usual_candidates(self) -> int:
        """A pretrained discriminator takes a pass for each token of each sample, which would be hours on a CPU."""
        reward = self.filler.reward
        return 1 if reward is None or reward.discriminator.config.kind == "ratio" else 8

    @property
    def unwritable_token(self) -> int | None:
        """The token between the rows of a stream, which the pipeline never writes."""
        return self.reader.separator if self.sampling == "pipeline" else None

    def can_fill(self, passage: Passage) -> bool:
        fills = self.reader.example(passage).fills
        return all(fills) and len(fills) <= self.layout.max_blanks

    @torch.no_grad()
    def fill(self, passages: Sequence[Passage], temperature: float, num_candidates: int = 1) -> list[Passage]:
        """With `num_candidates`, the pipeline lets the discriminator choose among that many samples."""
        if self.sampling == "policy":
            return self._from_policy(passages, temperature)
        options = FillOptions(
            do_sample=True,
            temperature=temperature,
            top_k=0,
            num_candidates=num_candidates,
            batch_size=self._rows_at_once,
        )
        requests = [Request(as_prompt(passage, self._blank)) for passage in passages]
        # The pipeline's own seed would give equal prompts equal fills, and unconditional prompts are all equal.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            results = self.filler.fill(requests, options)

        # Models are compared passage by passage, so one whose rules could not be met is not left out.
        unfilled = [passage for passage, found in zip(passages, results) if not found]
        stand_ins = iter(self._from_policy(unfilled, temperature))
        filled = []
        for passage, found in zip(passages, results):
            if found:
                filled.append(_with_own_spaces(passage, [fill["text"] for fill in found[0]["fills"]]))
            else:
                filled.append(next(stand_ins))
        return filled

    @torch.no_grad()
    def perplexity(self, passages: Sequence[Passage]) -> float:
        """Of the true fills, for each of the model's own tokens."""
        loss, tokens = 0.0, 0
        for batch in self._batches(passages):
            loss -= self.generator(*batch).log_prob.sum().item()
            tokens += int(batch.blanks.sum())
        return math.exp(min(loss / tokens, _HIGHEST_LOSS))

    def _blank(self, true_fill: str) -> Blank:
        if self.layout.chooses_length:
            return Blank()
        # Where the space before a word is a token of its own, it is now part of the kept text.
        text = true_fill.rstrip() if self.reader.vocabulary.space_leads else true_fill.strip()
        return Blank(tokens=len(self.reader.tokens(text)))

    def _from_policy(self, passages: Sequence[Passage], temperature: float) -> list[Passage]:
        random = torch.Generator().manual_seed(self.seed)
        rows: list[list[list[int]]] = []
        for batch in self._batches(passages):
            size, steps = len(batch.targets), batch.targets.shape[1] + self.generator.config.window_length
            noise = torch.rand(size, steps, generator=random).to(batch.targets.device)
            rows += self.generator.sample(batch, temperature=temperature, noise=noise).filled.fills()
        filled = []
        for passage, fills in zip(passages, rows):
            texts = [self.reader.vocabulary.decode(fill) for fill in fills]
            # Where a tokenizer has no token for the text between two blanks, they come back as one.
            merged = len(passage) // 2 - len(texts)
            filled.append(with_fills(passage, texts + [""] * merged))
        return filled

    def _batches(self, passages: Sequence[Passage]) -> Iterator[Batch]:
        for start in range(0, len(passages), self._rows_at_once):
            examples = [self.reader.example(passage) for passage in passages[start : start + self._rows_at_once]]
            yield self.layout.batch(examples).to(self.generator.device)


def as_prompt(passage: Passage, blank_for: Callable[[str], Blank]) -> Prompt:
    """As a user would write it: the spaces around a blank belong to the kept text."""
    kept, blanks = list(passage[::2]), []
    for index, true_fill in enumerate(passage[1::2]):
        before, after = _edge_spaces(true_fill)
        kept[index] += before
        kept[index + 1] = after + kept[index + 1]
        blanks.append(blank_for(true_fill))
    return Prompt(kept, blanks)


def _edge_spaces(fill: str) -> tuple[str, str]:
    return fill.removesuffix(fill.lstrip()), fill.removeprefix(fill.rstrip())


def _with_own_spaces(passage: Passage, texts: Sequence[str]) -> Passage:
    """The passage with these fills, each between the spaces that the true one had."""
    fills = []
    for true_fill, text in zip(passage[1::2], texts, strict=True):
        before, after = _edge_spaces(true_fill)
        fills.append(before + text + after)
    return with_fills(passage, fills)
