"""Corpora as Arrow datasets: texts from files or the Hub, and windows from texts."""

import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from datasets import Dataset, IterableDataset

from .columns import Row, find_column
from .files import PlacedRows
from .frames import frame_rows, is_frame
from .labels import cell_label, class_names, with_class_names
from .layouts import NO_TOKEN
from .own_blanks import SPANS, Blanked, OwnWindow, Span, own_windows, read_blanked, whole_text, with_spans_somewhere
from .readability import CorpusCheck
from .scratch import scratch_file
from .vocabulary import Vocabulary
from .windows import cut

_CHUNK_CHARACTERS, _CHUNK_ROWS = 1_000_000, 1_000

Columns = dict[str, list[Any]]


class Labelling(NamedTuple):
    column: str
    token: Callable[[str], int]


class _Entry(NamedTuple):
    """What is kept of a row."""

    content: Any  # its text, or its tokens
    label: int | str = NO_TOKEN  # as a token or a name
    carried: bytes = b""
    spans: Sequence[Span] = ()  # of its own blanks
    place: str = ""


def dataset_rows(rows: Any, name: str, column: str = "text") -> PlacedRows:
    """Each row of a dataset, a list or a DataFrame, after the name of its place. A `ClassLabel` comes as its name."""
    classes = class_names(rows)
    return ((place, with_class_names(row, classes)) for place, row in _raw_rows(rows, name, column))


def store_texts(
    rows: Iterable[tuple[str, Row]], column: str, label_column: str | None = None, spans_column: str | None = None
) -> tuple[Dataset, int]:
    """The texts, labels and own blanks of rows, in a dataset on disk, and the number of empty rows left out of it."""
    empty = 0

    def entries() -> Iterator[_Entry]:
        nonlocal empty
        for place, row in with_spans_somewhere(rows, spans_column):
            text, spans = read_blanked(row, column, spans_column, place)
            text = text.encode(errors="replace").decode()  # Arrow holds no lone surrogate
            if not text:
                empty += 1
            else:
                yield _Entry(text, cell_label(row, label_column, place) if label_column else NO_TOKEN, spans=spans)

    def as_columns(chunk: list[_Entry]) -> Columns:
        columns = {column: [entry.content for entry in chunk], spans_column or SPANS: [entry.spans for entry in chunk]}
        if label_column:
            columns[label_column] = [entry.label for entry in chunk]
        return columns

    types = dict.fromkeys([column, label_column] if label_column else [column], pa.large_string())
    types[spans_column or SPANS] = pa.list_(pa.list_(pa.int32()))
    stored = _store(types, map(as_columns, _chunks(entries())))
    return stored, empty


def list_labels(rows: Any, column: str, known: Collection[str]) -> Collection[str]:
    """Those of a stream, which cannot be read to its end, are its `ClassLabel`'s or else the `known` ones."""
    if isinstance(rows, IterableDataset):
        labels = class_names(rows).get(column) or known
        if not labels:
            raise ValueError(
                f"A stream's labels cannot be listed. Make {column} a ClassLabel, or call model.add_labels first."
            )
        return labels
    if isinstance(rows, Dataset):
        rows = rows.select_columns(find_column(rows.column_names, column, "The dataset", "--label_column"))
    found = set()
    for place, row in dataset_rows(rows, "The dataset"):
        # An empty row needs no label. Any other row that lacks one is refused when its windows are cut.
        if row and row[find_column(row, column, place, "--label_column")] is not None:
            found.add(cell_label(row, column, place))
    if not found:
        raise ValueError(f"No row has a {column}. Each row needs one label: a string or a number.")
    return found


def as_windows(
    rows: Any,
    vocabulary: Vocabulary,
    *,
    length: int,
    windowing: str,
    separator: int | None,
    column: str,
    reserved: set[int],
    labelling: Labelling | None = None,
    carry: Sequence[str] = (),
    name: str = "The dataset",
    spans_column: str | None = None,
    most_blanks: int = 100,
) -> Dataset | IterableDataset:
    """A dataset whose `input_ids` are windows, each with its `label` token and the `edges` of any blanks of its own.

    `rows` holds texts, or `input_ids`, which lose padding and `reserved` tokens. Texts that the vocabulary cannot
    read are refused, and errors call the rows `name`. With `carry`, each window also has `columns`: a pickled dict of
    those cells of its row.
    """
    readable = CorpusCheck(vocabulary, name)
    cutter = _Cutter(
        vocabulary,
        length,
        windowing,
        separator,
        column,
        reserved,
        labelling,
        carry,
        class_names(rows),
        readable,
        spans_column,
        most_blanks,
    )
    if not isinstance(rows, IterableDataset):
        placed = with_spans_somewhere(_raw_rows(rows, name, column), spans_column)
        entries = (cutter.entry(place, row) for place, row in placed)
        stored = _store(cutter.types, map(cutter.windows, _chunks(entries, _CHUNK_ROWS)))
        readable.check()
        return stored

    def batch_windows(batch: Columns, numbers: list[int]) -> Columns:
        batch_rows = (dict(zip(batch, cells)) for cells in zip(*batch.values()))
        windows = cutter.windows([cutter.entry(f"{name}, row {at}", row) for at, row in zip(numbers, batch_rows)])
        readable.check()
        return windows

    first_row = next(iter(rows), None)
    if first_row is None:
        raise ValueError(f"{name} is a stream with no rows.")
    stream = rows.with_format(None).map(batch_windows, batched=True, with_indices=True, remove_columns=list(first_row))
    next(iter(stream), None)  # so that a fault in the first rows is an error now, and not in the first step
    return stream


