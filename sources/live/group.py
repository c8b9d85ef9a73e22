"""Several live sources at once, sharing one pipeline."""

import math
import time
from collections import Counter
from collections.abc import Generator, Sequence
from threading import Condition, Event, Thread

from ...errors import SourceError
from ..frame import Frame
from .source import LiveSource, Outage, reconnecting

_CLOSE_S = 0.5


class LiveGroup:
    """Reads each source on a thread of its own, keeps its newest frame, and hands out in turn."""

    skipped = 0

    def __init__(self, sources: Sequence[LiveSource], *, wait: float | None, period: float) -> None:
        """Each source gives at most one frame for each `period`."""
        self.dropped = 0
        self._sources = dict(zip(_distinct([s.name for s in sources]), sources, strict=True))
        self._wait = math.inf if wait is None else wait
        self._period = period
        self._closed = Event()
        self._changed = Condition()
        # A newer frame takes over its source's place in this order, so none can jump the queue.
        self._newest: dict[str, Frame] = {}
        self._due = dict.fromkeys(self._sources, -math.inf)
        self._arrived: dict[str, float] = {}
        self._outages: dict[str, Outage] = {}
        self._failure: Exception | None = None
        self._readers: list[Thread] = []

    @property
    def names(self) -> list[str]:
        return list(self._sources)

    def is_lost(self, name: str) -> bool:
        return name in self._outages

    def count(self) -> float:
        return math.inf

    def frames(self) -> Generator[Frame, None, None]:
        for name in self._sources:
            reader = Thread(target=self._read, args=(name,), name=name, daemon=True)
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
        deadline = time.monotonic() + _CLOSE_S
        for reader in self._readers:
            reader.join(max(0, deadline - time.monotonic()))

    def _take(self) -> Frame | None:
        with self._changed:
            while not self._closed.is_set():
                if self._failure:
                    raise self._failure
                now = time.monotonic()
                for name in self._newest:
                    if self._due[name] <= now:
                        # Not from now: after one late turn, every snapshot would wait as long.
                        self._due[name] = max(self._due[name], self._arrived[name]) + self._period
                        return self._newest.pop(name)
                pauses = (self._due[name] - now for name in self._newest)
                self._changed.wait(min(pauses, default=None))
            return None

    def _read(self, name: str) -> None:
        source = self._sources[name]
        try:
            for item in reconnecting(source, name, self._wait, self._period, self._closed):
                with self._changed:
                    if isinstance(item, Outage):
                        self._note_outage(name, item)
                    else:
                        self._keep(name, item)
                    self._changed.notify()
        except Exception as error:
            with self._changed:
                self._failure = self._failure or error
                self._changed.notify()

    def _keep(self, name: str, frame: Frame) -> None:
        self._arrived[name] = time.monotonic()
        # A frame that the cap on the rate passes over was never wanted.
        self.dropped += name in self._newest and self._due[name] <= self._arrived[name]
        self._newest[name] = frame
        self._outages.pop(name, None)

    def _note_outage(self, name: str, outage: Outage) -> None:
        """The run goes on until all sources have been given up."""
        self._outages[name] = outage
        reasons = [self._outages[n].fatal if self.is_lost(n) else None for n in self._sources]
        if all(reasons):
            raise SourceError("\n".join(filter(None, reasons)))


def _distinct(names: Sequence[str]) -> list[str]:
    """URLs that differ only in a secret, such as a key for each channel, look the same."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(f"{name} ({seen[name]})" if seen[name] > 1 else name)
    return distinct
