"""A pipe that FFmpeg can read without hanging on it."""

import os
import select
import sys
import time
from threading import Event

_LOOK_UP_SECONDS = 0.1


class Pipe:
    """Reads a file descriptor, and reports its end early once `closed` is set or it is silent."""

    def __init__(self, descriptor: int, closed: Event, timeout: float = float("inf")) -> None:
        self._descriptor = descriptor
        self._closed = closed
        self._timeout = timeout

    def read(self, size: int) -> bytes:
        deadline = time.monotonic() + self._timeout
        while not self._closed.is_set() and time.monotonic() < deadline:
            if self._has_data():
                return os.read(self._descriptor, size)
        self._timeout = 0  # FFmpeg asks again after an end, and must not wait again.
        return b""

    def _has_data(self) -> bool:
        if sys.platform == "win32":
            return True  # There, select takes only sockets.
        return bool(select.select([self._descriptor], [], [], _LOOK_UP_SECONDS)[0])
