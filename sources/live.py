"""Cameras and streams, which do not wait: each is read without pause, and its newest frame kept."""

import logging
import math
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from threading import Condition, Event, Thread
from typing import Protocol, TypeAlias

from ..errors import SourceError
from .frame import Content, Frame

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0
_CLOSE_SECONDS = 0.5

Loaders: TypeAlias = Generator[Callable[[], Content], None, None]
"""For each frame of one connection, the function that gives its picture."""


class OutageError(Exception):
    """A connection failed or ended. The message is the reason, and holds no password."""


class SetupError(OutageError):
    """An outage that only a person can mend, unless the source has worked before."""


class LiveSource(Protocol):
    @property
    def name(self) -> str:
        """Never holds a password."""

    def connect(self, closed: Event) -> Loaders:
        """Deliver frames for as long as one connection lasts, then raise OutageError."""


class Watch:
    """Reads live sources at once, a thread for each, and hands out their frames in turn."""

    skipped = 0

    def __init__(self, sources: Sequence[LiveSource], *, wait: float | None) -> None:
        self.dropped = 0
        self._sources = sources
        self._wait = math.inf if wait is None else wait
        self._closed = Event()
        self._changed = Condition()
        # A newer frame takes over its source's place in this order, so none can jump the queue.
        self._newest: dict[int, Frame] = {}
        self._failure: Exception | None = None
        self._readers: list[Thread] = []

    def count(self) -> float:
        return math.inf

    def frames(self) -> Generator[Frame, None, None]:
        for index, source in enumerate(self._sources):
            reader = Thread(target=self._read, args=(index,), name=source.name, daemon=True)
            reader.start()
            self._readers.append(reader)
        while frame := self._take():
            yield frame

    def close(self) -> None:
        with self._changed:
            if self._closed.is_set():
                return
            self._closed.set()
            self._changed.notify_all()
        # A reader that is stuck in FFmpeg cannot be woken. It ends by itself, at its timeout.
        deadline = time.monotonic() + _CLOSE_SECONDS
        for reader in self._readers:
            reader.join(max(0, deadline - time.monotonic()))

    def _take(self) -> Frame | None:
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._failure or self._closed.is_set())
            if self._closed.is_set():
                return None
            if self._failure:
                raise self._failure
            return self._newest.pop(next(iter(self._newest)))

    def _read(self, index: int) -> None:
        try:
            for frame in _reconnecting(self._sources[index], self._wait, self._closed):
                with self._changed:
                    self.dropped += index in self._newest
                    self._newest[index] = frame
                    self._changed.notify()
        except Exception as error:
            with self._changed:
                self._failure = self._failure or error
                self._changed.notify()


def _reconnecting(source: LiveSource, wait: float, closed: Event) -> Generator[Frame, None, None]:
    """A source's frames across outages, with a line in the log for each change of state."""
    down_since: float | None = time.monotonic()
    has_worked = has_reported = False
    pause = _FIRST_PAUSE_SECONDS
    while not closed.is_set():
        reason = "the stream ended"
        try:
            with closing(source.connect(closed)) as loaders:
                for load in loaders:
                    if closed.is_set():
                        return
                    if down_since is not None:
                        log.info("%s is %s", source.name, "back" if has_worked else "connected")
                        down_since, has_worked = None, True
                    else:
                        pause = _FIRST_PAUSE_SECONDS  # One frame and an end is no recovery.
                    yield Frame(source.name, load, datetime.now(UTC))
        except OutageError as outage:
            if isinstance(outage, SetupError) and not has_worked:
                raise SourceError(f"Cannot open {source.name} - {outage}.") from None
            reason = str(outage)
        if closed.is_set():
            return

        if down_since is None:
            down_since, has_reported = time.monotonic(), False
        time_left = wait - (time.monotonic() - down_since)
        if time_left <= 0:
            raise SourceError(
                f"{source.name} gave no frames for {wait:g} s: {reason}. "
                "Check that it is on and can be reached, or raise --wait."
            )
        if not has_reported:
            state = "is lost" if has_worked else "gives no frames"
            log.warning("%s %s: %s. Trying again.", source.name, state, reason)
            has_reported = True
        closed.wait(min(pause, time_left))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
