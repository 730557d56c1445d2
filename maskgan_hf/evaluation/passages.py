"""Held-out text with blanks, as strings, and how a tokenizer reads it."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from random import Random
from typing import Any

import regex
from transformers import PreTrainedTokenizerBase

from ..data.layouts import Example
from ..data.masks import Masker
from ..data.vocabulary import WORD_CHARACTER, Vocabulary, unknown_id

# Kept text, a fill, kept text, and so on to kept text. Each part has its own spaces, so they join with nothing.
Passage = Sequence[str]

_WORD = regex.compile(rf"</?\w+>|{WORD_CHARACTER.pattern}+|\S")


def words(text: str) -> list[str]:
    """Words and punctuation marks. In a script without spaces, characters."""
    return _WORD.findall(text)


def fills_of(passages: Iterable[Passage]) -> list[str]:
    return [fill for passage in passages for fill in passage[1::2]]


def with_fills(passage: Passage, fills: Sequence[str]) -> Passage:
    return [*chain(*zip(passage[::2], fills)), passage[-1]]


def bracketed(passage: Passage) -> str:
    return "".join(with_fills(passage, [f"[{fill}]" for fill in passage[1::2]])).replace("[ ", " [").strip()


def hold_out(windows: Sequence[list[int]], masker: Masker, seed: int) -> list[Passage]:
    """Each window with its blanks marked, unless one would hide nothing but a space."""
    passages: list[Passage] = []
    for index, window in enumerate(windows):
        kept, fills, *_ = masker(window, Random(f"{seed} {index}"))
        passage = list(map(masker.vocabulary.decode, [*chain(*zip(kept, fills)), kept[-1]]))
        if fills and all(map(str.strip, passage[1::2])):
            passages.append(passage)
    return passages


class Reader:
    """Passages as one tokenizer's ids. A part is read alone, so no token lies across the edge of a blank.

    Windows can hold the unknown token and the one between rows. Unless `reserved`, their spellings stand for them.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, reserved: Collection[int] = ()) -> None:
        self.vocabulary = Vocabulary(tokenizer)
        ids: set[Any] = {unknown_id(tokenizer), tokenizer.eos_token_id} - {None, *reserved}
        self.separator = tokenizer.eos_token_id if tokenizer.eos_token_id in ids else None
        self._special = {self.vocabulary.decode([token]).strip(): token for token in ids}
        self._splitter = re.compile(f"({'|'.join(map(re.escape, self._special)) or '(?!)'})")
        self.tokens = lru_cache(2**17)(self._tokens)

    def example(self, passage: Passage) -> Example:
        parts = list(map(self.tokens, passage))
        return Example(parts[::2], parts[1::2], [0] * (len(parts) // 2))

    def _tokens(self, text: str) -> list[int]:
        tokens: list[int] = []
        for index, part in enumerate(self._splitter.split(text)):
            tokens += [self._special[part]] if index % 2 else self.vocabulary.encode(part, glued=True)
        return tokens
