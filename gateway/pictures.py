"""Pictures that clients send, and the memory that decoding them may take."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

from PIL import Image

from ..errors import FrameError
from ..sources.frame import Frame
from ..sources.picture.decode import FORMATS, StoredPicture

MAX_PIXELS = 64_000_000
"""Of all pictures that are decoded at once. A file of a few kilobytes can claim gigabytes."""


class PixelBudget:
    def __init__(self, most: int) -> None:
        self._most = self._left = most
        self._turn = threading.Lock()
        self._freed = threading.Condition()

    @contextmanager
    def room_for(self, picture: bytes) -> Iterator[None]:
        """Blocks until there is room."""
        if (pixels := _pixels_in(picture)) > self._most:
            raise FrameError(f"the picture has more than {self._most:,} pixels. Scale it down.")
        # It keeps its turn while it waits, or small pictures could pass a large one for ever.
        with self._turn, self._freed:
            self._freed.wait_for(lambda: pixels <= self._left)
            self._left -= pixels
        try:
            yield
        finally:
            with self._freed:
                self._left += pixels
                self._freed.notify()


_budget = PixelBudget(MAX_PIXELS)


def sent_picture(source: str, picture: bytes) -> Frame:
    return Frame(source, StoredPicture(picture), room=lambda: _budget.room_for(picture))


def _pixels_in(picture: bytes) -> int:
    try:
        width, height = Image.open(BytesIO(picture), formats=FORMATS).size
    except Exception:  # Decoding says what is wrong with it.
        return 0
    return width * height
