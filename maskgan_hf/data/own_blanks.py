"""Training rows that say where their blanks are: by markers and their `fills`, or by a column of character spans."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from .columns import Row, columns_like, find_column
from .files import FILLS, cell_text
from .markers import has_markers, refuse_markers, unescape_markers
from .syntax import Prompt, parse
from .vocabulary import Vocabulary

SPANS = "blank_spans"  # where a stored dataset keeps them, unless the user has named a column

Span = tuple[int, int]


class Blanked(NamedTuple):
    """A whole text, and the characters that its blanks hide. A plain text has none."""

    text: str
    spans: Sequence[Span] = ()


class OwnWindow(NamedTuple):
    tokens: list[int]
    edges: list[int]  # where each blank starts and ends, in turn


def read_blanked(row: Row, column: str, spans_column: str | None, place: str) -> Blanked:
    """A plain text is left with any backslashes before its markers. The text of a row with spans has no markers."""
    text = cell_text(row, column, place)
    if not text.strip():
        return Blanked("")
    if spans := _as_list(_cell(row, spans_column or SPANS, place), spans_column or SPANS, place, "[[4, 8]]"):
        prompt = _parsed({"text": text, "spans": spans}, place)
        return _spliced(prompt, [blank.text or "" for blank in prompt.blanks], place)

    cell = None if column == FILLS else _cell(row, FILLS, place)
    if not has_markers(text):
        if _is_list_of_fills(cell):
            raise ValueError(f"{place} has {FILLS}, and its text has no <blank> for them. Mark where each belongs.")
        return Blanked(text)
    fills = _as_list(cell, FILLS, place, '["Paris"]')
    if not fills:
        refuse_markers(text, place)
    prompt = _parsed(text, place)
    _check_fills(prompt, fills, place)
    return _spliced(prompt, [fill.strip() for fill in fills], place)


def with_spans_somewhere(rows: Iterable[tuple[str, Row]], spans_column: str | None) -> Iterator[tuple[str, Row]]:
    """The same rows. A plain one may lack that column, but if they all do, its name is wrong."""
    last, is_found = None, spans_column is None
    for place, row in rows:
        is_found = is_found or bool(columns_like(row, spans_column or SPANS))
        last = (place, row) if row else last
        yield place, row
    if last and not is_found:
        find_column(last[1], spans_column or SPANS, last[0], "--spans_column")


def whole_text(blanked: Blanked) -> str:
    return blanked.text if blanked.spans else unescape_markers(blanked.text)


def own_windows(blanked: Blanked, vocabulary: Vocabulary, length: int, most_blanks: int, place: str) -> list[OwnWindow]:
    """Each blank is hidden in one window, with as many of the next as fit, and the text on both sides."""
    tokens, spans = _tokenised(blanked, vocabulary)
    for start, end in spans:
        if not 0 < end - start <= length:
            raise ValueError(
                f"{place}: a fill has {end - start:,} tokens, and a window holds from 1 to {length}. Raise "
                "--window_length, or split the blank."
            )
    windows = []
    for own in _groups(spans, length, most_blanks):
        room = length - (own[-1][1] - own[0][0])
        first = max(min(own[0][0] - room // 2, len(tokens) - length), 0)
        windows.append(OwnWindow(tokens[first : first + length], [edge - first for span in own for edge in span]))
    return windows


def _tokenised(blanked: Blanked, vocabulary: Vocabulary) -> tuple[list[int], list[Span]]:
    """A fill takes the space before it if its first token does, as in the pipeline. Fills that touch become one."""
    text, cuts = blanked.text, []
    for start, end in blanked.spans:
        takes_space = vocabulary.space_leads and text[start - 1 : start] == " "
        takes_space = takes_space and vocabulary.word_brings_space(text[max(start - 200, 0) : start])
        cuts += [start - takes_space, end]
    tokens: list[int] = []
    edges = []
    for start, end in pairwise([0, *cuts, len(text)]):
        part = text[start:end]
        tokens += vocabulary.encode(part.rstrip() if end == len(text) else part, glued=bool(tokens))
        edges.append(len(tokens))
    spans: list[Span] = []
    for start, end in zip(edges[:-1:2], edges[1::2]):
        if spans and spans[-1][1] == start:
            start = spans.pop()[0]
        spans.append((start, end))
    return tokens, spans


def _groups(spans: list[Span], length: int, most_blanks: int) -> Iterator[list[Span]]:
    group = [spans[0]]
    for span in spans[1:]:
        if span[1] - group[0][0] > length or len(group) == most_blanks:
            yield group
            group = []
        group.append(span)
    yield group


def _cell(row: Row, name: str, place: str) -> Any:
    return row[find_column(row, name, place)] if columns_like(row, name) else None


def _parsed(row: Any, place: str) -> Prompt:
    try:
        return parse(row)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _spliced(prompt: Prompt, fills: list[str], place: str) -> Blanked:
    if not all(fills):
        raise ValueError(f"{place}: blank {fills.index('')} hides no text. Leave it out.")
    return Blanked(*prompt.splice(fills))


def _check_fills(prompt: Prompt, fills: list[Any], place: str) -> None:
    if not all(isinstance(fill, str) for fill in fills):
        raise ValueError(f'{place}: {FILLS} is {fills!r:.60}. It must be a list of strings, such as ["Paris"].')
    if len(fills) != len(prompt.blanks):
        raise ValueError(f"{place}: its text has {len(prompt.blanks)} blanks, and it has {len(fills)} {FILLS}.")
    named: dict[str, str] = {}
    for blank, fill in zip(prompt.blanks, fills):
        if blank.max_words and not blank.min_words <= len(fill.split()) <= blank.max_words:
            raise ValueError(
                f"{place}: the fill {fill!r:.40} has {len(fill.split())} words, which its marker rules out."
            )
        if blank.name and named.setdefault(blank.name, fill.strip()) != fill.strip():
            raise ValueError(f"{place}: the blanks named {blank.name} have different {FILLS}.")


def _as_list(cell: Any, name: str, place: str, example: str) -> list[Any]:
    """Empty for an empty cell. A table holds a list as JSON, and a DataFrame may hold one as an array."""
    value = _decoded(cell)
    if value is not None and not isinstance(value, list | tuple):
        raise ValueError(f"{place}: {name} is {cell!r:.60}. It must be a list, such as {example}.")
    return list(value or ())


def _is_list_of_fills(cell: Any) -> bool:
    """Beside a text with no markers, a column of that name may mean something else."""
    value = _decoded(cell)
    return isinstance(value, list | tuple) and any(isinstance(fill, str) for fill in value)


def _decoded(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell.tolist() if hasattr(cell, "tolist") else cell
    try:
        return json.loads(cell) if cell.strip() else None
    except json.JSONDecodeError:
        return cell
