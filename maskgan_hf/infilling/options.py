"""The options of a pipeline call, checked and with their defaults settled."""

import difflib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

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
    seed: int | None = setting(None, "Makes a prompt's samples the same in any batch, and leaves the global RNG alone.")
    max_new_tokens: int | None = setting(None, "The most tokens for a blank with no exact length.")
    bad_words: list[str] | None = setting(None, "Words or phrases that no fill may hold, in any case.")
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
        if "do_sample" not in given:
            if given.keys() & {"temperature", "top_k", "top_p"} or given.get("num_candidates", 1) > 1:
                values["do_sample"] = True
            elif given.get("num_beams", 1) > 1:
                values["do_sample"] = False
        sampling, wanted = values.get("do_sample", False), values.get("num_return_sequences", 1)
        if "num_beams" not in given and not (sampling and saved.get("do_sample")):
            values["num_beams"] = 1 if sampling else max(values.get("num_beams", 1), wanted)
        if not sampling:
            values["temperature"] = 1.0
            if "num_candidates" not in given:
                values["num_candidates"] = 1
        if "candidates" in given:
            wanted = given.get("num_return_sequences", len(given["candidates"]))
            values |= {"num_return_sequences": wanted, "do_sample": False}
        return cls(**values)

    def __post_init__(self) -> None:
        wanted = self.num_return_sequences
        if self.candidates is None and wanted > self.num_beams and not (self.do_sample and self.num_beams == 1):
            raise ValueError(f"{wanted} results need at least {wanted} beams, not {self.num_beams}; or sample with 1.")
        if self.num_candidates > 1 and (not self.do_sample or self.num_beams > 1):
            raise ValueError("num_candidates chooses among samples. Drop do_sample=False, num_beams and candidates.")
        if wanted * self.num_candidates > MAX_ALTERNATIVES:
            raise ValueError(f"num_return_sequences times num_candidates is over the limit of {MAX_ALTERNATIVES:,}.")


_COUNT = (Integral, lambda n: 1 <= n <= MAX_ALTERNATIVES, f"a whole number from 1 to the limit of {MAX_ALTERNATIVES:,}")
_POSITIVE = (Real, lambda x: 0 < x < math.inf, "a number above 0")
_PHRASES = (
    (list, tuple, set, frozenset),
    lambda phrases: all(isinstance(phrase, str) and phrase.strip() for phrase in phrases),
    "a list of strings that are not empty",
)
_RULES: dict[str, tuple[Any, Any, str]] = {
    **dict.fromkeys(("num_return_sequences", "num_beams", "num_candidates", "max_new_tokens"), _COUNT),
    **dict.fromkeys(("do_sample", "must_change"), (bool, lambda _: True, "True or False")),
    "label": ((str, Real), label_name, "a string or a number"),
    "temperature": (*_POSITIVE[:2], "a number above 0; for no randomness, pass do_sample=False"),
    "repetition_penalty": _POSITIVE,
    "top_k": (Integral, lambda n: n >= 0, "a whole number, or 0 for no limit"),
    "top_p": (Real, lambda p: 0 < p <= 1, "above 0 and at most 1"),
    "seed": (Integral, lambda _: True, "a whole number"),
    "batch_size": (Integral, lambda n: n >= 1, "a whole number from 1"),
    "bad_words": _PHRASES,
    "candidates": (
        _PHRASES[0],
        lambda phrases: 0 < len(phrases) <= MAX_ALTERNATIVES and _PHRASES[1](phrases),
        f"a list of strings that are not empty, from 1 to the limit of {MAX_ALTERNATIVES:,}",
    ),
    "blank_pattern": ((str, re.Pattern), re.compile, "a regular expression"),
}


def check(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None, as plain Python values."""
    checked = {}
    for name, value in given.items():
        if name not in _RULES:
            names = [option.name for option in fields(FillOptions)]
            close = difflib.get_close_matches(name, names, 1)
            advice = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(names)}."
            raise ValueError(f"Unknown option {name!r}. {advice}")
        if value is None and name != "top_k":  # in Transformers, top_k=None turns the limit off
            continue
        kind, valid, expected = _RULES[name]
        value = 0 if value is None else value
        try:
            if not isinstance(value, kind) or not valid(value):
                raise ValueError(f"{name} is {value!r:.60}; it must be {expected}.")
        except re.error as error:
            raise ValueError(f"{name} {value!r} is not {expected}: {error}.") from error
        plain: dict[Any, Any] = {Integral: int, Real: float, _PHRASES[0]: list, (str, Real): label_name}
        checked[name] = plain[kind](value) if kind in plain else value
    return checked
