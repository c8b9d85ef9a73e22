"""What an earlier run left in an output file."""

import codecs
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple


class Earlier(NamedTuple):
    size: int = 0
    """The bytes that hold whole frames. What follows was cut off in mid-write."""
    next_frame: int = 0
    last_source: str | None = None
    errors: int = 0

    def plus(self, frame: int, source: str, *, failed: bool, size: int) -> "Earlier":
        return Earlier(size, frame + 1, source, self.errors + failed)


class Line(NamedTuple):
    number: int
    text: str
    end: int
    """The offset of the byte after it."""
    terminated: bool


class ForeignLineError(Exception):
    """No run of Layerline wrote this line, so the file is somebody else's."""

    def __init__(self, line: Line) -> None:
        self.number = line.number


def lines_of(file: BinaryIO) -> Iterator[Line]:
    """The lines that are not blank."""
    end = 0
    for number, data in enumerate(file, 1):
        # A power cut can leave zeros where the last writes should be.
        data = data.rstrip(b"\0")
        end += len(data)
        text = data.removeprefix(codecs.BOM_UTF8).decode(errors="replace").rstrip("\r\n")
        if text.strip():
            yield Line(number, text, end, terminated=data.endswith(b"\n"))


def could_start_with(text: str, start: str) -> bool:
    """Whether text that was cut off anywhere agrees with `start` as far as it goes."""
    return text.startswith(start) or start.startswith(text)
