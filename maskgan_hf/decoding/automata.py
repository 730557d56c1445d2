"""Finite automata over bytes: of a regular expression, of a fill's spacing, and of several at once."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..data.vocabulary import JOINERS

DEAD, START = 0, 1
MAX_STATES = 30_000
_SECONDS = 4
_NESTED_SET = re.compile(r"(?<!\\)\[(?:[^\]\\]|\\.)*?\[")
_OUTER_ANCHORS = re.compile(r"\A((?:\(\?[a-z]+\))*)(?:\^|\\A|\\b)?(.*?)(?:(?<!\\)(?:\$|\\Z|\\b))?\Z", re.DOTALL)

# The library sets no limit on an automaton, whose size can be exponential in the pattern's. Only a process can be
# stopped, so it runs in one. Each byte is given to it as a token.
_BUILDER = f"""
import json, sys
from outlines_core import Index, Vocabulary
try:
    index = Index(json.load(sys.stdin), Vocabulary(256, {{bytes([byte]): [byte] for byte in range(256)}}))
except ValueError as error:
    print(json.dumps({{"error": str(error)}}))
    sys.exit()
moves = index.get_transitions()
edges = [[state, *move] for state, own in moves.items() for move in own.items()] if len(moves) <= {MAX_STATES} else None
print(json.dumps({{"start": index.get_initial_state(), "final": list(index.get_final_states()), "edges": edges}}))
"""


class TooCostlyError(ValueError):
    def __init__(self) -> None:
        super().__init__("is too costly to follow token by token. Use smaller counts, and [A-Za-z] in place of \\w.")


class Automaton(NamedTuple):
    moves: np.ndarray  # [S, 256], the state after each byte
    accepts: np.ndarray  # [S]


class Spacing(Enum):
    """What a fill ends in so far."""

    NOTHING = auto()
    WORD = auto()
    JOINER = auto()
    MARK = auto()  # any other punctuation
    SPACE = auto()
    LINE_BREAK = auto()  # and any indentation after it


@lru_cache(64)
def of_pattern(pattern: str) -> Automaton:
    """Accepts the texts that match it whole. An error's message goes on from the pattern's name."""
    if _NESTED_SET.search(pattern):
        raise ValueError("has a [ inside a set, which dialects read differently. Write \\[, or [0-9] for [[:digit:]].")
    # What these leave out can only narrow the matches, and a finished fill is checked against the pattern itself.
    inner = _OUTER_ANCHORS.sub(lambda match: match[1].replace("a", "").replace("(?)", "") + match[2], pattern)
    try:
        built = subprocess.run(
            [sys.executable, "-P", "-c", _BUILDER],
            input=json.dumps(rf"(?:{inner})\z"),
            capture_output=True,
            text=True,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TooCostlyError from None
    if built.returncode:
        raise OSError(f"The automaton of a pattern could not be built: {built.stderr.strip()[-200:]}")
    found = json.loads(built.stdout)
    if "error" in found:
        if not inner or "no transitions" in found["error"]:
            raise ValueError("matches no text of one character or more.")
        raise ValueError(
            "uses what a finite automaton cannot follow here, such as a lookaround, a back-reference, an inner ^ or "
            "\\b, {,n} or a brace with no backslash. Write it without."
        )
    if found["edges"] is None:
        raise TooCostlyError

    edges = np.array(found["edges"])
    edges = edges[edges[:, 1] < 256]  # the others are the library's end of text
    others = np.setdiff1d([*edges[:, 0], *edges[:, 2], *found["final"]], [found["start"]])
    numbers = np.zeros(max(found["start"], *others.tolist(), 0) + 1, np.int32)
    numbers[found["start"]], numbers[others] = START, np.arange(len(others)) + START + 1
    automaton = Automaton(np.zeros((len(others) + 2, 256), np.int32), np.zeros(len(others) + 2, bool))
    automaton.moves[numbers[edges[:, 0]], edges[:, 1]] = numbers[edges[:, 2]]
    automaton.accepts[numbers[found["final"]]] = True
    return automaton


def of_spacing(min_words: int, max_words: int | None, multiline: bool) -> tuple[Automaton, list[Spacing]]:
    """Accepts so many words with single spaces between them. Also gives what each state ends in."""
    counted = max_words or min_words  # with no most, the words past the fewest need not be told apart
    states = [(0, Spacing.NOTHING)] * 2 + [(words, last) for words in range(1, counted + 1) for last in Spacing]
    numbers = {state: number for number, state in enumerate(states)}
    kinds = [_kind_of_byte(byte) for byte in range(256)]
    moves = np.zeros((len(states), 256), np.int32)
    for number, (words, last) in list(enumerate(states))[START:]:
        in_word = last in (Spacing.WORD, Spacing.JOINER, Spacing.MARK)
        words_then = words if in_word or (max_words is None and words == counted) else words + 1
        after = {kind: (words_then, kind) for kind in (Spacing.WORD, Spacing.JOINER, Spacing.MARK)}
        if in_word:
            after[Spacing.SPACE] = (words, Spacing.SPACE)
        if multiline and (in_word or last is Spacing.LINE_BREAK):
            after[Spacing.LINE_BREAK] = (words, Spacing.LINE_BREAK)
        moves[number] = [numbers.get(after[kind], DEAD) if kind in after else DEAD for kind in kinds]
        if last is Spacing.LINE_BREAK:
            moves[number, list(b" \t")] = number
    ends_word = [last in (Spacing.WORD, Spacing.JOINER, Spacing.MARK) and words >= min_words for words, last in states]
    return Automaton(moves, np.array(ends_word)), [last for _, last in states]


def intersect(automata: Sequence[Automaton]) -> tuple[Automaton, np.ndarray]:
    """Accepts what all of them do. Also gives the [S] state of the first that each of its own states stands for."""
    (product, *others), of_first = automata, np.arange(len(automata[0].moves))
    for other in others:
        product, left = _intersect_two(product, other)
        of_first = of_first[left]
    return product, of_first


def _intersect_two(first: Automaton, second: Automaton) -> tuple[Automaton, np.ndarray]:
    """Breadth first from the start. A pair of states is one number, and 0 if either is dead."""
    size = len(second.moves)
    layers, rows = [np.array([0]), np.array([START * size + START])], [np.zeros((1, 256), np.int64)]
    seen = np.concatenate(layers)
    while len(layers[-1]):
        left, right = first.moves[layers[-1] // size], second.moves[layers[-1] % size]
        rows.append(np.where((left == DEAD) | (right == DEAD), 0, left.astype(np.int64) * size + right))
        layers.append(np.setdiff1d(rows[-1], seen))
        seen = np.concatenate(layers)
        if len(seen) > 2 * MAX_STATES:
            raise TooCostlyError
    order = seen.argsort()
    moves = order[np.searchsorted(seen, np.concatenate(rows), sorter=order)].astype(np.int32)
    return Automaton(moves, first.accepts[seen // size] & second.accepts[seen % size]), seen // size


def _kind_of_byte(byte: int) -> Spacing | None:
    character = chr(byte)
    if byte >= 0x80 or character.isalnum():
        return Spacing.WORD
    if not character.isprintable():
        return Spacing.LINE_BREAK if character == "\n" else None
    return Spacing.SPACE if character == " " else Spacing.JOINER if character in JOINERS else Spacing.MARK
