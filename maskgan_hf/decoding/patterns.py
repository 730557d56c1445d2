"""The form of a fill that must match regular expressions.

An automaton over bytes becomes one over tokens. It knows in how many tokens each state can reach a match, so a token
is allowed only if the fill can still be finished in the tokens that are left.
"""

import codecs
from collections.abc import Sequence
from functools import cached_property, lru_cache
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.vocabulary import Vocabulary
from .automata import DEAD, START, Automaton, Spacing, TooCostlyError, intersect, of_pattern, of_spacing
from .rules import Progress, writable

_SHORT, _NATS_A_TOKEN = 16, 3.0  # tokens
_STATES_AT_ONCE = 32
_MOST_WALKS = 40_000_000  # pairs of a state and a token that may follow it


class Spellings:
    """Tokens' bytes, laid out to be walked through an automaton all at once. An empty one leads nowhere."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.pieces = pieces
        self.lengths = np.array(list(map(len, pieces)))
        self.starts = self.lengths.cumsum() - self.lengths
        self.bytes = np.frombuffer(b"".join(pieces) + b"\0", np.uint8)

    def walk(self, moves: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each pair of these states and a token that can follow it: the state's index, the token, and its end."""
        first_bytes = self.bytes[self.starts]
        tokens = np.flatnonzero(moves[states].any(0)[first_bytes] & (self.lengths > 0))
        after_first = moves[states][:, first_bytes[tokens]]
        rows, columns = after_first.nonzero()
        tokens, ends = tokens[columns], after_first[rows, columns]
        going, position = np.flatnonzero(self.lengths[tokens] > 1), 1
        while len(going):
            ends[going] = moves[ends[going], self.bytes[self.starts[tokens[going]] + position]]
            position += 1
            going = going[(ends[going] != DEAD) & (self.lengths[tokens[going]] > position)]
        alive = ends != DEAD
        return rows[alive], tokens[alive], ends[alive]


class Patterns:
    """The automata of one vocabulary."""

    def __init__(self, vocabulary: Vocabulary, vocab_size: int) -> None:
        self.vocabulary, self.vocab_size = vocabulary, vocab_size
        self.automaton = lru_cache(32)(self._automaton)

    @cached_property
    def usual(self) -> Spellings:
        def is_usable(token: int, piece: bytes) -> bool:
            printed = piece.decode(errors="ignore").replace("\n", "").replace("\t", "")
            return token not in self.vocabulary.special_ids and all(map(writable, printed))

        pieces = [piece if is_usable(token, piece) else b"" for token, piece in enumerate(self.vocabulary.pieces)]
        return Spellings(pieces + [b""] * (self.vocab_size - len(pieces)))

    @cached_property
    def respaced(self) -> Spellings:
        """Each token with a space if it has none, and the other way round. WordPiece loses those beside marks."""
        return Spellings([piece and (piece[1:] if piece[:1] == b" " else b" " + piece) for piece in self.usual.pieces])

    @cached_property
    def is_mark(self) -> np.ndarray:
        return np.array([not any(map(str.isalnum, piece.decode(errors="ignore"))) for piece in self.usual.pieces])

    def _automaton(
        self, patterns: tuple[str, ...], min_words: int, max_words: int | None, multiline: bool, lead: bool
    ) -> "TokenAutomaton":
        """With `lead`, the first token brings a space that is no part of the fill."""
        spacing, lasts = of_spacing(min_words, max_words, multiline)
        automaton, of_spacing_state = intersect([spacing, *map(of_pattern, patterns)])
        return TokenAutomaton(self, automaton, [lasts[state] for state in of_spacing_state], lead)


