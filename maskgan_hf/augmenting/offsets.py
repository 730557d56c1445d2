"""Edits to a text, and the columns of character offsets that have to move with them."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

from ..data.files import Row

Span = tuple[int, int]
Move = Callable[[Span, Any], Span]  # from a span, and the text that it claims to cover or None, to its new place

_STARTS = ("start", "answer_start", "start_offset", "start_char", "begin")
_ENDS = ("end", "answer_end", "end_offset", "end_char")
_TEXTS = ("answer_text", "answer", "text", "word")
ROW = "(the row's own start and end)"


class Edit(NamedTuple):
    """`old` stood at [start, end) of the source, and `new` stands in its place."""

    start: int
    end: int
    old: str
    new: str


def apply(text: str, edits: Sequence[Edit]) -> str:
    starts = [0, *(edit.end for edit in edits)]
    return "".join(text[at : edit.start] + edit.new for at, edit in zip(starts, edits)) + text[starts[-1] :]


class SpanColumns:
    """A column holds spans as dicts with a start, as pairs, as SQuAD's dict of lists, or as any of these in JSON."""

    def __init__(self, names: Sequence[str], text_column: str) -> None:
        self.names, self.text_column = names, text_column

    @classmethod
    def found_in(cls, row: Row, text_column: str) -> "SpanColumns":
        """The columns whose spans all lie in the row's text, and cover what they say that they do."""
        names = []
        for name in (*(name for name in row if name != text_column), ROW):
            with suppress(ValueError):
                names += [name] * bool(cls([name], text_column).spans(row))
        return cls(names, text_column)

    def spans(self, row: Row) -> list[Span]:
        text, found = row[self.text_column], []

        def note(span: Span, claimed: Any) -> Span:
            if not 0 <= span[0] <= span[1] <= len(text) or claimed not in (None, text[slice(*span)]):
                raise ValueError(
                    f"the span {span} does not fit its text. Offsets count characters of {self.text_column}."
                )
            found.append(span)
            return span

        self._moved(row, note)
        return found

    def after(self, row: Row, edits: Sequence[Edit]) -> Row:
        """The row with its text edited and its offsets moved. No edit may reach into a span."""

        def move(span: Span, _: Any) -> Span:
            shift = sum(len(edit.new) - len(edit.old) for edit in edits if edit.end <= span[0])
            return span[0] + shift, span[1] + shift

        return self._moved(row, move) | {self.text_column: apply(row[self.text_column], edits)}

    def _moved(self, row: Row, move: Move) -> Row:
        moved = row | {name: _walk(row.get(name), move) for name in self.names if name != ROW}
        own = {name: cell for name, cell in row.items() if name != self.text_column}
        return moved | (_record(own, move) or {} if ROW in self.names else {})


def _walk(value: Any, move: Move) -> Any:
    if isinstance(value, str) and value[:1] in ("[", "{"):
        try:
            parsed = json.loads(value)
        except json.JSONDecodeError:
            return value
        return value if (moved := _walk(parsed, move)) == parsed else json.dumps(moved, ensure_ascii=False)
    if isinstance(value, Mapping):
        changes = _record(value, move)
        return {name: _walk(cell, move) for name, cell in value.items()} if changes is None else {**value, **changes}
    if not isinstance(value, list | tuple):
        return value
    return [[*move((item[0], item[1]), None), *item[2:]] if _is_pair(item) else _walk(item, move) for item in value]


def _is_pair(item: Any) -> bool:
    """[start, end], or [start, end, label]."""
    shaped = isinstance(item, list | tuple) and len(item) in (2, 3) and all(type(n) is int for n in item[:2])
    return shaped and item[0] < item[1] and all(isinstance(label, str) for label in item[2:])


def _record(record: Mapping[str, Any], move: Move) -> dict[str, Any] | None:
    """The new values of a dict's start and end, which may be lists, or None if it is no span."""
    keys = [next((key for key in names if key in record), "") for names in (_STARTS, _ENDS, _TEXTS)]
    if not keys[0] or not any(keys[1:]):
        return None
    if isinstance(record[keys[0]], list):
        columns = (cells if isinstance(cells := record.get(key), list) else repeat(None) for key in keys)
        pairs = [_span(*cells, move=move) for cells in zip(*columns)]
        moved: Sequence[Any] = [[pair[side] for pair in pairs] for side in range(2)]
    else:
        moved = _span(*map(record.get, keys), move=move)
    return {key: value for key, value in zip(keys, moved) if key and type(value) is type(record[key])}


def _span(*cells: Any, move: Move) -> tuple[Any, Any]:
    start, end, text = cells
    text = text if isinstance(text, str) else None
    if not str(start).isdecimal() or not (text if end is None else str(end).isdecimal()):
        return start, end  # such as -1 for no answer
    first, last = move((int(start), int(start) + len(text or "") if end is None else int(end)), text)
    return type(start)(first), type(start)(last)
