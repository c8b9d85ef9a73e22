"""Text: reading it from files, and keeping it from acting on a terminal."""

import codecs
import logging
import math
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ConfigError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

log = logging.getLogger(__name__)

# Controls, line separators, marks that reorder text, and the lone surrogates that stand for the
# undecodable bytes of a file's name.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_NARROW = ["utf_8", "utf_16", "cp1252"]  # UTF-16 with a mark may have no zero byte.
# The library tells these from Windows-1252, but not from each other in a short file.
_REFUSED = ["cp1251", "koi8_r", "cp932", "big5", "cp949"]
_SAMPLE_BYTES = 100_000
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
    match = _decode(data.removeprefix(codecs.BOM_UTF8))
    if match is None or {*match.could_be_from_charset} <= {*_REFUSED}:
        raise ConfigError(
            f"The {what} '{path}' is not text, or is in an encoding that cannot be told. "
            "Check that it is the right file, and save it as plain text in UTF-8."
        )
    if not (match.bom or match.encoding == "utf_8"):
        _say_what_is_assumed(
            what, path, match.encoding if match.encoding in _WIDE else "Windows-1252"
        )
    return re.sub(r"\r\r\n|\r\n?", "\n", str(match).rstrip(_DOS_END_OF_FILE))


def _why_unreadable(path: Path, error: OSError | ValueError) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError | ValueError):
        return "does not exist. Check its name and folder."
    with suppress(OSError):
        if path.is_dir():
            return "is a folder. Name the file itself."
    return f"cannot be read: {error.strerror}. Check its name and permissions."


@cache
def _say_what_is_assumed(what: str, path: Path, encoding: str) -> None:
    log.warning("The %s '%s' is read as %s. If it is not, save it as UTF-8.", what, path, encoding)


def _decode(data: bytes) -> "CharsetMatch | None":
    from charset_normalizer import from_bytes

    found = from_bytes(
        data,
        steps=1,
        chunk_size=_SAMPLE_BYTES,
        threshold=math.inf,
        cp_isolation=_WIDE if b"\0" in data else _NARROW + _REFUSED,
        preemptive_behaviour=False,
    )
    # Its own threshold and `best()` drop valid UTF-8 for having symbols or rare characters.
    return min(
        (match for match in found if "\0" not in str(match)),
        key=lambda m: (
            m.encoding != "utf_8" and not str(m).isascii(),
            m.chaos,
            "cp1252" not in m.could_be_from_charset,
        ),
        default=None,
    )
