"""Corpora as Arrow datasets: texts from files or the Hub, and windows from texts."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any
from uuid import uuid4

import datasets
import pyarrow as pa
from datasets import Dataset, IterableDataset

from .files import as_text, find_column
from .vocabulary import Vocabulary
from .windows import cut

_CHUNK_CHARACTERS = 1_000_000


def store_texts(texts: Iterable[str], column: str) -> tuple[Dataset, int]:
    """A dataset on disk with one column, and the number of empty rows left out of it."""
    empty = 0

    def chunks() -> Iterator[list[str]]:
        nonlocal empty
        for chunk in _chunks(texts):
            kept = [text.encode(errors="replace").decode() for text in chunk if text.strip()]
            empty += len(chunk) - len(kept)
            yield kept

    return _store(column, pa.large_string(), chunks()), empty


def column_texts(dataset: Dataset | IterableDataset, column: str, name: str) -> Iterator[str]:
    batches = (batch[find_column(batch, column, name)] for batch in dataset.with_format(None).iter(1000))
    cells = (cell for batch in batches for cell in batch)
    return (as_text(cell, f"{name}, row {row}") for row, cell in enumerate(cells))


def as_windows(
    rows: Any,
    vocabulary: Vocabulary,
    *,
    length: int,
    windowing: str,
    separator: int | None,
    column: str,
    reserved: set[int],
) -> Dataset | IterableDataset:
    """A dataset whose `input_ids` are windows. `rows` holds texts, or `input_ids`, which lose padding and
    `reserved` tokens.
    """

    def windows(batch: dict[str, list[Any]]) -> dict[str, list[list[int]]]:
        if "input_ids" in batch:
            masks = batch.get("attention_mask") or repeat(repeat(1))
            pairs = (zip(row, mask) for row, mask in zip(batch["input_ids"], masks))
            rows = [[token for token, real in pair if real and token not in reserved] for pair in pairs]
            return {"input_ids": [row[at : at + length] for row in rows for at in range(0, len(row), length)]}
        texts = [as_text(cell, "A training row") for cell in batch[find_column(batch, column, "The dataset")]]
        parts = (cut(chunk, vocabulary, length, windowing, separator) for chunk in _chunks(texts))
        return {"input_ids": [window for part in parts for window in part]}

    if isinstance(rows, IterableDataset):
        return rows.with_format(None).map(windows, batched=True, remove_columns=list(next(iter(rows))))
    if not isinstance(rows, Dataset):
        if isinstance(rows, str | Path | dict):
            raise ValueError(f"Expected a Dataset or a list of texts, not a {type(rows).__name__}.")
        rows = Dataset.from_list([{column: row} if isinstance(row, str) else row for row in rows])
    batches = rows.with_format(None).iter(1000)
    return _store("input_ids", pa.list_(pa.int32()), (windows(batch)["input_ids"] for batch in batches))


def _chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    chunk, size = [], 0
    for text in texts:
        chunk.append(text)
        size += len(text) + 1
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _store(name: str, kind: pa.DataType, chunks: Iterable[Sequence[Any]]) -> Dataset:
    """Write a column to a file of this process's own and map it, so that memory is flat and no cache goes stale."""
    path = str(_scratch() / f"{uuid4().hex}.arrow")
    schema = pa.schema({name: kind})
    with pa.ipc.new_stream(path, schema) as writer:
        for chunk in chunks:
            writer.write(pa.table({name: chunk}, schema=schema))
    return Dataset.from_file(path)


@cache
def _scratch() -> Path:
    # Not the system's temporary folder, which is often held in memory.
    parent = Path(datasets.config.HF_DATASETS_CACHE)
    parent.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(prefix="maskgan-", dir=parent)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
