"""Standard error: messages, the log, and a progress line that makes way for both.

All text passes through here, so passwords and terminal escapes are taken out in one place.
"""

import logging
import shutil
import sys
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath

from ..core.passwords import mask
from ..core.text import printable

_lock = threading.RLock()
_progress = ""


def say(text: str) -> None:
    lines = [printable(line) for line in _without_passwords(text).split("\n")]
    if sys.stderr.isatty():
        lines = [_wrapped(line) for line in lines]
    with progress_hidden():
        print("\n".join(lines), file=sys.stderr, flush=True)


def _without_passwords(text: str) -> str:
    """A URL in the wrong place on the command line may be quoted back by any error."""
    for argument in sys.argv[1:]:
        if "://" in argument:
            text = text.replace(argument, mask(argument))
            # As a path, it has lost a slash.
            text = text.replace(str(PurePath(argument)), mask(argument))
    return text


def _wrapped(line: str) -> str:
    """Between words. Tables and commands, which have runs of spaces, are left as they are."""
    if "  " in line:
        return line
    width = shutil.get_terminal_size().columns
    return textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)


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
