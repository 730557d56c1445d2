"""Left-to-right language models that score passages: a pretrained one, or a small LSTM trained on the spot."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    get_linear_schedule_with_warmup,
)

from .. import objectives
from ..backbones import for_scoring
from ..data.layouts import NO_TOKEN, Batch, pad
from ..data.tokenization import train_tokenizer
from ..loading import check_model_name
from ..networks import MaskGANGenerator
from ..quoting import public_name
from ..saving import load_tokenizer
from .passages import Passage, Reader

_LOGITS_AT_ONCE = 2**24
_BATCH, _WIDTH = 64, 128
_FEWEST_TOKENS, _MOST_TOKENS, _CHARACTERS_PER_ENTRY = 300, 4000, 200  # of a trained judge's vocabulary
_MOST_EPOCHS = 5


class Losses(NamedTuple):
    """One passage's losses in nats, from its first blank on."""

    parts: list[list[float]]  # of each token of each part; empty for the text before the first blank

    @property
    def fills(self) -> list[float]:
        return list(chain(*self.parts[1::2]))

    @property
    def onward(self) -> list[float]:
        return list(chain(*self.parts))

    @property
    def joins(self) -> list[float]:
        """Of the first kept token after each blank."""
        return [part[0] for part in self.parts[2::2] if part]


def judged(losses: Sequence[Losses]) -> dict[str, float | None]:
    joins = list(chain(*(passage.joins for passage in losses)))
    return {
        "judge_perplexity": math.exp(fmean(chain(*(passage.onward for passage in losses)))),
        "join_loss": fmean(joins) if joins else None,
    }