class TokenAutomaton:
    def __init__(self, patterns: Patterns, automaton: Automaton, lasts: list[Spacing], lead: bool) -> None:
        self.patterns, self.lasts, self.start = patterns, [*lasts, Spacing.NOTHING], len(lasts) if lead else START
        before_start = np.where(np.arange(256) == ord(" "), START, DEAD).astype(np.int32)
        self.moves = np.vstack([automaton.moves, before_start])
        self._ends_in = [np.append(automaton.accepts, False)]  # [k][state]: whether exactly k tokens can make a match
        self._lock = Lock()
        self.step = lru_cache(256)(self._step)
        self.penalties = lru_cache(256)(self._penalties)

        sources, targets, walks = [], [], 0
        for first in range(START, len(self.moves), _STATES_AT_ONCE):
            states = np.arange(first, min(first + _STATES_AT_ONCE, len(self.moves)))
            rows, ends = self._edges(states)
            walks += len(rows)
            if walks > _MOST_WALKS:
                raise TooCostlyError
            is_edge = np.zeros((len(states), len(self.moves)), bool)
            is_edge[rows, ends] = True
            rows, ends = is_edge.nonzero()
            sources.append(states[rows])
            targets.append(ends)
        self._sources, self._targets = np.concatenate(sources), np.concatenate(targets)

    def lengths(self, most: int) -> list[int]:
        """The numbers of tokens, up to `most`, that a match can have."""
        return [tokens for tokens in range(1, most + 1) if self._ending_in(tokens)[self.start]]

    def accepts(self, state: int) -> bool:
        return bool(self._ends_in[0][state])

    def _penalties(self, state: int, fewest: int, most: int, device: torch.device) -> Tensor:
        """[V], minus infinity for a token unless a match then takes from `fewest` to `most` more.

        Where all matches are short, a token that leaves more to write than another is set back, since that is still
        to be paid for. Otherwise "1" would push "10:30" out of the beam. Elsewhere that would only cut fills short.
        """
        needed = np.full(len(self.moves), np.inf, np.float32)
        for tokens in range(most, fewest - 1, -1):
            needed[self._ending_in(tokens)] = tokens
        after = needed[self.step(state)[0]]
        is_allowed = np.isfinite(after)
        penalties = np.where(is_allowed, 0, -np.inf).astype(np.float32)
        if is_allowed.any() and not (self._ending_in(_SHORT)[state] or self._ending_in(_SHORT + 1)[state]):
            penalties -= _NATS_A_TOKEN * (after - after.min())
        return torch.from_numpy(penalties).to(device)

    def _ending_in(self, tokens: int) -> np.ndarray:
        with self._lock:
            while len(self._ends_in) <= tokens:
                earlier = np.zeros(len(self.moves), bool)
                earlier[self._sources[self._ends_in[-1][self._targets]]] = True
                self._ends_in.append(earlier)
        return self._ends_in[tokens]

    def _edges(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of a state and where a token leads from it, for each token that leads anywhere."""
        if not self.patterns.vocabulary.splits_punctuation:
            rows, _, ends = self.patterns.usual.walk(self.moves, states)
            return rows, ends
        of_each = [np.unique(self._step(state)[0]) for state in states]
        return np.repeat(np.arange(len(states)), list(map(len, of_each))), np.concatenate(of_each)

    def _step(self, state: int) -> tuple[np.ndarray, np.ndarray]:
        """[V] each: the state after each token, and whether that token is respaced to get there."""
        patterns = self.patterns
        usual = self._after_each(patterns.usual, state)
        if not patterns.vocabulary.splits_punctuation or state == self.start:
            return usual, np.zeros(len(usual), bool)
        other, last = self._after_each(patterns.respaced, state), self.lasts[state]
        loses_space = patterns.respaced.lengths < patterns.usual.lengths
        may_differ = patterns.is_mark | (loses_space & (last in (Spacing.JOINER, Spacing.MARK)))
        is_respaced = may_differ & (other != DEAD) & ((usual == DEAD) | (loses_space & (last is Spacing.JOINER)))
        return np.where(is_respaced, other, usual), is_respaced

    def _after_each(self, spellings: Spellings, state: int) -> np.ndarray:
        _, tokens, ends = spellings.walk(self.moves, np.array([state]))
        after = np.zeros(len(spellings.lengths), np.int32)
        after[tokens] = ends
        return after


class PatternForm(NamedTuple):
    """Takes the place of a `Form`. Its automaton counts the words, so none are counted here."""

    automaton: TokenAutomaton
    min_tokens: int
    max_tokens: int
    max_words: int = -1

    def penalties(self, progress: Progress, device: torch.device) -> Tensor:
        fewest, most = (limit - progress.tokens - 1 for limit in (self.min_tokens, self.max_tokens))
        return self.automaton.penalties(self._state(progress), max(fewest, 0), most, device)

    def with_token(self, progress: Progress, token: int) -> Progress | None:
        """For a token that `penalties` allows. None if it completes a character that cannot be printed."""
        states, is_respaced = self.automaton.step(self._state(progress))
        spellings = self.automaton.patterns.respaced if is_respaced[token] else self.automaton.patterns.usual
        data = progress.pending + spellings.pieces[token]
        text, used = codecs.utf_8_decode(data, "replace", False)
        if not all(writable(character) or character in "\n\t" for character in text):
            return None
        return Progress(progress.tokens + 1, pending=data[used:], state=int(states[token]), text=progress.text + text)

    def complete(self, progress: Progress) -> bool:
        return progress.tokens >= self.min_tokens and self.automaton.accepts(progress.state)

    def _state(self, progress: Progress) -> int:
        return progress.state if progress.tokens else self.automaton.start
