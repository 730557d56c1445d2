"""Results as text for a person. Colour goes only to a terminal."""

import os
import sys
from typing import Any

from ..quoting import printable

_COLUMNS = ("probability", "discriminator", "reward", "return", "baseline", "advantage")
_HIGHLIGHT, _RED, _YELLOW, _GREEN = "1;36", "31", "33", "32"


def highlighted(result: dict[str, Any]) -> str:
    """With the fills in colour."""
    text = result["sequence"]
    parts, end = [], 0
    for fill in result["fills"]:
        parts += [_paint(text[end : fill["start"]]), _paint(fill["text"], _HIGHLIGHT)]
        end = fill["end"]
    return "".join(parts) + _paint(text[end:])


def bracketed(result: dict[str, Any]) -> str:
    """With the fills marked even where there is no colour."""
    if uses_colour():
        return highlighted(result)
    text = result["sequence"]
    for fill in reversed(result["fills"]):
        text = f"{text[: fill['start']]}[{fill['text']}]{text[fill['end'] :]}"
    return _paint(text)


def token_table(tokens: list[dict[str, Any]]) -> str:
    """A row for each token that `TextInfillingPipeline.explain` gave."""
    columns = [name for name in _COLUMNS if tokens[0][name] is not None]
    lines = [f"  {'token':<16}" + "".join(f"{name:>15}" for name in columns)]
    for token in tokens:
        text = printable(token["token"].strip()) or "·"
        line = f"  {text:<16}" + "".join(f"{token[name]:>15.3f}" for name in columns)
        lines.append(_paint(line, _colour_of(token)))
    return "\n".join(lines)


def uses_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def _colour_of(token: dict[str, Any]) -> str:
    """By the discriminator's verdict or, with none, by the generator's probability."""
    if token["discriminator"] is not None:
        value, low, high = token["discriminator"], 0.4, 0.5
    else:
        value, low, high = token["probability"], 0.01, 0.1
    if value < low:
        return _RED
    return _YELLOW if value < high else _GREEN


def _paint(text: str, colour: str | None = None) -> str:
    if sys.stdout.isatty():  # a pipe gets the user's text as it is, but a terminal would obey its control characters
        text = printable(text)
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and uses_colour() else text
