"""A fill's length, spacing and whole characters, checked byte by byte so that they hold for any tokenizer.

A token is allowed only if the fill can still be finished after it, so decoding meets no dead end.
"""

import codecs
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from ..data.vocabulary import JOINERS, UNSPACED_STOPS

STOPS = ",.;:!?" + UNSPACED_STOPS
SENTENCE_ENDS = ".!?。！？"
CLOSERS = "\"”’')"
OPENERS = "\"'“‘«([$£€#@¿¡"
_MOST_MARKS = 4


class Last(Enum):
    """The kind of character that a fill ends in so far."""

    NOTHING = auto()
    SPACE = auto()
    LINE_BREAK = auto()  # and any indentation after it
    FULL_STOP = auto()
    OTHER_END = auto()  # of a sentence: "!" or "?"
    CLOSED_END = auto()  # a quotation mark or a bracket after the end of a sentence
    OTHER_STOP = auto()
    JOINER = auto()  # the next token loses its space
    OTHER = auto()


_ENDS_OF_SENTENCE = (Last.FULL_STOP, Last.OTHER_END, Last.CLOSED_END)


class Progress(NamedTuple):
    """All that the rules need to know of the fill so far."""

    tokens: int = 0
    words: int = 0
    last: Last = Last.NOTHING
    has_letter: bool = False  # in the fill or, where words are counted, in this word
    marks: int = 0  # characters of punctuation in a row or, where words are counted, in this word
    pending: bytes = b""  # the first bytes of a character that is not whole yet
    state: int = 0  # under a pattern, that of its automaton
    text: str = ""  # under a pattern, the fill, whose spaces are not always its tokens'

    @property
    def between_words(self) -> bool:
        return self.last in (Last.NOTHING, Last.SPACE, Last.LINE_BREAK)


