"""An endless moving test pattern."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import count

import numpy as np
from PIL import Image

from .frame import Frame

_WIDTH, _HEIGHT = 320, 240
_PERIOD = 256
_CELL, _COLUMNS, _ROWS = 16, 8, 5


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
