"""Ruling out most of what a `Form` forbids in one go, by asking it about each shape of token and not each token.

A token's *shape* is its text with each kind of character replaced by one stand-in: " Cats," has the shape " a,".
A vocabulary of 50,000 tokens has a few hundred shapes.
"""

import re
from functools import cache, lru_cache

import torch
from torch import Tensor

from ..data.vocabulary import JOINERS, Vocabulary
from .patterns import PatternForm
from .rules import CLOSERS, OPENERS, SENTENCE_ENDS, STOPS, Form, Progress, writable

# Stand-ins for UTF-8's continuation and lead bytes. Every sequence of them is a letter.
_BYTE_SHAPES = bytes(range(0x80)) + b"\xa0" * 0x40 + b"\xc3" * 0x20 + b"\xe4" * 0x10 + b"\xf0" * 0x10
_KINDS_OF_MARK = (STOPS, SENTENCE_ENDS, OPENERS, CLOSERS, JOINERS)
_STAND_INS = ",!()'/*"
_UNPRINTED = re.compile(rb"[\0\t\n]")
_REPEATS = re.compile(rb"([a,.!*/])\1+")


class TokenMasks:
    def __init__(self, vocabulary: Vocabulary, vocab_size: int) -> None:
        token_shapes = [b""] * vocab_size  # no form allows this one
        for token, piece in enumerate(vocabulary.pieces):
            if token not in vocabulary.special_ids:
                token_shapes[token] = _shape(piece)
        self._shapes = sorted(set(token_shapes))
        numbers = {shape: number for number, shape in enumerate(self._shapes)}
        self._shape_of_token = torch.tensor([numbers[shape] for shape in token_shapes])
        # Many states allow the same shapes, so the large tensors are cached by those.
        self._for_state = lru_cache(4096)(self._compute_for_state)
        self._for_shapes = lru_cache(128)(self._compute_for_shapes)

    def penalties(self, form: Form | PatternForm, progress: Progress, device: torch.device) -> Tensor:
        """[V], 0 for a token that may come next and otherwise minus infinity. Shared, so not to be changed."""
        if isinstance(form, PatternForm):
            return form.penalties(progress, device)
        if progress.pending:
            progress = progress._replace(pending=progress.pending.translate(_BYTE_SHAPES))
        return self._for_state(form, progress, device)

    def writable(self, device: torch.device) -> Tensor:
        """[V], 1 for a token that some fill could hold and otherwise 0."""
        return self._for_shapes(
            tuple(bool(shape) and not _UNPRINTED.search(shape) for shape in self._shapes), device
        ).exp()

    def _compute_for_state(self, form: Form, progress: Progress, device: torch.device) -> Tensor:
        return self._for_shapes(tuple(form.after(progress, shape) is not None for shape in self._shapes), device)

    def _compute_for_shapes(self, allowed: tuple[bool, ...], device: torch.device) -> Tensor:
        return torch.tensor(allowed).log()[self._shape_of_token].to(device)


def _shape(piece: bytes) -> bytes:
    if piece.removeprefix(b" ").isalnum():  # as most tokens are, and the rest of this is slow
        return b" a" if piece.startswith(b" ") else b"a"
    return _REPEATS.sub(rb"\1", b"".join(map(_character_shape, piece.decode(errors="surrogateescape"))))


@cache
def _character_shape(character: str) -> bytes:
    if "\udc80" <= character <= "\udcff":  # a byte that is only part of a character
        return character.encode(errors="surrogateescape").translate(_BYTE_SHAPES)
    if character.isalnum():
        return b"a"
    if character in ' ."\t\n':
        return character.encode()
    if not writable(character):
        return b"\0"
    kinds = [character in kind for kind in _KINDS_OF_MARK]
    return next((mark for mark in _STAND_INS if [mark in kind for kind in _KINDS_OF_MARK] == kinds), character).encode()
