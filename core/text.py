"""Text: reading it from files, and keeping it from acting on a terminal."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from ..errors import ConfigError

# Controls, line separators, marks that reorder text, and the lone surrogates that stand for the
# undecodable bytes of a file's name.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")

# UTF-32 comes first: its little-endian mark begins with that of UTF-16.
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_DOS_END_OF_FILE = "\x1a"


def printable(text: str) -> str:
    """The text with whatever a terminal would act on written out, in JSON's form: `\\u001b`."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def from_printable(text: str) -> str:
    def restore(match: re.Match[str]) -> str:
        character = chr(int(match[1], 16))
        return character if _UNSAFE.match(character) else match[0]

    return _ESCAPE.sub(restore, text)


def read_text(path: Path, what: str, limit: int = 16 * 2**20) -> str:
    """The file's text, with plain newlines. `what` names it in errors: "labels file"."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"The {what} '{path}' {_why_unreadable(path, error)}") from None
    if len(data) > limit:
        raise ConfigError(
            f"The {what} '{path}' is larger than the limit of {limit:,} bytes. "
            "Check that it is the right file."
        )
    text = _decode(data)
    if text is None or "\0" in text:
        raise ConfigError(
            f"The {what} '{path}' is not text. "
            "Check that it is the right file, and save it as plain text in UTF-8."
        )
    return re.sub(r"\r\r\n|\r\n?", "\n", text.rstrip(_DOS_END_OF_FILE))


def _why_unreadable(path: Path, error: OSError | ValueError) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError | ValueError):
        return "does not exist. Check its name and folder."
    with suppress(OSError):
        if path.is_dir():
            return "is a folder. Name the file itself."
    return f"cannot be read: {error.strerror}. Check its name and permissions."


def _decode(data: bytes) -> str | None:
    for encoding in _WIDE_ENCODINGS:
        if data.startswith(mark := "\ufeff".encode(encoding)):
            return _decode_as(data.removeprefix(mark), encoding)
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\0" in data:
        return _guess(data, *_WIDE_ENCODINGS)
    text = _decode_as(data, "utf-8")
    return _guess(data, "cp1252") if text is None else text


def _guess(data: bytes, *encodings: str) -> str | None:
    """The reading with the most ASCII, which the wrong width or byte order would destroy."""
    readings = (_decode_as(data, encoding) for encoding in encodings)
    plausible = [text for text in readings if text and not _CONTROL.search(text)]
    return max(plausible, key=lambda text: len(text.encode("ascii", "ignore")), default=None)


def _decode_as(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None
