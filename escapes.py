"""Keeping users' text from acting on a terminal."""

import re

# Controls, line separators, marks that reorder text, and the lone surrogates that stand for the
# undecodable bytes of a file's name.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")


def printable(text: str) -> str:
    """The text with whatever a terminal would act on written out, in JSON's form: `\\u001b`."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def from_printable(text: str) -> str:
    def restore(match: re.Match[str]) -> str:
        character = chr(int(match[1], 16))
        return character if _UNSAFE.match(character) else match[0]

    return _ESCAPE.sub(restore, text)
