"""Prompts: finding their blanks, and splicing fills back in."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .files import MAX_CHARACTERS
from .markers import MARKER

MAX_BLANKS = 10_000
MAX_WORDS = 1_000

SYNTAX = "<blank>, <blank:3> for three words, <blank:2-6> for a range, <blank:3t> for three tokens or <blank:name>"
_WELL_FORMED = re.compile(r"<blank(?::(?P<name>[^\W\d]\w*))?(?::(?P<low>[0-9]+)(?:-(?P<high>[0-9]+)|(?P<tokens>t))?)?>")


class Blank(NamedTuple):
    min_words: int = 1
    max_words: int | None = None
    tokens: int | None = None
    text: str | None = None  # what stood there, if the blank is a span of existing text
    name: str | None = None  # blanks of one name get one fill
    candidates: tuple[str, ...] = ()
    pattern: str | None = None
    bad_words: tuple[str, ...] = ()
    force_words: tuple[str, ...] = ()

    @property
    def is_free(self) -> bool:
        """Whether nothing says how long it is."""
        return (self.min_words, self.max_words, self.tokens, self.text) == (1, None, None, None)


class Prompt(NamedTuple):
    """The text as kept[0], blanks[0], kept[1], ..., kept[-1]."""

    kept: Sequence[str]
    blanks: Sequence[Blank]

    def splice(self, fills: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
        """The completed text, and where each fill is in it. The kept text is never tokenised on this path."""
        parts, spans, at = [self.kept[0]], [], len(self.kept[0])
        for fill, kept in zip(fills, self.kept[1:], strict=True):
            parts += [fill, kept]
            spans.append((at, at + len(fill)))
            at += len(fill) + len(kept)
        return "".join(parts), spans


def parse(row: Any, blank_pattern: re.Pattern[str] | None = None) -> Prompt:
    """A string with markers, or {"text": ..., "spans": [(start, end), ...]}."""
    text, spans = (row.get("text"), row.get("spans")) if isinstance(row, Mapping) else (row, None)
    if not isinstance(text, str):
        raise ValueError(f'a prompt is a string or {{"text": ..., "spans": [(start, end)]}}, not {row!r:.60}.')
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"the prompt has {len(text):,} characters and the limit is {MAX_CHARACTERS:,}. Split it.")
    if spans is not None:
        found = _spans(text, spans)
    else:
        found = _markers(text) if blank_pattern is None else _matches(text, blank_pattern)
    kept: list[list[str]] = [[]]
    blanks: list[Blank] = []
    at = 0
    for start, end, blank in found:
        kept[-1].append(text[at:start])
        at = end
        if blank is not None:
            blanks.append(blank)
            kept.append([])
        if len(blanks) > MAX_BLANKS:
            raise ValueError(f"the prompt has more blanks than the limit of {MAX_BLANKS:,}. Split it.")
    kept[-1].append(text[at:])
    if not blanks:
        reason = ""
        if spans is not None:
            reason = " (spans is empty)"
        elif blank_pattern is not None:
            reason = f" (nothing matches {blank_pattern.pattern!r})"
        raise ValueError(
            f"{text!r:.60} has no blank{reason}. Mark one with {SYNTAX}, or name another marker with blank_pattern."
        )
    return Prompt(["".join(parts) for parts in kept], blanks)


def _markers(text: str) -> Iterator[tuple[int, int, Blank | None]]:
    """Each marker, and with None in place of a blank each backslash that escapes one."""
    for match in MARKER.finditer(text):
        backslash, marker = match.groups()
        if backslash:
            yield *match.span(1), None
        else:
            yield *match.span(), _blank(marker, match.start())


def _blank(marker: str, offset: int) -> Blank:
    place = f"{marker!r} at offset {offset}"
    if not (match := _WELL_FORMED.fullmatch(marker)):
        raise ValueError(f"{place} is not a valid marker. Write {SYNTAX}; a backslash before it makes it text.")
    if match["low"] is None:
        return Blank(name=match["name"])
    low, high = int(match["low"]), int(match["high"] or match["low"])
    if not 1 <= low <= high:
        raise ValueError(f"{place} has no possible length. Lengths start at 1, and the lower comes first: <blank:2-6>.")
    if high > MAX_WORDS:
        raise ValueError(f"{place} is longer than the limit of {MAX_WORDS:,}. Use several blanks.")
    return Blank(tokens=low, name=match["name"]) if match["tokens"] else Blank(low, high, name=match["name"])


def _matches(text: str, pattern: re.Pattern[str]) -> Iterator[tuple[int, int, Blank | None]]:
    for match in pattern.finditer(text):
        if not match[0]:
            raise ValueError(f"blank_pattern {pattern.pattern!r} matches an empty string. Make it need a character.")
        yield *match.span(), Blank()


def _spans(text: str, spans: Any) -> Iterator[tuple[int, int, Blank | None]]:
    try:
        pairs = sorted((operator.index(start), operator.index(end)) for start, end in spans)
    except (TypeError, ValueError) as error:
        raise ValueError(f"spans must be pairs of integers, such as [(4, 8)], not {spans!r:.60}.") from error
    at = 0
    for start, end in pairs:
        if not 0 <= start <= end <= len(text):
            raise ValueError(f"span {(start, end)} is not a (start, end) within the text's {len(text)} characters.")
        if start < at:
            raise ValueError(f"span {(start, end)} overlaps the one before it. Merge them.")
        at, old = end, text[start:end].strip()
        if old:  # whitespace at a span's edges stays, or the fill would be glued to its neighbours
            start = text.index(old, start)
            end = start + len(old)
        else:  # an insertion, after the whitespace that the span may hold
            start = end
        yield start, end, Blank(text=old)