class Form(NamedTuple):
    """The shape that one blank's fill must have."""

    min_words: int
    max_words: int
    min_tokens: int
    max_tokens: int
    lead: bool = False  # the first token brings a space, which stands for the one in the user's text
    starts_text: bool = False
    needs_letter: bool = True  # or a digit
    prose: bool = True  # no space before punctuation, and no long runs of it
    counts_words: bool = False  # the user stated them, so each must hold a letter or a digit
    next_stop: str = ""  # the punctuation mark right after the blank, if there is one
    word_cost: int = 1  # the fewest tokens that add a word
    whole_words: bool = False  # no token can continue a word
    ends_sentence: bool = False
    splits_punctuation: bool = False  # as in `Vocabulary`
    multiline: bool = False

    @property
    def fewest_tokens(self) -> int:
        return 1 + (self.min_words - 1) * self.word_cost + self.ends_sentence

    def after(self, progress: Progress, piece: bytes) -> Progress | None:
        """The progress after one more token, or None if that token is not allowed."""
        if not piece or (progress.tokens == 0 and piece.startswith(b" ") != self.lead):
            return None
        if progress.last is Last.JOINER:
            piece = piece.removeprefix(b" ")
        data = progress.pending + piece
        try:
            text, used = codecs.utf_8_decode(data, "strict", False)
        except UnicodeDecodeError:
            return None
        for character in text:
            following = (self._after_space if character in " \t\n" else self._after_character)(progress, character)
            if following is None:
                return None
            progress = following
        progress = progress._replace(tokens=progress.tokens + 1, pending=data[used:])
        return progress if self._can_finish(progress) else None

    def complete(self, progress: Progress) -> bool:
        """Whether the fill may end here."""
        return progress.tokens >= self.min_tokens and self._tokens_to_finish(progress) == 0

    def _after_space(self, progress: Progress, character: str) -> Progress | None:
        tokens, words, last, has_letter, marks, pending, *_ = progress
        if last is Last.LINE_BREAK:
            return progress
        if last is Last.SPACE or character == "\t" or (character == "\n" and not (self.multiline and words)):
            return None
        if self.counts_words:
            if words and self.needs_letter and not has_letter:
                return None
            has_letter, marks = False, 0
        if character == "\n":
            return Progress(tokens, words, Last.LINE_BREAK, has_letter, 0, pending)
        return Progress(tokens, words, Last.SPACE, has_letter, marks, pending)

    def _after_character(self, progress: Progress, character: str) -> Progress | None:
        tokens, words, last, has_letter, marks, pending, *_ = progress
        if progress.between_words:
            words += 1
        if character.isalnum():
            return Progress(tokens, words, Last.OTHER, True, marks if self.counts_words else 0, pending)

        if not writable(character) or (self.splits_punctuation and character == '"'):  # it may open or close
            return None
        if self.ends_sentence and character in SENTENCE_ENDS and (last in _ENDS_OF_SENTENCE or last is Last.OTHER_STOP):
            return None  # padding, as in "in?..." or "Also,."
        odd_start = self.prose and last is Last.SPACE and character not in OPENERS
        if odd_start and (
            character in STOPS or character == ")" or self.counts_words or (self.starts_text and words == 1)
        ):
            return None
        if self.prose:
            marks += 1
        return Progress(tokens, words, self._kind_of_mark(character, last), has_letter, marks, pending)

    def _kind_of_mark(self, mark: str, previous: Last) -> Last:
        if mark == ".":
            return Last.FULL_STOP
        if mark in STOPS:
            return Last.OTHER_END if mark in SENTENCE_ENDS else Last.OTHER_STOP
        if self.splits_punctuation and mark in JOINERS:
            return Last.JOINER
        if self.ends_sentence and mark in CLOSERS and previous in _ENDS_OF_SENTENCE:
            return Last.CLOSED_END
        return Last.OTHER

    def _can_finish(self, progress: Progress) -> bool:
        words_begun = progress.words + (progress.last in (Last.SPACE, Last.LINE_BREAK))
        if words_begun > self.max_words or progress.marks > _MOST_MARKS:
            return False
        if self.ends_sentence and not self.complete(progress):
            no_mark_left = progress.marks + bool(progress.pending) >= _MOST_MARKS
            ends_too_soon = progress.last in _ENDS_OF_SENTENCE and progress.tokens + 1 == self.max_tokens
            if no_mark_left or ends_too_soon:
                return False
        to_finish = self._tokens_to_finish(progress)
        if self.whole_words and progress.words == self.max_words and to_finish:
            return False
        return progress.tokens + to_finish <= self.max_tokens

    def _tokens_to_finish(self, progress: Progress) -> float:
        words_begun = progress.words + progress.between_words
        later_words = max(self.min_words - words_begun, 0)
        for_later_words = later_words * self.word_cost
        if progress.pending:
            return _bytes_to_finish(progress.pending) + for_later_words + self.ends_sentence
        word_is_unfinished = (
            progress.between_words
            or (self.needs_letter and progress.last is Last.JOINER)
            or (self.ends_sentence and not later_words and progress.last is Last.OTHER_STOP)
            or (self.needs_letter and not progress.has_letter)
            or (not later_words and self._doubles_stop(progress.last))
        )
        to_write = word_is_unfinished + for_later_words
        return to_write + (self.ends_sentence and (to_write > 0 or progress.last not in _ENDS_OF_SENTENCE))

    def _doubles_stop(self, last: Last) -> bool:
        """A full stop may stand before another mark, as in "5 p.m., Monday"."""
        if last is Last.FULL_STOP:
            return self.next_stop in (".", "。")
        return last in (Last.OTHER_END, Last.OTHER_STOP) and bool(self.next_stop)


def writable(character: str) -> bool:
    return character.isprintable() and character != "\ufffd"


@cache
def _bytes_to_finish(pending: bytes) -> float:
    """The bytes that this character lacks, and one more token if it cannot turn out a letter."""
    length = 2 + (pending[0] >= 0xE0) + (pending[0] >= 0xF0)
    missing = length - len(pending)
    endings = []
    for number in range(64 ** min(missing, 2)):  # each continuation byte carries six bits
        tail = bytes(0x80 + (number >> 6 * place & 63) for place in range(missing))
        endings.append((pending + tail).decode(errors="replace")[0])
    if any(ending.isalnum() for ending in endings):
        return missing
    return missing + 1 if any(map(writable, endings)) else float("inf")
