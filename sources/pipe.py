"""A pipe that FFmpeg can read without hanging on it."""

import os
import select
import stat
import sys
import time
from threading import Event

_LOOK_UP_S = 0.1


class Pipe:
    """Reads a file descriptor. It ends early once `closed` is set, and fails if it is silent."""

    def __init__(self, descriptor: int, closed: Event, timeout: float = float("inf")) -> None:
        self._descriptor = descriptor
        self._closed = closed
        self._timeout = timeout
        self._timed_out = False

    def read(self, size: int) -> bytes:
        deadline = time.monotonic() + self._timeout
        while not self._closed.is_set() and not self._timed_out:
            if self._has_data():
                return os.read(self._descriptor, size)
            if time.monotonic() > deadline:
                self._timed_out = True  # FFmpeg may ask again, and PyAV passes on only one error.
                raise TimeoutError
        return b""

    def seekable(self) -> bool:
        """True for standard input that is redirected from a file."""
        return stat.S_ISREG(os.fstat(self._descriptor).st_mode)

    def seek(self, offset: int, whence: int) -> int:
        return os.lseek(self._descriptor, offset, whence)

    def tell(self) -> int:
        return self.seek(0, os.SEEK_CUR)

    def _has_data(self) -> bool:
        if sys.platform == "win32":
            return True  # There, select takes only sockets.
        return bool(select.select([self._descriptor], [], [], _LOOK_UP_S)[0])