class Judge(ABC):
    def __init__(self, model: PreTrainedModel, reader: Reader, name: str) -> None:
        self.model, self.reader, self.name = model, reader, name
        # The real passages and the headline's are each scored for several metrics.
        self._losses_of = lru_cache(8)(self._losses)

    @abstractmethod
    def log_probs(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        """[B, T] right-padded tokens -> [B, T], right wherever `wanted` is true."""

    @abstractmethod
    def states(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        """[B, T] -> [B, T, H], the hidden state after each token."""

    def losses(self, passages: Sequence[Passage]) -> list[Losses]:
        return self._losses_of(tuple(map(tuple, passages)))

    @torch.no_grad()
    def _losses(self, passages: Sequence[Passage]) -> list[Losses]:
        parts = [[self.reader.tokens(part) for part in passage] for passage in passages]
        found = {}
        for rows, tokens, lengths in self._batches([list(chain(*row)) for row in parts]):
            starts = torch.tensor([len(parts[row][0]) for row in rows], device=tokens.device)
            places = torch.arange(tokens.shape[1], device=tokens.device)
            log_probs = self.log_probs(tokens, (places >= starts[:, None]) & (places < lengths[:, None]))
            for row, values in zip(rows, (-log_probs).tolist()):
                ends = accumulate(len(part) for part in parts[row])
                found[row] = Losses([[], *(values[start:end] for start, end in pairwise(ends))])
        return [found[row] for row in range(len(parts))]

    @torch.no_grad()
    def features(self, texts: Sequence[str]) -> Tensor:
        """[N, H], the state after each text."""
        features: dict[int, Tensor] = {}
        for rows, tokens, lengths in self._batches(list(map(self.reader.tokens, texts))):
            last = F.one_hot((lengths - 1).clamp(min=0), tokens.shape[1]).bool()
            features |= dict(zip(rows, self.states(tokens, last)[last].float().cpu()))
        return torch.stack([features[row] for row in range(len(texts))])

    def _batches(self, rows: list[list[int]]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
        """The numbers, padded tokens and lengths of rows of like length."""
        order = sorted(range(len(rows)), key=lambda row: -len(rows[row]))
        while order:
            size = max(_LOGITS_AT_ONCE // len(self.reader.vocabulary.pieces) // (len(rows[order[0]]) + 1), 1)
            chunk, order = order[:size], order[size:]
            lengths = torch.tensor([len(rows[row]) for row in chunk], device=self.model.device)
            yield chunk, pad([rows[row] or [0] for row in chunk]).to(self.model.device), lengths


class CausalJudge(Judge):
    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, name: str) -> None:
        super().__init__(model.eval(), Reader(tokenizer), name)
        self.start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        if self.start is None:
            raise ValueError(f"{name} cannot judge: its tokenizer has no token to start a text with.")

    def log_probs(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        logits = self.model(F.pad(tokens[:, :-1], (1, 0), value=self.start), use_cache=False).logits
        return -F.cross_entropy(logits.flatten(0, 1).float(), tokens.flatten(), reduction="none").view_as(tokens)

    def states(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        return self.model.base_model(F.pad(tokens, (1, 0), value=self.start), use_cache=False)[0][:, 1:]


class LSTMJudge(Judge):
    def __init__(self, model: MaskGANGenerator, tokenizer: PreTrainedTokenizerBase, name: str) -> None:
        super().__init__(model.eval(), Reader(tokenizer, model.config.reserved_ids), name)

    def log_probs(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        nothing = torch.full_like(tokens, NO_TOKEN)
        return self.model.score(None, Batch(tokens, wanted, tokens, wanted, nothing, nothing))

    def states(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        return self.model.backbone(None, tokens, F.pad(wanted, (1, 0)))[:, 1:]


def check_judge(name: str) -> PreTrainedConfig:
    """Any causal language model will do, or an LSTM that was trained through the language-model stage alone."""
    check_model_name(name)
    config = AutoConfig.from_pretrained(name)
    if config.model_type.startswith("maskgan"):
        own = getattr(config, "generator_config", config)
        if getattr(own, "trained", True) or own.base_config:
            raise ValueError(f"{name} cannot judge: it fills blanks. Train a judge with lm_steps and no other stage.")
    elif not _is_causal(config):
        raise ValueError(f"{name} cannot judge: it is not a causal language model, as gpt2 is.")
    return config


def load_judge(name: str, device: torch.device) -> Judge:
    config, tokenizer = check_judge(name), load_tokenizer(name)
    if tokenizer is None:
        raise ValueError(f"{name} cannot judge: it has no tokenizer. Save one beside it.")
    if config.model_type.startswith("maskgan"):
        return LSTMJudge(MaskGANGenerator.from_pretrained(name).to(device), tokenizer, public_name(name))
    # Not `load_model`, which refuses what cannot be a backbone. A judge may be any causal model, such as Mamba.
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return CausalJudge(for_scoring(model).to(device), tokenizer, public_name(name))


def _is_causal(config: PreTrainedConfig) -> bool:
    if config.is_encoder_decoder:
        return False
    if not config.architectures:  # nothing says that it is not
        return True
    return any(name.endswith(("CausalLM", "LMHeadModel")) for name in config.architectures)


def tokenizer_for(texts: Sequence[str]) -> PreTrainedTokenizerBase:
    """Small enough that a language model sees most of its tokens often."""
    characters = sum(len(text) for text in texts)
    size = min(max(characters // _CHARACTERS_PER_ENTRY, _FEWEST_TOKENS), _MOST_TOKENS)
    return train_tokenizer(texts, "bpe", size)


def train_judge(
    passages: Sequence[Passage], tokenizer: PreTrainedTokenizerBase, steps: int, seed: int, device: torch.device
) -> LSTMJudge:
    """A fresh LSTM that has learned the passages' fills, for `steps` or five passes. Leaves the global RNG alone."""
    with _seeded(seed, device), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        settings = {"hidden_size": _WIDTH, "num_layers": 1, "look_ahead": False, "dropout": 0.1}
        judge = LSTMJudge(MaskGANGenerator.from_backbone("lstm", tokenizer, **settings).to(device), tokenizer, "")
        lessons = [_lesson(passage, judge.reader) for passage in passages]
        epochs = [torch.randperm(len(lessons)).split(_BATCH) for _ in range(_MOST_EPOCHS)]
        batches = list(chain(*epochs))[:steps]

        judge.model.train()
        optimizer = torch.optim.AdamW(judge.model.parameters(), 1e-2, weight_decay=0.1, fused=True)
        schedule = get_linear_schedule_with_warmup(optimizer, math.ceil(len(batches) / 20), len(batches))
        for batch in batches:
            rows = [lessons[row] for row in batch.tolist()]
            tokens = pad([row.tokens for row in rows]).to(device)
            in_fill = pad([row.in_fill for row in rows]).bool().to(device)
            objectives.mle_loss(judge.log_probs(tokens, in_fill), in_fill).backward()
            torch.nn.utils.clip_grad_norm_(judge.model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    judge.model.eval()
    judge.name = f"an LSTM 1 x {_WIDTH} trained here for {len(batches):,} steps on {len(lessons):,} windows"
    return judge


class _Lesson(NamedTuple):
    tokens: list[int]
    in_fill: list[bool]


def _lesson(passage: Passage, reader: Reader) -> _Lesson:
    """A passage up to the end of its last fill."""
    lesson = _Lesson([], [])
    for index, part in enumerate(passage[:-1]):
        tokens = reader.tokens(part)
        lesson.tokens.extend(tokens)
        lesson.in_fill.extend([index % 2 == 1] * len(tokens))
    return lesson


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the CPU and this device, and puts their random states back afterwards."""
    if device.type == "cpu":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    else:
        with torch.random.fork_rng(devices=[device], device_type=device.type):
            torch.manual_seed(seed)
            yield


def judge_of_texts(texts: Sequence[str], steps: int, seed: int, device: torch.device) -> LSTMJudge:
    return train_judge([["", text, ""] for text in texts], tokenizer_for(texts), steps, seed, device)


def windows_needed(steps: int) -> int:
    """The most windows that so many steps can read."""
    return steps * _BATCH
