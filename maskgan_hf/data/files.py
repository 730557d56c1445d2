"""Reading the rows of users' files.

The text, CSV and JSON builders of `datasets` guess types, read paths as globs and reuse stale caches, each of which
changes rows without a word. So the standard library parses those formats, and pyarrow reads Parquet.
"""

import csv
import io
import json
import lzma
import math
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from .columns import Row, columns_like, find_column
from .folders import Listing
from .formats import JSON, SUFFIXES, TABLES, compression, file_kind, open_bytes
from .tables import table_rows

MAX_CHARACTERS = 10_000_000
STANDARD_INPUT = Path("standard input")
FILLS = "fills"  # the column of a training row's answers, which is read wherever there is one
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".7z", ".rar", ".arrow", ".feather")
_PARQUET_BATCH = 1000  # rows

PlacedRows = Iterator[tuple[str, Row]]  # each row after the name of its place, such as "a.csv, line 3"


def read_texts(path: str | Path, column: str = "text", encoding: str = "utf-8-sig") -> Iterator[str]:
    """The text of each row of a file, or of a folder's files in name order. An empty row gives an empty string."""
    return (cell_text(row, column, place) for place, row in read_rows(path, column, encoding, [column]))


def read_rows(
    path: str | Path, column: str, encoding: str, needed: Sequence[str] | None = None, *, quiet: bool = False
) -> PlacedRows:
    """Each row, with all its columns or at least those `needed`. An empty row has none. `-` is standard input.

    Of a folder, the files that are read and those that are not are named on standard error, unless `quiet`.
    """
    path = STANDARD_INPUT if path == "-" else Path(path)
    if path is not STANDARD_INPUT and not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if path is STANDARD_INPUT or not path.is_dir():
        yield from _file_rows(path, column, encoding, needed)
        return

    listing = Listing(path)
    if not listing.files:
        raise ValueError(listing.describe())
    is_first_process = os.environ.get("RANK", "0") == "0"
    if is_first_process and not quiet:
        print(listing.describe(), file=sys.stderr)
    for file in listing.files:
        partition = listing.partition_columns(file)
        for place, row in _file_rows(file, column, encoding, needed):
            if row and partition:
                row |= {name: value for name, value in partition.items() if name not in row}
            yield place, row


def cell_text(row: Row, column: str, place: str) -> str:
    """A row with no cells, and a missing value, give an empty string."""
    if not row:
        return ""
    cell = row[column] if column in row else row[find_column(row, column, place)]
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if not isinstance(cell, str):
        raise ValueError(f"{place}: expected text and found {cell!r:.40}. Choose another column with --text_column.")
    if len(cell) > MAX_CHARACTERS:
        raise ValueError(f"{place} has {len(cell):,} characters; the limit is {MAX_CHARACTERS:,}. Split it into rows.")
    return cell


def read_lines(file: Path, encoding: str) -> Iterator[str]:
    """Lines with their endings."""
    with os.fdopen(os.dup(sys.stdin.fileno()), "rb") if file is STANDARD_INPUT else open_bytes(file, "rb") as source:
        try:
            for number, line in enumerate(io.TextIOWrapper(source, encoding, newline=""), 1):
                if "\0" in line:
                    raise ValueError(
                        f"{file}, line {number} holds a NUL byte, which is no text. Remove it or, if the file is "
                        "UTF-16, pass --encoding utf-16."
                    )
                yield line
        except UnicodeError as error:
            advice = "Name its encoding with --encoding, such as cp1252 or utf-16."
            raise ValueError(f"{file} is not {encoding.removesuffix('-sig')} text. {advice}") from error
        except LookupError as error:
            raise ValueError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from error
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            if not compression(file):
                raise
            kind = "gzip" if compression(file) == ".gz" else compression(file)
            raise ValueError(f"{file} is not a whole {kind} file: {error}.") from error


def _file_rows(file: Path, column: str, encoding: str, needed: Sequence[str] | None) -> PlacedRows:
    kind = file_kind(file)
    if kind in _NOT_TEXT:
        raise ValueError(f"{file}: {kind} files are not read. Save or unpack it as one of {', '.join(SUFFIXES)}.")
    if kind == ".parquet":
        return _parquet_rows(file, needed)
    lines = read_lines(file, encoding)
    if kind in JSON:
        return _json_rows(file, lines, column)
    if kind in TABLES:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS + 1))
        return ((f"{file}, line {number}", row) for number, row in table_rows(file, lines, column, needed))
    return ((f"{file}, line {number}", {column: line.rstrip("\r\n")}) for number, line in enumerate(lines, 1))


def _parquet_rows(file: Path, needed: Sequence[str] | None) -> PlacedRows:
    from pyarrow import ArrowInvalid, parquet

    try:
        table = parquet.ParquetFile(file)
    except ArrowInvalid as error:
        raise ValueError(f"{file} is not a whole Parquet file: {error}") from error
    names = table.schema_arrow.names
    matches = [columns_like(names, name) for name in needed or ()]
    if matches and all(matches):  # with a column missing all are read, so that the error can list them
        names = list(dict.fromkeys(chain(*matches, columns_like(names, FILLS))))
    rows = chain.from_iterable(batch.to_pylist() for batch in table.iter_batches(_PARQUET_BATCH, columns=names))
    for number, row in enumerate(rows, 1):
        yield f"{file}, row {number}", row


def _json_rows(file: Path, lines: Iterator[str], column: str) -> PlacedRows:
    """One object on each line, or one array of objects, which is read whole."""
    advice = f'It must be one array of JSON objects, or have one on each line, such as {{"{column}": "..."}}.'

    def parse(text: str, first_line: int) -> object:
        try:
            return json.loads(text.rstrip())
        except json.JSONDecodeError as error:
            raise ValueError(f"{file}, line {first_line + error.lineno - 1}: {error.msg}. {advice}") from error

    def as_row(place: str, value: object) -> tuple[str, Row]:
        if value is not None and not isinstance(value, dict):
            raise ValueError(f"{place}: {value!r:.40} is not an object. {advice}")
        return place, value or {}

    has_begun = False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            yield f"{file}, line {number}", {}
        elif not has_begun and line.lstrip().startswith("["):
            array = parse(line + "".join(lines), number)
            assert isinstance(array, list)
            yield from (as_row(f"{file}, item {index}", value) for index, value in enumerate(array, 1))
        else:
            has_begun = True
            # Files that were joined end to end have a byte order mark in the middle.
            yield as_row(f"{file}, line {number}", parse(line.removeprefix("\ufeff"), number))
