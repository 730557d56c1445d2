"""What counts as a blank's marker, in a prompt and in training text."""

import re

# Anything that was surely meant as a marker, so that a typo is an error and not text. `<blanket>` is text.
# Group 1 is the backslash that makes the marker literal text, if there is one. Group 2 is the marker.
MARKER = re.compile(r"(\\?)(< blank ?>|<blank(?![a-z])[^<>\n]{0,64}>?)", re.IGNORECASE)


def has_markers(text: str) -> bool:
    return "<" in text and any(not match[1] for match in MARKER.finditer(text))


def refuse_markers(text: str, place: str) -> None:
    """A model that is trained on a marker learns to write it."""
    if "<" not in text:  # far faster than the search
        return
    for match in MARKER.finditer(text):
        backslash, marker = match.groups()
        if not backslash:
            raise ValueError(
                f"{place} holds the marker {marker!r}, and has no fills. Give its answers as a list in a column named "
                "fills, put the missing words in, or write a backslash before the marker if it is meant as text."
            )


def unescape_markers(text: str) -> str:
    """The text without the backslashes that make its markers literal."""
    return MARKER.sub(r"\2", text) if "\\<" in text else text
