import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskgan_hf.data.syntax import Blank, parse

MARKERS = {"<blank>": Blank(), "<blank:3>": Blank(3, 3), "<blank:2-6>": Blank(2, 6), "<blank:3t>": Blank(tokens=3)}
PLAIN = st.text().filter(lambda text: not text.endswith("\\") and "blank" not in text.lower())


@given(PLAIN, st.lists(st.tuples(st.sampled_from(list(MARKERS)), st.text(), PLAIN), min_size=1, max_size=5))
def test_parsing_and_splicing_keep_everything_else(first, parts):
    prompt = parse(first + "".join(marker + after for marker, _, after in parts))
    assert prompt.blanks == [MARKERS[marker] for marker, _, _ in parts]
    sequence, spans = prompt.splice([fill for _, fill, _ in parts])
    assert sequence == first + "".join(fill + after for _, fill, after in parts)
    assert [sequence[start:end] for start, end in spans] == [fill for _, fill, _ in parts]


@given(st.text(min_size=1), st.data())
def test_spans_refilled_with_their_own_text_give_the_text_back(text, data):
    edges = sorted(data.draw(st.lists(st.integers(0, len(text)), min_size=4, max_size=4)))
    prompt = parse({"text": text, "spans": [edges[2:], edges[:2]]})
    assert prompt.splice([blank.text for blank in prompt.blanks])[0] == text


def test_what_is_not_a_marker():
    assert parse(r"\<blank> \<blank:9> <blanket> a\b ___ <blank>").kept[0] == r"<blank> <blank:9> <blanket> a\b ___ "
    assert parse("a ___ b <blank> _____", re.compile("_{3,}")).kept == ["a ", " b <blank> ", ""]


@pytest.mark.parametrize(
    "marker",
    ["<blank:5-2>", "<blank:0>", "<blank:x-y>", "<blank:2:x>", "<blank 3>", "<BLANK>", "<blank:3", "<blank:1-2t>"],
)
def test_a_malformed_marker_is_quoted_with_its_offset(marker):
    with pytest.raises(ValueError, match=f"'{marker}' at offset 10"):
        parse(f"<blank> a {marker}")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("no marker", "<blank:3>.*blank_pattern"),
        ("<blank:1001>", "limit of 1,000"),
        ("<blank> " * 10_001, "limit of 10,000"),
        ("a" * 10_000_001, "limit is 10,000,000"),
        (None, "a prompt is a string"),
        ({"text": "abc", "spans": [(0, 4)]}, "within the text"),
        ({"text": "abc", "spans": [(0, 2), (1, 3)]}, "overlaps"),
        ({"text": "abc", "spans": (0, 2)}, "pairs of integers"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_prompts(row, message):
    with pytest.raises(ValueError, match=message):
        parse(row)
