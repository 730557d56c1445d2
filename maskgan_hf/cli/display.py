"""Results as text for a person. Colour goes only to a terminal."""

import os
import re
import sys
from typing import Any

_COLUMNS = ("probability", "discriminator", "return", "baseline", "advantage")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_HIGHLIGHT, _RED, _YELLOW, _GREEN = "1;36", "31", "33", "32"


def highlighted(result: dict[str, Any]) -> str:
    text, parts, at = result["sequence"], [], 0
    for fill in result["fills"]:
        parts += [_paint(text[at : fill["start"]]), _paint(fill["text"], _HIGHLIGHT)]
        at = fill["end"]
    return "".join(parts) + _paint(text[at:])


def bracketed(result: dict[str, Any]) -> str:
    """With the fills marked even where there is no colour."""
    if uses_colour():
        return highlighted(result)
    text = result["sequence"]
    for fill in reversed(result["fills"]):
        text = f"{text[: fill['start']]}[{fill['text']}]{text[fill['end'] :]}"
    return text


def token_table(tokens: list[dict[str, Any]]) -> str:
    """Rows are green, yellow or red by the discriminator's verdict or, with none, by the generator's probability."""
    columns = [name for name in _COLUMNS if tokens[0][name] is not None]
    lines = [f"  {'token':<16}" + "".join(f"{name:>15}" for name in columns)]
    for token in tokens:
        judged = token["discriminator"] is not None
        value, (low, high) = (token["discriminator"], (0.4, 0.5)) if judged else (token["probability"], (0.01, 0.1))
        line = f"  {token['token'].strip() or '·':<16}" + "".join(f"{token[name]:>15.3f}" for name in columns)
        lines.append(_paint(line, _RED if value < low else _YELLOW if value < high else _GREEN))
    return "\n".join(lines)


def uses_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def _paint(text: str, colour: str | None = None) -> str:
    if sys.stdout.isatty():  # a terminal would obey the control characters in a user's text
        text = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and uses_colour() else text
