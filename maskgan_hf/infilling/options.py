"""The options of a pipeline call, checked and with their defaults settled."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

from ..configuration import setting
from ..data.labels import label_name

MAX_ALTERNATIVES = 1_000


@dataclass(frozen=True)
class FillOptions:
    num_return_sequences: int = setting(1, "How many results to give for each prompt.")
    num_beams: int = setting(1, "Beam width. New models default to 4, and to 1 when sampling.")
    do_sample: bool = setting(False, "Sample. Giving temperature, top_k, top_p or num_candidates turns this on.")
    temperature: float = setting(1.0, "Below 1, samples are safer and less varied.")
    top_k: int = setting(0, "Sample among this many tokens, or all for 0. New models default to 50.")
    top_p: float = setting(1.0, "Sample among the likeliest tokens that add up to this probability.")
    repetition_penalty: float = setting(1.0, "Above 1, discourages tokens that the nearby text or the fills hold.")
    num_candidates: int = setting(1, "Sample this many fills for each result and let the discriminator choose.")
    discriminator_weight: float = setting(0.0, "The discriminator's say in a search; 0 for none. By default its own.")
    seed: int | None = setting(None, "Makes a prompt's samples the same in any batch, and leaves the global RNG alone.")
    max_new_tokens: int | None = setting(None, "The most tokens for a blank with no exact length.")
    bad_words: list[str] | None = setting(None, "Words or phrases that no fill may hold, in any case.")
    force_words: list[str] | None = setting(None, "Words or phrases that each fill must hold, as they are spelled.")
    pattern: str | None = setting(None, "A regular expression that each whole fill must match.")
    multiline: bool = setting(False, "Let a fill span lines, if the model reads line breaks.")
    candidates: list[str] | None = setting(None, "Rank these phrases as fills, and generate nothing.")
    blank_pattern: str | None = setting(None, "A regular expression that marks blanks in place of <blank>.")
    label: str | None = setting(None, "Write text of this label. The model must have been trained with label_column.")
    must_change: bool = setting(False, "Refill each span with something other than what it holds.")
    batch_size: int = setting(32, "Windows decoded together.")

    @classmethod
    def resolve(cls, saved: Mapping[str, Any], given: Mapping[str, Any]) -> Self:
        """`given` over the model's `saved` defaults. A default gives way where it would contradict what was given."""
        given = check(given)
        values = {**check(saved), **given}
        if "candidates" in values:
            values["do_sample"] = False
            count_is_meant = "num_return_sequences" in (given if "candidates" in given else values)
            if not count_is_meant:
                values["num_return_sequences"] = len(values["candidates"])
        elif "do_sample" not in given:
            if given.keys() & {"temperature", "top_k", "top_p"} or given.get("num_candidates", 1) > 1:
                values["do_sample"] = True
            elif given.get("num_beams", 1) > 1:
                values["do_sample"] = False
        sampling = values.get("do_sample", False)

        if "num_beams" not in given:
            if not sampling:
                values["num_beams"] = max(values.get("num_beams", 1), values.get("num_return_sequences", 1))
            elif not saved.get("do_sample"):  # the saved width was meant for a search
                values["num_beams"] = 1
        if not sampling:
            values["temperature"] = 1.0
            if "num_candidates" not in given:
                values["num_candidates"] = 1
        return cls(**values)

    def __post_init__(self) -> None:
        wanted = self.num_return_sequences
        if self.candidates is None and wanted > self.num_beams and not self.samples_independently:
            raise ValueError(f"{wanted} results need at least {wanted} beams, not {self.num_beams}; or sample with 1.")
        if self.num_candidates > 1 and not self.samples_independently:
            raise ValueError("num_candidates chooses among samples. Drop do_sample=False, num_beams and candidates.")
        if wanted * self.num_candidates > MAX_ALTERNATIVES:
            raise ValueError(f"num_return_sequences times num_candidates is over the limit of {MAX_ALTERNATIVES:,}.")

    @property
    def marker(self) -> re.Pattern[str] | None:
        return None if self.blank_pattern is None else re.compile(self.blank_pattern)

    @property
    def samples_independently(self) -> bool:
        return self.do_sample and self.num_beams == 1


