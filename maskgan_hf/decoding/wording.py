"""What the user has said that a fill must not say: banned phrases, and the text that it replaces."""

import unicodedata
from functools import lru_cache
from typing import NamedTuple

import regex

from ..data.vocabulary import UNSPACED

_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]"
_UNFINISHED_WORD = regex.compile(rf"(?V1r){_LETTER}+$")
_APOSTROPHES = "'’‘ʼ`´＇"


class Wording(NamedTuple):
    banned: regex.Pattern | None = None
    begun: str = ""  # what earlier windows wrote into this same blank
    old: str | None = None  # what stood here, if the fill must differ from that
    separator: str = ""  # between the cells of the table that it is in
    pattern: str | None = None  # checked at the end, since its automaton speaks a slightly different dialect

    def allows(self, text: str, *, ends_fill: bool) -> bool:
        """Whether a fill may read `text` so far. `ends_fill` says that no other word will follow."""
        if self.separator and self.separator in text:
            return False
        if self.banned is not None and self.banned.search(self.begun + text.lstrip()):
            return False
        if ends_fill and self.pattern and not matches(self.pattern, text.strip()):
            return False
        return not (ends_fill and self.old is not None and _letters(text) == _letters(self.old))


def matches(pattern: str, text: str) -> bool:
    try:
        return bool(regex.fullmatch(pattern, text, timeout=1))
    except TimeoutError:
        raise ValueError(f"the pattern {pattern!r:.60} is too costly to match. Take out its nested repeats.") from None


def without_unfinished_word(text: str) -> str:
    return _UNFINISHED_WORD.sub("", text)


@lru_cache(256)
def ban(phrases: tuple[str, ...], anywhere: tuple[str, ...]) -> regex.Pattern | None:
    """Matches any of the phrases as whole words, and the other strings even inside words.

    Case, the kind of apostrophe, and whether an accent is composed with its letter make no difference.
    """
    patterns = [_any_spelling(text) for text in anywhere]
    patterns += [_as_words(r"\s+".join(map(_any_spelling, phrase.split())), phrase.strip()) for phrase in phrases]
    return regex.compile("|".join(patterns), regex.V1 | regex.IGNORECASE) if patterns else None


def whole_words(phrase: str) -> regex.Pattern:
    """Matches the phrase as it is spelled, but not inside a longer word."""
    return regex.compile(_as_words(regex.escape(phrase), phrase), regex.V1)


def _as_words(pattern: str, phrase: str) -> str:
    if regex.match(_LETTER, phrase[0], regex.V1):
        pattern = f"(?<!{_LETTER}){pattern}"
    if regex.match(_LETTER, phrase[-1], regex.V1):
        pattern = f"{pattern}(?!{_LETTER})"
    return pattern


def _any_spelling(text: str) -> str:
    pattern = ""
    for character in regex.findall(r"\X", text):
        if character in _APOSTROPHES:
            pattern += f"[{_APOSTROPHES}]"
            continue
        spellings = sorted({regex.escape(unicodedata.normalize(form, character)) for form in ("NFC", "NFD")})
        pattern += spellings[0] if len(spellings) == 1 else f"(?:{'|'.join(spellings)})"
    return pattern


def _letters(text: str) -> str:
    composed = unicodedata.normalize("NFC", text).casefold()
    return "".join(filter(str.isalnum, composed)) or text.strip()
