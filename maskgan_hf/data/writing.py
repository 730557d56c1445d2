"""Writing rows to a file that is either whole or not there."""

import csv
import gzip
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any
from uuid import uuid4

from .files import SUFFIXES, Row, file_kind, find_column

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")
_FIRST_ROWS = 10_000  # these settle the columns


def is_table(path: Path) -> bool:
    return file_kind(path) in (".csv", ".tsv")


def looks_like_a_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def check_writable(path: Path) -> None:
    if file_kind(path) not in SUFFIXES or path.name.lower().endswith(".parquet.gz"):
        raise ValueError(f"{path} must end in one of {', '.join(SUFFIXES)}.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file.")


def write_rows(rows: Iterable[Row], path: Path, column: str, like: Path | None = None) -> int:
    """In the format that the name ends in. Gives the number of cells that were kept from being formulas.

    A text file gets `column` alone. A Parquet file takes its types from `like`, if that is one too.
    """
    guarded = 0
    with _atomically(path) as partial:
        if file_kind(path) == ".parquet":
            _write_parquet(iter(rows), partial, like)
            return 0
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(partial, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if is_table(path):
                guarded = _write_table(iter(rows), file, "\t" if file_kind(path) == ".tsv" else ",")
            elif file_kind(path) == ".txt":
                file.writelines(" ".join(_own(row, column).splitlines()) + "\n" for row in rows)
            else:
                file.writelines(_json(row) + "\n" for row in rows)
    return guarded


@contextmanager
def _atomically(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _own(row: Row, column: str) -> str:
    return row[find_column(row, column, "A row")]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _write_table(rows: Iterator[Row], file: Any, delimiter: str) -> int:
    head = list(islice(rows, _FIRST_ROWS))
    names = list(dict.fromkeys(chain(*head)))
    # Every text is quoted, or a spreadsheet that splits at semicolons could find a formula inside one.
    writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([list(map(_cell, names))] * bool(names))
    guarded = 0
    for row in chain(head, rows):
        _check_columns(row, names)
        writer.writerow([_cell(row.get(name)) for name in names])
        guarded += sum(isinstance(cell, str) and looks_like_a_formula(cell) for cell in row.values())
    return guarded


def _cell(value: Any) -> Any:
    value = _json(value) if isinstance(value, list | dict) else value
    return f"'{value}" if isinstance(value, str) and looks_like_a_formula(value) else value


def _write_parquet(rows: Iterator[Row], path: Path, like: Path | None) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    chunk = list(islice(rows, _FIRST_ROWS))
    try:
        known = (
            parquet.read_schema(like) if like and like.is_file() and file_kind(like) == ".parquet" else pa.schema([])
        )
        others = [name for name in dict.fromkeys(chain(*chunk)) if name not in known.names]
        found = pa.table({name: [row.get(name) for row in chunk] for name in others}).schema
        schema = pa.schema([*known, *found], known.metadata)
        with parquet.ParquetWriter(path, schema) as writer:
            while chunk:
                for row in chunk:
                    _check_columns(row, schema.names)
                writer.write(pa.Table.from_pylist(chunk, schema))
                chunk = list(islice(rows, _FIRST_ROWS))
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"Parquet cannot hold these rows: {error}. Write JSON Lines.") from error


def _check_columns(row: Row, names: list[str]) -> None:
    if new := row.keys() - set(names):
        raise ValueError(f"The column {new.pop()!r} first appears after {_FIRST_ROWS:,} rows. Write JSON Lines.")