class _Kind(NamedTuple):
    """What an option's value must be."""

    types: Any
    expected: str
    is_valid: Callable[[Any], Any] = lambda value: True
    as_plain: Callable[[Any], Any] = lambda value: value


def _are_phrases(phrases: Any) -> bool:
    return all(isinstance(phrase, str) and phrase.strip() for phrase in phrases)


def _in_order(phrases: Any) -> list[str]:
    return sorted(phrases) if isinstance(phrases, set | frozenset) else list(phrases)


def _with_flags(pattern: str | re.Pattern[str]) -> str:
    """A compiled pattern as a string."""
    if isinstance(pattern, str):
        return pattern
    flags = "".join(letter for letter in "aisx" if pattern.flags & re.RegexFlag[letter.upper()])
    return f"(?{flags}){pattern.pattern}" if flags and not pattern.pattern.startswith("(?" + flags) else pattern.pattern


_LIMIT = f"from 1 to the limit of {MAX_ALTERNATIVES:,}"
_COUNT = _Kind(Integral, f"a whole number {_LIMIT}", lambda count: 1 <= count <= MAX_ALTERNATIVES, int)
_SWITCH = _Kind(bool, "True or False")
_POSITIVE = _Kind(Real, "a number above 0", lambda number: 0 < number < math.inf, float)
_PHRASES = _Kind((list, tuple, set, frozenset), "a list of strings that are not empty", _are_phrases, list)
_KINDS = {
    "num_return_sequences": _COUNT,
    "num_beams": _COUNT,
    "do_sample": _SWITCH,
    "temperature": _POSITIVE._replace(expected="a number above 0; for no randomness, pass do_sample=False"),
    "top_k": _Kind(Integral, "a whole number, or 0 for no limit", lambda count: count >= 0, int),
    "top_p": _Kind(Real, "above 0 and at most 1", lambda share: 0 < share <= 1, float),
    "repetition_penalty": _POSITIVE,
    "num_candidates": _COUNT,
    "discriminator_weight": _Kind(Real, "a number from 0", lambda weight: 0 <= weight < math.inf, float),
    "seed": _Kind(Integral, "a whole number", as_plain=int),
    "max_new_tokens": _COUNT,
    "bad_words": _PHRASES,
    "force_words": _PHRASES._replace(
        as_plain=lambda phrases: [" ".join(phrase.split()) for phrase in _in_order(phrases)]
    ),
    "pattern": _Kind((str, re.Pattern), "a regular expression", re.compile, _with_flags),
    "multiline": _SWITCH,
    "candidates": _PHRASES._replace(
        expected=f"{_PHRASES.expected}, {_LIMIT}",
        is_valid=lambda phrases: 1 <= len(phrases) <= MAX_ALTERNATIVES and _are_phrases(phrases),
    ),
    "blank_pattern": _Kind((str, re.Pattern), "a regular expression", re.compile),
    "label": _Kind((str, Real), "a string or a number", label_name, label_name),
    "must_change": _SWITCH,
    "batch_size": _Kind(Integral, "a whole number from 1", lambda size: size >= 1, int),
}


def check(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None, as plain Python values."""
    checked = {}
    for name, value in given.items():
        if name not in _KINDS:
            close = difflib.get_close_matches(name, _KINDS, 1)
            advice = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(_KINDS)}."
            raise ValueError(f"Unknown option {name!r}. {advice}")
        if name == "top_k" and value is None:  # as in Transformers, this turns the limit off
            value = 0
        if value is None:
            continue
        kind = _KINDS[name]
        try:
            if not isinstance(value, kind.types) or not kind.is_valid(value):
                raise ValueError(f"{name} is {value!r:.60}; it must be {kind.expected}.")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{name} {value!r:.200} is not {kind.expected}: {error}.") from error
        checked[name] = kind.as_plain(value)
    return checked
