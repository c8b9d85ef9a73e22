"""The SOURCE arguments of a run, as one series of frames.

A new kind of camera or stream is a `LiveSource` in a file of its own in live/, and a line in
`_LIVE_KINDS`. All other sources wait for the pipeline, and playlist.py plays them: a new kind of
file is a `Kind` in files.py, and a new word such as `sample` goes in `Playlist._add`.
"""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from threading import Event

from ..errors import ConfigError
from .files import File, Kind, quoted
from .frame import Frame
from .live.group import LiveGroup
from .live.source import LiveSource
from .playlist import Playlist, still_frame


class Feed:
    """Frames to iterate over once, on one thread. Any thread may close it."""

    def __init__(
        self, origin: Playlist | LiveGroup, *, skip: int, limit: int | None, period: float
    ) -> None:
        self.period = period
        """The least time between two frames of one source."""
        self._origin = origin
        self._closed = Event()
        self._skip = skip
        self._limit = limit
        self.live = isinstance(origin, LiveGroup)
        self.skipped = origin.skipped
        """Files in folders and globs that are no pictures, videos or tensors."""
        self.total = _frames_to_come(origin.count(), skip, limit)
        """The frames to come, if cheaply known. For a video, this takes its header's word."""

    @property
    def files(self) -> list[File]:
        return self._origin.files if isinstance(self._origin, Playlist) else []

    @property
    def stills(self) -> list[File]:
        """The files that are one frame each."""
        return [file for file in self.files if file.kind in (Kind.PICTURE, Kind.TENSORS)]

    @property
    def first_tensors(self) -> Frame | None:
        """The first frame, without using it up, if it is a file of tensors.

        Only those have shapes of their own: a picture is fitted to the model.
        """
        return next((still_frame(f) for f in self.files[:1] if f.kind is Kind.TENSORS), None)

    @property
    def cameras(self) -> list[str]:
        """The live sources, as results name them."""
        return self._origin.names if isinstance(self._origin, LiveGroup) else []

    def is_lost(self, camera: str) -> bool:
        """Whether the last try to read it has failed."""
        return isinstance(self._origin, LiveGroup) and self._origin.is_lost(camera)

    @property
    def dropped(self) -> int:
        """Live frames that a newer one replaced before they were taken."""
        return self._origin.dropped

    def __iter__(self) -> Iterator[Frame]:
        with closing(self), closing(self._origin.frames()) as frames:
            wanted = islice(frames, self._skip, self._limit)
            yield from self._paced(wanted) if self.period and not self.live else wanted

    def close(self) -> None:
        """End the iteration, even while it waits for a frame, and let go of the cameras."""
        self._closed.set()
        self._origin.close()

    def _paced(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        due = 0.0
        for frame in frames:
            if self._closed.wait(max(0, due - time.monotonic())):
                return
            due = time.monotonic() + self.period
            yield frame


def open_feed(
    specs: Sequence[str],
    *,
    loop: bool = False,
    limit: int | None = None,
    skip: int = 0,
    wait: float | None = None,
    fps: float | None = None,
) -> Feed:
    """Check the sources, and raise ConfigError if one is wrong. Iterating is what connects.

    The feed holds the frames from number `skip` up to, but without, number `limit`. Iterating
    raises SourceError once all live sources have been unreachable for `wait` seconds. `fps` caps
    each source's rate: a live one passes over frames, and the others are slowed down.
    """
    if not specs:
        raise ConfigError("Name a source: a picture, a folder, a video, camera:0 or sample.")
    period = 1 / fps if fps else 0.0
    sources = [_live_source(spec) for spec in specs]
    live = [source for source in sources if source is not None]
    if not live:
        return Feed(Playlist(specs, loop=loop), skip=skip, limit=limit, period=period)
    if len(live) < len(specs):
        recorded = quoted(specs[sources.index(None)])
        raise ConfigError(
            f"{live[0].name} is live and {recorded} is not. A live source drops frames to "
            "stay fresh, while the others wait for room: give each kind a run of its own."
        )
    if skip:
        raise ConfigError(f"{live[0].name} is live, so there is no earlier frame to resume from.")
    return Feed(LiveGroup(live, wait=wait, period=period), skip=0, limit=limit, period=period)


# The live sources load FFmpeg, which a run over pictures does without: hence the late imports.


def _camera(start: re.Match[str]) -> LiveSource:
    from .live.picamera import PiCamera
    from .live.webcam import Camera

    kind, number = start[0], start.string[start.end() :]
    if not re.fullmatch("[0-9]{1,4}", number):
        raise ConfigError(
            f"{quoted(start.string)} names no camera. Give its number, as in {kind}0."
        )
    return PiCamera(int(number)) if kind == "picamera:" else Camera(int(number))


def _stream(start: re.Match[str]) -> LiveSource:
    from .live.stream import Stream

    return Stream(start.string)


_LIVE_KINDS: dict[str, Callable[[re.Match[str]], LiveSource]] = {
    r"camera:|picamera:|/dev/video(?=[0-9]+$)": _camera,
    r"\s*[A-Za-z][\w+.-]+://": _stream,
}
"""By how a SOURCE starts. The first that matches opens it."""


def is_live(spec: str) -> bool:
    return any(re.match(pattern, spec) for pattern in _LIVE_KINDS)


def _live_source(spec: str) -> LiveSource | None:
    for pattern, open_source in _LIVE_KINDS.items():
        if start := re.match(pattern, spec):
            return open_source(start)
    return None


def _frames_to_come(count: float | None, skip: int, limit: int | None) -> int | None:
    if count is None:
        return None
    end = count if limit is None else min(count, limit)
    return None if math.isinf(end) else max(0, int(end) - skip)