@dataclass
class _Cutter:
    """From rows to windows. `as_windows` explains the settings."""

    vocabulary: Vocabulary
    length: int
    windowing: str
    separator: int | None
    column: str
    reserved: set[int]
    labelling: Labelling | None
    carry: Sequence[str]
    classes: dict[str, list[str]]
    readable: CorpusCheck
    spans_column: str | None
    most_blanks: int

    @property
    def types(self) -> dict[str, pa.DataType]:
        types = {"input_ids": pa.list_(pa.int32()), "label": pa.int32(), "edges": pa.list_(pa.int32())}
        if self.carry:
            types["columns"] = pa.large_binary()
        return types

    def entry(self, place: str, row: Row) -> _Entry:
        content: Any
        spans: Sequence[Span]
        if "input_ids" in row:
            content, spans = self._tokens(row), ()
        else:
            blanked = read_blanked(row, self.column, self.spans_column, place)
            content, spans = whole_text(blanked), blanked.spans
        label = NO_TOKEN
        if content and self.labelling:
            label = self.labelling.token(cell_label(with_class_names(row, self.classes), self.labelling.column, place))
        carried = pickle.dumps({name: row.get(name) for name in self.carry}) if self.carry else b""
        return _Entry(content, label, carried, spans, place)

    def windows(self, entries: list[_Entry]) -> Columns:
        entries = [entry for entry in entries if entry.content]
        # No window lies across two labels, or across two rows whose cells it would have to carry.
        if self.carry:
            groups = [[entry] for entry in entries]
        else:
            groups = [list(group) for _, group in groupby(entries, lambda entry: (entry.label, bool(entry.spans)))]
        columns: Columns = {name: [] for name in self.types}
        for group in groups:
            windows = self._cut_around_blanks(group) if group[0].spans else self._cut(group)
            columns["input_ids"] += [window.tokens for window in windows]
            columns["edges"] += [window.edges for window in windows]
            columns["label"] += [group[0].label] * len(windows)
            if self.carry:
                columns["columns"] += [group[0].carried] * len(windows)
        return columns

    def _tokens(self, row: Row) -> list[int]:
        tokens, mask = row["input_ids"], row.get("attention_mask")
        if tokens is None:
            return []
        if mask is not None:
            tokens = [token for token, is_real in zip(tokens, mask) if is_real]
        return [int(token) for token in tokens if token not in self.reserved]

    def _cut(self, group: list[_Entry]) -> list[OwnWindow]:
        contents = [entry.content for entry in group]
        if isinstance(contents[0], str):
            self.readable.add(contents)
            windows = cut(contents, self.vocabulary, self.length, self.windowing, self.separator)
        else:
            windows = [
                tokens[at : at + self.length] for tokens in contents for at in range(0, len(tokens), self.length)
            ]
        return [OwnWindow(tokens, []) for tokens in windows]

    def _cut_around_blanks(self, group: list[_Entry]) -> list[OwnWindow]:
        self.readable.add([entry.content for entry in group])
        limits = self.length, self.most_blanks
        return [
            window
            for entry in group
            for window in own_windows(Blanked(entry.content, entry.spans), self.vocabulary, *limits, entry.place)
        ]


def _raw_rows(rows: Any, name: str, column: str) -> PlacedRows:
    if isinstance(rows, str | Path | dict):
        raise ValueError(f"Expected a Dataset or a list of texts, not a {type(rows).__name__}.")
    if isinstance(rows, Dataset | IterableDataset):
        for number, row in enumerate(rows.with_format(None)):
            yield f"{name}, row {number}", row
        return
    for number, item in enumerate(frame_rows(rows) if is_frame(rows) else rows):
        place = f"{name}, row {number}"
        if isinstance(item, str):
            yield place, {column: item}
        elif isinstance(item, Mapping):
            yield place, {key: None if _is_missing(cell) else cell for key, cell in item.items()}
        elif _is_missing(item):
            yield place, {}
        else:
            raise ValueError(f"{place} is {item!r:.40}. A row must be a string, or a dict of its columns.")


def _is_missing(cell: object) -> bool:
    """None, or any of the values that pandas puts in its place."""
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def _chunks(entries: Iterable[_Entry], most_rows: int | None = None) -> Iterator[list[_Entry]]:
    """Lists of about a million characters, cut also after every `most_rows` rows, as a stream's batches are."""
    chunk, size = [], 0
    for number, entry in enumerate(entries, 1):
        chunk.append(entry)
        size += len(entry.content) + 1
        if size >= _CHUNK_CHARACTERS or (most_rows is not None and number % most_rows == 0):
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _store(types: dict[str, pa.DataType], chunks: Iterable[Columns]) -> Dataset:
    """Write to a file of this process's own and map it, so that memory is flat and no cache goes stale."""
    path, schema = scratch_file(), pa.schema(types)
    with pa.ipc.new_stream(path, schema) as writer:
        for chunk in chunks:
            writer.write(pa.table(chunk, schema=schema))
    return Dataset.from_file(path)
