"""What kind of place a blank stands in: in a phrase, between sentences, in a list, or in code."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import regex

from ..data.syntax import MAX_WORDS, Blank, Prompt
from ..data.vocabulary import UNSPACED, Vocabulary

_NEARBY_CHARACTERS = 400
_NEARBY_BLANKS = 8
_OTHER_BLANK = "\u25a2"
_USUAL_SENTENCE, _USUAL_LINE = 9, 7  # words
_SHORTEST_SENTENCE, _LONGEST_SENTENCE = 4, 14
_TOO_FEW_WORDS = 2  # to be meant as a sentence
_LONGEST_LINE_OF_CODE = 160

_END = r"[.!?。！？][\"”’')]*"
_ENDS_SENTENCE = regex.compile(rf"(?r){_END}\s*\Z")
_SPACE_AFTER_SENTENCE = regex.compile(r"(?r)(?:[.!?][\"”’')]*\s+|[。！？][”’]?\s*)\Z")
_ABBREVIATION = regex.compile(r"(?r)(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|No|vs|cf|\p{L})\.|\.\.\.)\s+\Z")
_SENTENCE_BREAK = regex.compile(rf"(?<={_END})\s+|(?<=[。！？])|\n")
_CAPITALISED_WORD = regex.compile(r"\s+[\"“‘(¿¡]?(\p{Lu}\p{L}*)")
_WORD = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_BULLET = regex.compile(r"\s*(?:[-*+•–>]|\d{1,3}[.)]|#{1,6})\s+")
_SPEAKER = regex.compile(r"\s*\p{L}[\p{L}\p{N}.]*(?: [\p{L}\p{N}.]+){0,2}:\s+")
_TABLE_ROWS = {  # by separator
    "|": regex.compile(r"^\s*\|.*\|"),
    "\t": regex.compile(r"\S\t"),
    ",": regex.compile(r"^[^,]+(?:,[^\s,][^,]*){2,}$"),
}
_CODE = regex.compile(
    r"""
    \w\((?!s\))                       # a call, but not "file(s)"
    | \w\[ | \w=\S | \s[-+*/%<>!=:]?==?\s | => | && | \|\|
    | [{}]\s*$ | [)\]<>*=].*;\s*$
    | ^\s*(?:import|\#include)\s | ^\s*(?:SELECT|INSERT|UPDATE|DELETE)\s
    """,
    regex.VERBOSE,
)


class Kind(Enum):
    PHRASE = auto()  # inside a sentence
    SENTENCE = auto()  # a whole one
    SENTENCE_END = auto()  # its last words, and its full stop
    ITEM = auto()  # the end of a line in a list whose other lines end with no mark
    CELL = auto()  # in a table
    CODE = auto()


class Place(NamedTuple):
    kind: Kind = Kind.PHRASE
    starts_sentence: bool = False
    words: int = 0  # for a sentence, about as many as its neighbours have
    separator: str = ""  # for a cell
    lines: bool = False  # whether the fill may span several, and ends one; `words` is then those of a usual line

    @property
    def is_prose(self) -> bool:
        return self.kind not in (Kind.CELL, Kind.CODE)

    @property
    def ends_sentence(self) -> bool:
        return self.kind in (Kind.SENTENCE, Kind.SENTENCE_END)

    def shared(self, count: int) -> list["Place"]:
        """For so many fills that take this place together."""
        if count == 1 or not self.is_prose:
            return [self] * count
        last = Place(Kind.SENTENCE_END if self.ends_sentence else self.kind)
        return [Place(Kind.PHRASE, self.starts_sentence), *[Place()] * (count - 2), last]


def places_of(prompt: Prompt, vocabulary: Vocabulary) -> list[Place]:
    """One for each blank. Blanks that only spaces separate stand in one place."""
    starts = [index for index, text in enumerate(prompt.kept[:-1]) if index == 0 or text.strip(" ")]
    places = []
    for start, stop in pairwise([*starts, len(prompt.blanks)]):
        blanks = prompt.blanks[start:stop]
        place = _place(prompt, range(start, stop), vocabulary)
        if place.is_prose and not _may_take(blanks, place):
            place = Place(Kind.PHRASE, place.starts_sentence)
        each_is_sentence = place.kind is Kind.SENTENCE and all(blank.is_free for blank in blanks)
        places += [place] * len(blanks) if each_is_sentence else place.shared(len(blanks))
    return places


def over_lines(prompt: Prompt, index: int, place: Place) -> Place:
    """The place of a blank whose fill may span lines. One inside a line stays as it is."""
    before, after = prompt.kept[index][-_NEARBY_CHARACTERS:], prompt.kept[index + 1][:_NEARBY_CHARACTERS]
    ends_line = after.lstrip(" \t")[:1] in ("\n", "\r") or (not after.strip() and index == len(prompt.blanks) - 1)
    if not ends_line or not prompt.blanks[index].is_free or place.kind is Kind.CELL:
        return place
    lines = [line for line in (*before.splitlines()[-3:], *after.splitlines()[:3]) if line.strip()]
    kind = Kind.CODE if place.kind is Kind.CODE else Kind.PHRASE
    return Place(kind, words=_usual_words(lines, _USUAL_LINE) if lines else _USUAL_LINE, lines=True)


def _may_take(blanks: Sequence[Blank], place: Place) -> bool:
    """What the user has said of the blanks outweighs what their place suggests."""
    if any(blank.tokens for blank in blanks):
        return False
    if old := blanks[-1].text:
        return bool(_ENDS_SENTENCE.search(old)) == place.ends_sentence
    return place.kind is not Kind.SENTENCE or sum(blank.max_words or MAX_WORDS for blank in blanks) > _TOO_FEW_WORDS


def _place(prompt: Prompt, blanks: range, vocabulary: Vocabulary) -> Place:
    before = _nearby(text[-_NEARBY_CHARACTERS:] for text in _kept_before(prompt, blanks))[-_NEARBY_CHARACTERS:]
    after = _nearby(text[:_NEARBY_CHARACTERS] for text in _kept_after(prompt, blanks))[:_NEARBY_CHARACTERS]
    *above, left = before.split("\n")
    right, *below = after.split("\n")
    above, below = list(filter(str.strip, above)), list(filter(str.strip, below))

    line = left + _OTHER_BLANK + right
    for separator, row in _TABLE_ROWS.items():
        if row.search(line) and any(map(row.search, [*above[-1:], *below[:1]])):
            return Place(Kind.CELL, separator=separator)
    if sum(text.lstrip().startswith("```") for text in above) % 2 or _is_code(line, [*above[-2:], *below[:2]]):
        return Place(Kind.CODE)

    marker = next((marker for marker in (_BULLET, _SPEAKER) if marker.match(left)), None)
    starts_line = not (marker.sub("", left, count=1) if marker else left).strip()
    if marker and not right.strip() and (peers := _peers(marker, [*above, *below])):
        return _in_list(peers, starts_line or _follows_sentence(left))

    follows_sentence = _follows_sentence(before)
    starts_sentence = follows_sentence or (starts_line and bool(marker or not above))
    if not (starts_sentence and _precedes_sentence(after, follows_sentence, vocabulary)):
        return Place(Kind.PHRASE, starts_sentence)
    neighbours = [*_SENTENCE_BREAK.split(before.strip())[-3:], *_SENTENCE_BREAK.split(after.strip())[:3]]
    if not any(map(_ENDS_SENTENCE.search, neighbours)):  # a form, a title or a poem
        return Place(Kind.PHRASE, starts_sentence=not marker)
    return Place(Kind.SENTENCE, True, _usual_words(filter(_ENDS_SENTENCE.search, neighbours), _USUAL_SENTENCE))


def count_words(text: str) -> int:
    """In a script without spaces, each character counts as one."""
    return len(_WORD.findall(text))


def _kept_before(prompt: Prompt, blanks: range) -> Iterable[str]:
    return prompt.kept[max(blanks.start - _NEARBY_BLANKS, 0) : blanks.start + 1]


def _kept_after(prompt: Prompt, blanks: range) -> Iterable[str]:
    return prompt.kept[blanks.stop : blanks.stop + _NEARBY_BLANKS + 1]


def _nearby(texts: Iterable[str]) -> str:
    return _OTHER_BLANK.join(texts).replace("\r\n", "\n").replace("\r", "\n")


def _is_code(line: str, neighbours: list[str]) -> bool:
    """A line that ends as a sentence does is prose, even if it quotes code."""

    def could_be_code(text: str) -> bool:
        return len(text) <= _LONGEST_LINE_OF_CODE and not _ENDS_SENTENCE.search(text)

    if not could_be_code(line) or _BULLET.match(line):
        return False
    return any(could_be_code(text) and _CODE.search(text.replace(_OTHER_BLANK, "x")) for text in (line, *neighbours))


def _peers(marker: regex.Pattern, lines: list[str]) -> list[str]:
    """What the other lines with such a marker say, where they show how they end."""
    said = (marker.sub("", line, count=1).strip() for line in lines if marker.match(line))
    return [text for text in said if text and not text.endswith(_OTHER_BLANK)]


def _in_list(peers: list[str], starts_sentence: bool) -> Place:
    sentences = list(filter(_ENDS_SENTENCE.search, peers))
    if 2 * len(sentences) < len(peers):
        return Place(Kind.ITEM, starts_sentence and all(text[0].isupper() for text in peers))
    return (
        Place(Kind.SENTENCE, True, _usual_words(sentences, _USUAL_LINE))
        if starts_sentence
        else Place(Kind.SENTENCE_END)
    )


def _follows_sentence(before: str) -> bool:
    return bool(_SPACE_AFTER_SENTENCE.search(before)) and not _ABBREVIATION.search(before)


def _precedes_sentence(after: str, follows_sentence: bool, vocabulary: Vocabulary) -> bool:
    if not after.strip():
        return follows_sentence
    word = _CAPITALISED_WORD.match(after)
    if word is None:
        ends_line = "\n" in after[: len(after) - len(after.lstrip())]
        return ends_line and not after.lstrip()[0].islower()
    # In "<blank> Smith called" and "<blank> I think", a capital says nothing. A word that is common without it does.
    return follows_sentence or (word[1] != "I" and len(vocabulary.encode(word[1].lower())) == 1)


def _usual_words(sentences: Iterable[str], in_general: int) -> int:
    """Halfway between these sentences and sentences in general."""
    words = round((median(map(count_words, sentences)) + in_general) / 2)
    return min(max(words, _SHORTEST_SENTENCE), _LONGEST_SENTENCE)
