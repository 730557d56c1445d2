import csv
import gzip
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from maskgan_hf.data import files
from maskgan_hf.data.corpus import store_texts
from maskgan_hf.data.files import read_texts

ROWS = ["NA", "007", 'He said, "café"; then left']
CSV = 'id,text\n1,NA\n2,007\n3,"He said, ""café""; then left"\n'
SAVED = {
    "plain.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "title.csv": "Reviews, 2026\n\n" + CSV,
    "case.csv": CSV.replace("id,text", "ID, Text "),
    "empty rows.csv": CSV.replace("2,", ",\n\n2,"),
    "semicolons.csv": 'sep=;\nid;text\n1;NA\n2;007\n3;"He said, ""café""; then left"\n',
    "tabs.tsv": 'id\ttext\n1\tNA\n2\t007\n3\tHe said, "café"; then left\n',
    "r[1].txt": "\ufeff" + "\r\n\r\n".join(ROWS),
    "rows.jsonl": "\n\n".join(json.dumps({"Text": row}) for row in [*ROWS, None]),
}


def read(path, **options):
    return [text for text in read_texts(path, **options) if text]


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED[name].encode())
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(SAVED[name].encode()))
    assert read(tmp_path / name) == ROWS
    assert read(tmp_path) == ROWS * 2


def test_parquet(tmp_path):
    parquet.write_table(pa.table({"TEXT": ROWS}), tmp_path / "a.parquet")
    assert read(tmp_path) == ROWS


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), max_size=5), st.sampled_from(",;\t"))
def test_whatever_csv_writes_is_read_back(tmp_path, texts, delimiter):
    with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    assert [text.strip() for text in read_texts(tmp_path / "a.csv")] == [text.strip() for text in texts]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id,text\n1,ok\n2,one, two\n", "line 3 has 3 cells and the header 2"),
        ("a.csv", b'id,text\n1,"open\n2,next\n', "line 2: unexpected end of data"),
        ("a.csv", b"id;review\n1;ok\n", r"no column 'text', only \['id', 'review'\]"),
        ("a.csv", b"text,text\na,b\n", "2 columns named"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2"),
        ("a.jsonl", b'{"text": 7}\n', "line 1: expected text"),
        ("a.txt", "café".encode("cp1252"), "--encoding"),
        ("a.txt", "cafe".encode("utf-16-le"), "NUL.*--encoding"),
        ("a.txt.gz", gzip.compress(b"a" * 99)[:-9], "not a whole gzip file"),
        ("a.xlsx", b"PK", "files are not read"),
        ("a.parquet", b"nonsense", "not a whole Parquet file"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(tmp_path / name)


def test_another_encoding_and_the_limit_on_a_row(tmp_path, monkeypatch):
    (tmp_path / "a.txt").write_bytes("café".encode("utf-16"))
    assert read(tmp_path / "a.txt", encoding="utf-16") == ["café"]
    monkeypatch.setattr(files, "MAX_CHARACTERS", 3)
    with pytest.raises(ValueError, match="the limit is 3"):
        read(tmp_path / "a.txt", encoding="utf-16")


def test_empty_rows_are_counted():
    dataset, empty = store_texts([("", {"text": text}) for text in ("a", "", " ", "b")], "text")
    assert (dataset["text"][:], empty) == (["a", "b"], 2)
