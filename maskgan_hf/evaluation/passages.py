"""Held-out text with blanks, as strings, and how a tokenizer reads it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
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
    return _interleaved(passage[::2], fills)


def bracketed(passage: Passage) -> str:
    marked = with_fills(passage, [f"[{fill}]" for fill in passage[1::2]])
    return "".join(marked).replace("[ ", " [").strip()


def hold_out(
    windows: Sequence[Mapping[str, Any]], masker: Masker, seed: int, cut_at: int | None = None
) -> list[Passage]:
    """Each window with its blanks marked, unless one would hide nothing but a space.

    A window has `input_ids`, and may have the `edges` of its own blanks. Of any other that holds the token `cut_at`,
    only the longest stretch without it is used.
    """
    decode, passages = masker.vocabulary.decode, []
    for index, window in enumerate(windows):
        tokens, edges = window["input_ids"], window.get("edges") or ()
        if not edges:
            stretches = [list(run) for is_cut, run in groupby(tokens, lambda token: token == cut_at) if not is_cut]
            tokens = max(stretches, key=len, default=[])
        if not tokens:
            continue
        example = masker(tokens, Random(f"{seed} {index}"), edges)
        fills = [decode(fill) for fill in example.fills]
        if fills and all(fill.strip() for fill in fills):
            passages.append(_interleaved([decode(kept) for kept in example.kept], fills))
    return passages


def _interleaved(kept: Sequence[str], fills: Sequence[str]) -> Passage:
    parts = [kept[0]]
    for fill, after in zip(fills, kept[1:], strict=True):
        parts += [fill, after]
    return parts


class Reader:
    """Passages as one tokenizer's ids. A part is read alone, so no token lies across the edge of a blank.

    Windows can hold the unknown token and the one between rows. Unless `reserved`, their spellings stand for them.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, reserved: Collection[int] = ()) -> None:
        self.vocabulary = Vocabulary(tokenizer)
        special = (unknown_id(tokenizer), tokenizer.eos_token_id)
        ids = [token for token in special if token is not None and token not in reserved]
        self.separator: int | None = tokenizer.eos_token_id if tokenizer.eos_token_id in ids else None
        self._special = {self.vocabulary.decode([token]).strip(): token for token in ids}
        self._splitter = re.compile(f"({'|'.join(map(re.escape, self._special))})")
        self.tokens = lru_cache(2**17)(self._tokens)

    def example(self, passage: Passage) -> Example:
        parts = [self.tokens(part) for part in passage]
        kept, fills = parts[::2], parts[1::2]
        return Example(kept, fills, hints=[0] * len(fills))

    def _tokens(self, text: str) -> list[int]:
        tokens: list[int] = []
        for part in self._splitter.split(text) if self._special else [text]:
            if part in self._special:
                tokens.append(self._special[part])
            else:
                tokens += self.vocabulary.encode(part, glued=True)
        return tokens
