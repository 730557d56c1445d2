"""What a fill may say: no banned phrase, no stutter and no echo of the words around it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import regex

from ..data.vocabulary import UNSPACED
from .rules import STOPS

_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_UNFINISHED_WORD = regex.compile(rf"(?V1r){_LETTER}+$")
_SENTENCE_END = regex.compile(r"[.!?]\s|\n")
_LOOP = regex.compile(r"(\D{1,12}?)\1{3}$")
_NEARBY_CHARACTERS = 80

Words = tuple[str, ...]


class Wording(NamedTuple):
    banned: regex.Pattern | None = None
    before: Words = ()  # the nearby words of the blank's own sentence
    after: Words = ()
    # Judge a word as soon as its letters are there. That rules out "bad" + "ge", but refusing later would leave
    # "bad" nothing to do but grow into nonsense. Where tokens are characters it would rule out too much.
    eager: bool = True
    follows_fill: bool = False  # `before` reaches back to the last blank, whose fill is then nearby too
    begun: str = ""  # the end of what earlier windows wrote into this same blank
    old: str | None = None  # the letters of what stood here, if the fill must differ from that

    @classmethod
    def between(cls, before: str, after: str, banned: regex.Pattern | None, eager: bool, begun: str) -> Self:
        left = _SENTENCE_END.split(before[-_NEARBY_CHARACTERS:])[-1] if before[-1:].isspace() else ""
        right = _SENTENCE_END.split(after[:_NEARBY_CHARACTERS])[0] if not after[:1].isalnum() else ""
        # Punctuation between the blank and the next word stays as an empty word, which nothing equals.
        return cls(banned, _words(left), _words(right), eager, bool(left) and left == before, begun)

    def other_than(self, text: str) -> Self:
        return self._replace(old=_letters(text))

    def after_fill(self, text: str) -> Self:
        return self._replace(before=_words(text) + self.before) if self.follows_fill else self

    def allows(self, text: str, *, last_word: bool, finished: bool) -> bool:
        """Whether a fill may read `text` so far. `last_word` says that no other word will follow."""
        if not (self.eager or finished):
            text, last_word = _UNFINISHED_WORD.sub("", text), False
        if self.banned and self.banned.search(self.begun + text.lstrip()):
            return False
        if self.eager and _LOOP.search(text[-60:]):
            return False
        if self.old is not None and (last_word or finished) and _letters(text) == self.old:
            return False
        words = _words(text)
        if not words or not words[-1]:
            return True
        last = last_word or finished
        if words[-1:] == (*self.before, *words)[-2:-1] or (last and words[-1:] == self.after[:1]):
            return False
        run = words[-3:]
        if len(run) < 3 - last:
            return True
        return words[-2:] != self.after[:2] and not any(
            _holds(said, run) for said in (self.before, words[:-1], self.after)
        )


def ban(phrases: Sequence[str], anywhere: Sequence[str]) -> regex.Pattern | None:
    """Matches any of the phrases as whole words, and the other strings even inside words, in any case."""
    patterns = list(map(regex.escape, anywhere))
    for phrase in map(str.strip, phrases):
        before, after = (regex.match(_LETTER, edge, regex.V1) for edge in (phrase[0], phrase[-1]))
        spelled = r"\s+".join(map(regex.escape, phrase.split()))
        patterns.append(f"(?<!{_LETTER})" * bool(before) + spelled + f"(?!{_LETTER})" * bool(after))
    return regex.compile("|".join(patterns), regex.V1 | regex.IGNORECASE) if patterns else None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold())) or text.strip()


def _words(text: str) -> Words:
    return tuple(word.rstrip(STOPS) for word in text.casefold().split())


def _holds(words: Words, run: Words) -> bool:
    return any(words[start : start + len(run)] == run for start in range(len(words)))
