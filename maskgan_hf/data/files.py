"""Reading users' files into a `datasets.Dataset` of texts.

The stock text and CSV builders guess types, read paths as globs and reuse stale caches, each of which changes
rows without a word. So the standard library parses, and `datasets` stores.
"""

import csv
import gzip
import json
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

MAX_CHARACTERS = 10_000_000
SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
STANDARD_INPUT = Path("standard input")
_HEADER_WITHIN = 30  # lines

Row = dict[str, Any]


def read_texts(path: str | Path, column: str = "text", encoding: str = "utf-8-sig") -> Iterator[str]:
    """The text of each row of a file, or of a folder's files in name order. An empty row gives an empty string."""
    return (text for _, text in read_numbered_texts(path, column, encoding))


def read_numbered_texts(path: str | Path, column: str, encoding: str) -> Iterator[tuple[str, str]]:
    """Each text after the name of its place. The path `-` is standard input."""
    return ((place, cell_text(row, column, place)) for place, row in read_rows(path, column, encoding, [column]))


def read_rows(
    path: str | Path, column: str, encoding: str, needed: Sequence[str] | None = None
) -> Iterator[tuple[str, Row]]:
    """Each row, with all its columns or at least those `needed`, after the name of its place. An empty one has none."""
    for file in [STANDARD_INPUT] if path == "-" else list_files(Path(path)):
        suffix = file_kind(file)
        rows: Iterable[tuple[int, Row]]
        if suffix in (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".bz2", ".xz", ".zst"):
            raise ValueError(f"{file}: {suffix} files are not read. Save or unpack it as one of {', '.join(SUFFIXES)}.")
        if suffix == ".parquet":
            rows = enumerate(_parquet_rows(file, needed), 1)
        elif suffix in (".csv", ".tsv"):
            rows = _table_rows(file, read_lines(file, encoding), column, needed)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            rows = _json_rows(file, read_lines(file, encoding), column)
        else:
            rows = enumerate(({column: line.rstrip("\r\n")} for line in read_lines(file, encoding)), 1)
        yield from ((f"{file}, line {line}", row) for line, row in rows)


def cell_text(row: Row, column: str, place: str) -> str:
    return as_text(row[column if column in row else find_column(row, column, place)], place) if row else ""


def as_text(cell: object, place: str) -> str:
    if cell is None:
        return ""
    if not isinstance(cell, str):
        raise ValueError(f"{place}: expected text and found {cell!r:.40}. Choose another column with --text_column.")
    if len(cell) > MAX_CHARACTERS:
        raise ValueError(f"{place} has {len(cell):,} characters; the limit is {MAX_CHARACTERS:,}. Split it into rows.")
    return cell


def list_files(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("[!.]*") if file.is_file() and file_kind(file) in SUFFIXES)
    if not files:
        raise ValueError(f"{path} holds no file that ends in one of {', '.join(SUFFIXES)}.")
    return files


def read_lines(file: Path, encoding: str) -> Iterator[str]:
    """Lines with their endings."""
    advice = "Name its encoding with --encoding, such as cp1252 or utf-16."
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    source = os.dup(sys.stdin.fileno()) if file is STANDARD_INPUT else file
    try:
        with opener(source, "rt", encoding=encoding, newline="") as lines:
            for number, line in enumerate(lines, 1):
                if "\0" in line:
                    raise ValueError(f"{file}, line {number} holds NUL bytes, so it is not {encoding} text. {advice}")
                yield line
    except UnicodeError as error:
        raise ValueError(f"{file} is not {encoding.removesuffix('-sig')} text. {advice}") from error
    except LookupError as error:
        raise ValueError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{file} is not a whole gzip file: {error}.") from error


def find_column(names: Iterable[str], column: str, place: object, flag: str = "--text_column") -> str:
    """The name that is `column`, give or take case and surrounding spaces."""
    names = list(names)
    matches = [name for name in names if name == column] or _like(names, column)
    if len(matches) > 1:
        raise ValueError(f"{place} has {len(matches)} columns named {column!r}. Rename all but one.")
    if not matches:
        raise ValueError(f"{place} has no column {column!r}, only {names!r:.200}. Choose one with {flag}.")
    return matches[0]


def _like(names: Iterable[str], column: str) -> list[str]:
    return [name for name in names if name.strip().casefold() == column.strip().casefold()]


def file_kind(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _parquet_rows(file: Path, needed: Sequence[str] | None) -> Iterator[Row]:
    from pyarrow import ArrowInvalid, parquet

    try:
        table = parquet.ParquetFile(file)
    except ArrowInvalid as error:
        raise ValueError(f"{file} is not a whole Parquet file: {error}") from error
    names = table.schema_arrow.names
    alike = [_like(names, name) for name in needed or ()]
    # With a column missing all are read, so that the error can list them.
    for batch in table.iter_batches(1000, columns=list(chain(*alike)) if alike and all(alike) else names):
        yield from batch.to_pylist()


def _json_rows(file: Path, lines: Iterator[str], column: str) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line) if line.strip() else {}
        except json.JSONDecodeError as error:
            raise ValueError(f"{file}, line {number}: {error.msg}. Each line must be one JSON object.") from error
        if not isinstance(row, dict):
            raise ValueError(
                f'{file}, line {number}: each line must be one JSON object, such as {{"{column}": "..."}}.'
            )
        yield number, row


def _table_rows(
    file: Path, lines: Iterator[str], column: str, needed: Sequence[str] | None
) -> Iterator[tuple[int, Row]]:
    head = list(islice(lines, _HEADER_WITHIN))
    if not head:
        return
    line, delimiter, header = _find_header(head, column, "\t,;|" if file_kind(file) == ".tsv" else ",;\t|")
    index = header.index(find_column(header, column, file))
    repeated = [name for name in header if name and header.count(name) > 1 and (not needed or _like(needed, name))]
    if repeated:
        raise ValueError(f"{file} has {len(repeated)} columns that share a name, {repeated[0]!r}. Rename all but one.")
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    skipped = line
    reader = csv.reader(chain(head[skipped:], lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS + 1))
    advice = 'Put a text that holds a separator or a quote inside quotes, and write its own quotes as "".'
    try:
        for row in reader:
            if not "".join(row).strip() or row == header:  # files joined end to end repeat their header
                yield line + 1, {}
            elif len(row) <= index or "".join(row[len(header) :]).strip():
                raise ValueError(f"{file}, line {line + 1} has {len(row)} cells and the header {len(header)}. {advice}")
            else:
                yield line + 1, dict(zip(names, chain(row, repeat(""))))
            line = skipped + reader.line_num
    except csv.Error as error:
        raise ValueError(f"{file}, line {line + 1}: {error}. {advice}") from error


def _find_header(head: list[str], column: str, delimiters: str) -> tuple[int, str, list[str]]:
    """The line number, delimiter and cells of the first line that names `column`, or else of the first line."""
    readings = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for number, line in enumerate((line[:10_000] for line in head), 1)
        for delimiter in delimiters
    ]
    widest = max(readings[: len(delimiters)], key=lambda reading: len(reading[2]))
    return next((reading for reading in readings if _like(reading[2], column)), widest)
