"""A fill's length, spacing and whole characters, checked byte by byte so that they hold for any tokenizer.

A token is allowed only if the fill can still be finished after it, so decoding meets no dead end.
"""

import codecs
import re
from enum import Enum, auto
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.vocabulary import Vocabulary

STOPS = ",.;:!?，。；：！？、"
_OPENERS = "\"'“‘«([$£€#@¿¡"
_MOST_MARKS = 4  # characters of punctuation in a row


class Last(Enum):
    NOTHING = auto()
    SPACE = auto()
    STOP = auto()
    OTHER = auto()


class Progress(NamedTuple):
    tokens: int = 0
    words: int = 0
    last: Last = Last.NOTHING
    has_letter: bool = False
    marks: int = 0  # characters of punctuation in a row or, where words are counted, in this word
    pending: bytes = b""  # the start of a character


class Form(NamedTuple):
    min_words: int
    max_words: int
    min_tokens: int
    max_tokens: int
    lead: bool = False  # the first token brings a space, which stands for the one in the user's text
    capital: bool = False
    needs_letter: bool = True
    prose: bool = True  # no space before punctuation, and no long runs of it
    letter_in_each_word: bool = False
    before_stop: bool = False  # punctuation follows, so the fill must not end in any
    word_cost: int = 1  # the fewest tokens that add a word

    def after(self, progress: Progress, piece: bytes) -> Progress | None:
        """The progress after one more token, or None if that token is not allowed."""
        if not piece or (not progress.tokens and piece.startswith(b" ") != self.lead):
            return None
        try:
            text, used = codecs.utf_8_decode(progress.pending + piece, "strict", False)
        except UnicodeDecodeError:
            return None
        _, words, last, has_letter, marks, pending = progress
        for character in text:
            if character == " ":
                if last is Last.SPACE or (words and self.letter_in_each_word and not has_letter):
                    return None
                last, has_letter = Last.SPACE, has_letter and not self.letter_in_each_word
                marks *= not self.letter_in_each_word
                continue
            in_first_word = words + (last is Last.SPACE and self.letter_in_each_word) < 2
            if not self._may_write(character, last, first_letter=in_first_word and not has_letter):
                return None
            words += last in (Last.NOTHING, Last.SPACE)
            last, has_letter = Last.STOP if character in STOPS else Last.OTHER, has_letter or character.isalnum()
            if not character.isalnum():
                marks += self.prose
            elif not self.letter_in_each_word:
                marks = 0
        progress = Progress(progress.tokens + 1, words, last, has_letter, marks, (pending + piece)[used:])
        if words + (last is Last.SPACE) > self.max_words or marks > _MOST_MARKS:
            return None
        if last is Last.STOP and self.before_stop and words == self.max_words and progress.tokens >= self.min_tokens:
            return None  # all that could follow is more of the same word
        return progress if progress.tokens + self._tokens_to_finish(progress) <= self.max_tokens else None

    def _may_write(self, character: str, last: Last, first_letter: bool) -> bool:
        opens_text = self.capital and first_letter
        odd_start = self.prose and last is Last.SPACE and not character.isalnum() and character not in _OPENERS
        if odd_start and (character in STOPS or self.letter_in_each_word or opens_text):
            return False
        return _writable(character) and not (opens_text and "a" <= character <= "z")

    def complete(self, progress: Progress) -> bool:
        return progress.tokens >= self.min_tokens and not self._tokens_to_finish(progress)

    def _tokens_to_finish(self, progress: Progress) -> float:
        between_words = progress.last in (Last.NOTHING, Last.SPACE)
        missing_words = max(self.min_words - progress.words - between_words, 0)
        if progress.pending:
            return _bytes_to_finish(progress.pending) + missing_words * self.word_cost
        bad_end = progress.last is Last.STOP and self.before_stop and not missing_words
        return (
            between_words or bad_end or (self.needs_letter and not progress.has_letter)
        ) + missing_words * self.word_cost


class TokenMasks:
    """Rules out most of what a `Form` forbids in one go, by asking it about each shape of token, not each token."""

    def __init__(self, vocabulary: Vocabulary, size: int, device: torch.device) -> None:
        shapes = [b"" if index in vocabulary.special_ids else _shape(p) for index, p in enumerate(vocabulary.pieces)]
        self._shapes = sorted({b"", *shapes})
        number = {shape: index for index, shape in enumerate(self._shapes)}
        self._shape_of = torch.tensor([number[shape] for shape in shapes] + [0] * (size - len(shapes)), device=device)
        self._by_progress = lru_cache(4096)(self._compute)
        self._by_shapes = lru_cache(128)(lambda allowed: torch.tensor(allowed, device=device).log()[self._shape_of])

    def penalties(self, form: Form, progress: Progress) -> Tensor:
        """[V], 0 for a token that may come next and otherwise minus infinity. Shared, so not to be changed."""
        return self._by_progress(form, progress._replace(pending=progress.pending.translate(_BYTE_SHAPES)))

    def _compute(self, form: Form, progress: Progress) -> Tensor:
        return self._by_shapes(tuple(form.after(progress, shape) is not None for shape in self._shapes))


# Every sequence of these stand-ins for lead and continuation bytes is a letter.
_BYTE_SHAPES = bytes(range(0x80)) + b"\xa0" * 0x40 + b"\xc3" * 0x20 + b"\xe4" * 0x10 + b"\xf0" * 0x10


def _shape(piece: bytes) -> bytes:
    shape = b"".join(map(_character_shape, piece.decode(errors="surrogateescape")))
    return re.sub(rb"(?<=[aA])[aA]+|(?<=-)-+|(?<=\.)\.+", b"", shape)


@cache
def _character_shape(character: str) -> bytes:
    if "\udc80" <= character <= "\udcff":
        return character.encode(errors="surrogateescape").translate(_BYTE_SHAPES)
    if character.isalnum():
        return b"a" if "a" <= character <= "z" else b"A"
    if not _writable(character):
        return b"\n"
    return b" " if character == " " else b"." if character in STOPS else b"(" if character in _OPENERS else b"-"


def _writable(character: str) -> bool:
    return character.isprintable() and character != "\ufffd"


@cache
def _bytes_to_finish(pending: bytes) -> float:
    """The bytes that this character lacks, and one more token if it cannot turn out a letter."""
    missing = 2 + (pending[0] >= 0xE0) + (pending[0] >= 0xF0) - len(pending)
    tails = (bytes([0x80 + (n >> 6 * k & 63) for k in range(missing)]) for n in range(64 ** min(missing, 2)))
    endings = [(pending + tail).decode(errors="replace")[0] for tail in tails]
    if any(ending.isalnum() for ending in endings):
        return missing
    return missing + 1 if any(map(_writable, endings)) else float("inf")
