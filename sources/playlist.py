"""Sources that wait for the pipeline, played one after another."""

import math
import sys
from collections.abc import Generator, Iterator, Sequence
from enum import Enum
from functools import cache, partial
from itertools import count
from pathlib import Path
from threading import Event

import numpy as np
from PIL import Image

from ..core.text import read_text
from ..errors import ConfigError
from .files import File, Kind, find_files, sample_files
from .frame import Frame
from .picture.decode import StoredPicture
from .pipe import Pipe
from .tensors import load_tensors

_WIDTH, _HEIGHT = 320, 240
_PERIOD = 256
_CELL, _COLUMNS, _ROWS = 16, 8, 5

# Each video must be opened to be counted, and the first frame should not wait for many.
_MAX_VIDEOS_COUNTED = 20
_MAX_TEXT_BYTES = 256 * 2**20


def synthetic_frames() -> Iterator[Frame]:
    return (Frame(f"synthetic#{number}", partial(_draw, number)) for number in count())


def _draw(number: int) -> Image.Image:
    left, top = number * 7 % _PERIOD, number * 3 % _PERIOD
    picture = _backdrop().crop((left, top, left + _WIDTH, top + _HEIGHT))
    # The backdrop repeats, so the frame's number is drawn too, a bit to a cell. The cells are
    # large and central, so that frames still differ once they are cropped and scaled down.
    bits = Image.frombytes("1", (_COLUMNS, _ROWS), number.to_bytes(_ROWS))
    counter = bits.resize((_COLUMNS * _CELL, _ROWS * _CELL))
    picture.paste(counter, ((_WIDTH - counter.width) // 2, (_HEIGHT - counter.height) // 2))
    return picture


@cache
def _backdrop() -> Image.Image:
    y, x = np.mgrid[: _HEIGHT + _PERIOD, : _WIDTH + _PERIOD] * (2 * np.pi / _PERIOD)
    waves = np.dstack([np.sin(x), np.sin(2 * y), np.sin(3 * x + 4 * y)])
    return Image.fromarray(np.rint(127.5 + 127.5 * waves).astype(np.uint8))


class _Special(Enum):
    STDIN = "-"
    SYNTHETIC = "synthetic"


class Playlist:
    dropped = 0

    def __init__(self, specs: Sequence[str], *, loop: bool) -> None:
        self.skipped = 0
        self._loop = loop
        self._closed = Event()
        self._entries: list[File | _Special] = []
        for spec in specs:
            self._add(spec)
        files = [file for file in self.files if file.path.lower().endswith(".txt")]
        if len(files) == len(self._entries):
            self._entries = [file._replace(kind=Kind.TEXTS) for file in files]

    @property
    def files(self) -> list[File]:
        return [entry for entry in self._entries if isinstance(entry, File)]

    def count(self) -> float | None:
        """How many frames there are, which may be infinity; None if it is costly to tell."""
        if self._loop or _Special.SYNTHETIC in self._entries:
            return math.inf
        files = self.files
        videos = [file.path for file in files if file.kind is Kind.VIDEO]
        if _Special.STDIN in self._entries or len(videos) > _MAX_VIDEOS_COUNTED:
            return None
        total = sum(
            len(_texts(f)) if f.kind is Kind.TEXTS else f.kind is not Kind.VIDEO for f in files
        )
        for path in videos:
            from .video import stated_frame_count

            if (stated := stated_frame_count(path)) is None:
                return None
            total += stated
        return total

    def frames(self) -> Generator[Frame, None, None]:
        while True:
            for entry in self._entries:
                for frame in self._play(entry):
                    if self._closed.is_set():
                        return
                    yield frame
            if not self._loop:
                return

    def close(self) -> None:
        self._closed.set()

    def _add(self, spec: str) -> None:
        if spec == "-":
            self._check_stdin()
            self._entries.append(_Special.STDIN)
        elif spec == "synthetic":
            self._entries.append(_Special.SYNTHETIC)
        elif spec == "sample":
            self._entries += sample_files()
        else:
            found = find_files(spec)
            self._entries += found.files
            self.skipped += found.skipped

    def _check_stdin(self) -> None:
        if self._loop or _Special.STDIN in self._entries:
            raise ConfigError("Standard input can be read only once. Save the video to a file.")
        if sys.stdin is None or sys.stdin.isatty():
            raise ConfigError("The source '-' reads a video from standard input: pipe one in.")

    def _play(self, entry: File | _Special) -> Iterator[Frame]:
        if entry is _Special.SYNTHETIC:
            return synthetic_frames()
        if isinstance(entry, File) and entry.kind is Kind.TEXTS:
            return (text_frame(text, f"{entry.name}#{line}") for line, text in _texts(entry))
        if isinstance(entry, File) and entry.kind is not Kind.VIDEO:
            return iter([still_frame(entry)])

        from .video import video_frames  # Only now, so that a run over pictures loads no FFmpeg.

        if isinstance(entry, File):
            return video_frames(entry.path, entry.name)
        return video_frames(Pipe(sys.stdin.fileno(), self._closed), "stdin")


def text_frame(text: str, source: str = "text") -> Frame:
    return Frame(source, lambda: text)


def _texts(file: File) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    lines = read_text(Path(file.path), "file of texts", _MAX_TEXT_BYTES).split("\n")
    if texts := [(number, line) for number, line in enumerate(lines, 1) if line.strip()]:
        return texts
    raise ConfigError(f"{file.name} holds no text. Write one on each line.")


def still_frame(file: File) -> Frame:
    """The one frame of a picture or of a file of tensors."""
    if file.kind is Kind.TENSORS:
        return Frame(file.name, partial(load_tensors, file.path))
    return Frame(file.name, StoredPicture(file.path))
