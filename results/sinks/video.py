"""--annotate FILE.mp4: H.264 in fragments, so that the file plays wherever its run ends."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from ...errors import ConfigError, LayerlineError
from ..drawing import annotated
from ..result import Result
from .checks import Existing, check_new_file, explaining_failure

_TICKS = 90_000
"""In a second."""
_MAX_SIDE, _MIN_SIDE = 1920, 320
_FOR_STILLS = (1280, 720)
_STILL_S, _UNTIMED_S = 1.0, 1 / 25
_LONGEST_S = 5.0
"""No frame stays longer, whether a camera was away or the clock was set."""
_BT709 = 1

_CONTAINER = {
    # A clean end turns the fragments into a plain MP4, which every editor takes.
    "movflags": "hybrid_fragmented",
    "frag_duration": "1000000",
    "flush_packets": "1",
}
_ENCODER = {"preset": "veryfast", "tune": "zerolatency", "crf": "21", "g": "50"}


class VideoFile:
    """Files follow one another. Each of several cameras has a tile of its own."""

    def __init__(self, path: Path, existing: Existing) -> None:
        if existing in ("resume", "append") and path.is_file():
            raise ConfigError(
                f"--{existing} cannot continue the video '{path}'. Name a new file, or a folder."
            )
        check_new_file("--annotate", path, ".mp4", overwrite=existing == "overwrite")
        if "libx264" not in av.codecs_available:
            raise ConfigError(
                "this build of PyAV cannot write H.264. Give --annotate a folder, or install "
                "PyAV's own wheel."
            )
        self._path = path
        self._cameras: Sequence[str] = ()
        self._clock = _Clock()
        self._grid: _Grid | None = None
        self._encoder: _Encoder | None = None

    def expect(self, cameras: Sequence[str]) -> None:
        self._cameras = cameras

    def write(self, result: Result) -> None:
        self._grid = self._grid or _Grid(result, self._cameras)
        picture = self._grid.show(result)
        try:
            with explaining_failure(str(self._path)):
                self._encoder = self._encoder or _Encoder(self._path, picture.size)
                self._encoder.add(picture, *self._clock.times(result))
        except av.FFmpegError as error:
            raise LayerlineError(
                f"cannot encode {self._path}: {error.strerror}. Give --annotate a folder instead."
            ) from None

    def close(self) -> None:
        if self._encoder:
            with explaining_failure(str(self._path)):
                self._encoder.close()


def _is_still(result: Result) -> bool:
    is_timed = result.time is not None or result.position_s is not None
    return not is_timed and not re.search("#[0-9]+$", result.source)


class _Grid:
    """A video has one size. The first frame settles it, and the others are fitted in."""

    def __init__(self, first: Result, cameras: Sequence[str]) -> None:
        self._places = {camera: place for place, camera in enumerate(cameras)}
        tiles = max(len(cameras), 1)
        self._columns = math.ceil(math.sqrt(tiles))
        rows = math.ceil(tiles / self._columns)
        width, height = (
            first.picture.size if first.picture and not _is_still(first) else _FOR_STILLS
        )
        scale = max(1, _MIN_SIDE / max(width, height))
        scale = min(scale, _MAX_SIDE / max(width * self._columns, height * rows))
        self._tile = _even(width * scale), _even(height * scale)
        self._picture = Image.new("RGB", (self._tile[0] * self._columns, self._tile[1] * rows))

    def show(self, result: Result) -> Image.Image:
        place = self._places.get(result.source, 0)
        (row, column), (width, height) = divmod(place, self._columns), self._tile
        x, y = column * width, row * height
        drawn = annotated(result, within=self._tile)
        self._picture.paste(0, (x, y, x + width, y + height))
        self._picture.paste(
            drawn, (x + (width - drawn.width) // 2, y + (height - drawn.height) // 2)
        )
        return self._picture


def _even(side: float) -> int:
    """H.264 keeps one colour for each square of four pixels."""
    return max(16, round(side) + round(side) % 2)


class _Clock:
    """Videos and cameras keep their own pace, however fast the results come."""

    def __init__(self) -> None:
        self._shown: int | None = None
        self._lasts_s = _UNTIMED_S
        self._position: float | None = None

    def times(self, result: Result) -> tuple[int, int]:
        """When the frame is shown and for how long, in ticks."""
        before = self._position
        self._position = now = result.time.timestamp() if result.time else result.position_s
        step = self._lasts_s
        if now is not None and before is not None:
            if now > before:
                step = min(now - before, _LONGEST_S)
            elif result.time and before - now < _LONGEST_S:  # Another camera's was a little later.
                step, self._position = 0, before
        self._shown = 0 if self._shown is None else self._shown + max(round(step * _TICKS), 90)
        if _is_still(result):
            self._lasts_s = _STILL_S
        else:
            self._lasts_s = step if step and now is not None and before is not None else _UNTIMED_S
        return self._shown, max(round(self._lasts_s * _TICKS), 1)


class _Encoder:
    def __init__(self, path: Path, size: tuple[int, int]) -> None:
        # Without `file:`, a name such as 12:30.mp4 would be taken for a URL.
        self._container = av.open(f"file:{path}", "w", "mp4", options=_CONTAINER)
        self._stream = stream = self._container.add_stream("libx264", rate=25, options=_ENCODER)
        stream.width, stream.height = size
        stream.pix_fmt = "yuv420p"
        codec = stream.codec_context
        codec.time_base = stream.time_base = Fraction(1, _TICKS)
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        self._has_failed = False

    def add(self, picture: Image.Image, shown: int, lasts: int) -> None:
        frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24").reformat(
            format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        frame.pts, frame.time_base = shown, Fraction(1, _TICKS)
        self._has_failed = True
        for packet in self._stream.encode(frame):  # Its own, as `zerolatency` holds none back.
            packet.duration = lasts
            self._container.mux(packet)
        self._has_failed = False

    def close(self) -> None:
        try:
            self._container.close()
        except av.FFmpegError:
            if not self._has_failed:  # Or the write that failed has said why.
                raise
