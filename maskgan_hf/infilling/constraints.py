"""What the user has said that a fill must be: from the call, the row and each blank, into the blanks themselves."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ..data.syntax import Blank, Prompt
from ..decoding.wording import Wording, matches, whole_words
from .options import FillOptions

CONSTRAINTS = ("candidates", "pattern", "bad_words", "force_words")


def constrained(blank: Blank, given: Mapping[str, Any]) -> Blank:
    """With these checked options of a wider scope. Its own candidates and pattern come first, and words add up."""
    return blank._replace(
        candidates=blank.candidates or _distinct(tuple(given.get("candidates") or ())),
        pattern=blank.pattern or given.get("pattern"),
        bad_words=_distinct((*blank.bad_words, *(given.get("bad_words") or ()))),
        force_words=_distinct((*blank.force_words, *(given.get("force_words") or ()))),
    )


def settled(prompt: Prompt, options: FillOptions) -> Prompt:
    """With the call's options in its blanks, the blanks of one name alike, and only the candidates that may be used."""
    given = {name: getattr(options, name) for name in CONSTRAINTS}
    blanks = alike_by_name(prompt.blanks)
    of_each = {blank: _with_usable_candidates(constrained(blank, given), options) for blank in set(blanks)}
    return Prompt(prompt.kept, [of_each[blank] for blank in blanks])


def meets(text: str, blank: Blank) -> bool:
    """Whether it matches the blank's pattern and holds its forced words."""
    is_match = blank.pattern is None or matches(blank.pattern, text)
    return is_match and all(whole_words(phrase).search(text) for phrase in blank.force_words)


def is_steered(blank: Blank) -> bool:
    """Whether an automaton writes it. Forced words alone are better set in place first, for the model to see."""
    return not blank.candidates and bool(blank.pattern or (blank.force_words and blank.tokens))


def as_patterns(blank: Blank) -> tuple[str, ...]:
    """The regular expressions that its fill must match, each whole."""
    patterns = [blank.pattern] if blank.pattern else []
    for phrase in blank.force_words:
        spelled = "".join(character if character.isalnum() else f"\\x{{{ord(character):x}}}" for character in phrase)
        before, after = (_edge(character) for character in (phrase[0], phrase[-1]))
        patterns.append(f"(?s:.*{before})?{spelled}(?s:{after}.*)?")
    return tuple(patterns)


def _edge(character: str) -> str:
    """What may stand beside this end of a forced phrase. Beside a letter, only ASCII that is no letter or digit."""
    is_letter = whole_words(character).search(f"{character}a") is None
    return r"[\x00-/:-@\[-`{-\x7f]" if is_letter else ""


@lru_cache(64)
def _distinct(phrases: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(phrase.strip() for phrase in phrases))


def _with_usable_candidates(blank: Blank, options: FillOptions) -> Blank:
    if not blank.candidates:
        return blank
    wording = Wording(old=blank.text if options.must_change and blank.text else None)
    usable = tuple(text for text in blank.candidates if meets(text, blank) and wording.allows(text, ends_fill=True))
    if not usable:
        raise ValueError(
            f"no fill meets the rules: none of the candidates {list(blank.candidates)!r:.80} fits the blank's "
            "pattern, force_words and must_change."
        )
    return blank._replace(candidates=usable)


def alike_by_name(blanks: Sequence[Blank]) -> list[Blank]:
    """What is said of one blank of a name holds for them all."""
    by_name: dict[str, list[Blank]] = {}
    for blank in blanks:
        if blank.name:
            by_name.setdefault(blank.name, []).append(blank)
    shared = {name: _shared(name, own) for name, own in by_name.items()}
    return [shared[blank.name] if blank.name else blank for blank in blanks]


def _shared(name: str, blanks: list[Blank]) -> Blank:
    def agreed(kind: str, values: Iterable[Any], unsaid: Any) -> Any:
        said = set(values) - {unsaid}
        if len(said) > 1:
            raise ValueError(f"the blanks named {name} get one fill, but have different {kind}. State that once.")
        return said.pop() if said else unsaid

    min_words, max_words, tokens = agreed("lengths", (blank[:3] for blank in blanks), Blank()[:3])
    return Blank(
        min_words,
        max_words,
        tokens,
        name=name,
        candidates=agreed("candidates", (blank.candidates for blank in blanks), ()),
        pattern=agreed("patterns", (blank.pattern for blank in blanks), None),
        bad_words=_distinct(tuple(word for blank in blanks for word in blank.bad_words)),
        force_words=_distinct(tuple(word for blank in blanks for word in blank.force_words)),
    )
