"""Standard error: messages, the log, and a progress line that makes way for both.

All text passes through here, so passwords and terminal escapes are taken out in one place.
"""

import logging
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..escapes import printable
from ..sources.masking import mask

_lock = threading.RLock()
_progress = ""


def say(text: str) -> None:
    with progress_hidden():
        print("\n".join(map(printable, mask(text).split("\n"))), file=sys.stderr, flush=True)


def show_progress(text: str) -> None:
    """Replace the progress line. Empty text removes it."""
    global _progress
    with progress_hidden():
        _progress = text[: shutil.get_terminal_size().columns - 1]


@contextmanager
def progress_hidden() -> Iterator[None]:
    with _lock:
        _draw(" " * len(_progress))
        try:
            yield
        finally:
            _draw(_progress)


def _draw(line: str) -> None:
    if line:
        print(line, end="\r", file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def start_log(level: int, *, stamped: bool = False, name: str = "") -> None:
    """A process that runs for long wants its lines `stamped` with the time."""
    stamp = "%(asctime)s " if stamped else ""
    prefix = f"[{name.replace('%', '%%')}] " if name else ""
    handler = _Handler()
    handler.setFormatter(logging.Formatter(f"{stamp}{prefix}%(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("layerline")
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
