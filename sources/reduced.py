"""Decoding a large JPEG at a half, a quarter or an eighth of its size, where the fit allows."""

import os
from typing import BinaryIO

from PIL import Image

from ..core.values import PictureInput
from .fit import Reduced, spans

_MARGIN = 2
"""Decoded pixels for each of the model's, along each axis. With fewer, fine detail aliases."""

_Turn = Image.Transpose
_SWAPS_AXES = (_Turn.TRANSPOSE, _Turn.TRANSVERSE, _Turn.ROTATE_90, _Turn.ROTATE_270)
_END_GOES_LEFT = (_Turn.FLIP_LEFT_RIGHT, _Turn.ROTATE_180, _Turn.TRANSVERSE, _Turn.ROTATE_270)
_END_GOES_UP = (_Turn.FLIP_TOP_BOTTOM, _Turn.ROTATE_180, _Turn.TRANSVERSE, _Turn.ROTATE_90)

_SCALABLE_FRAMES = (0xC0, 0xC1, 0xC2)
_TABLES_AND_NOTES = (0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0))


def upright_size(image: Image.Image, turn: Image.Transpose | None) -> tuple[int, int]:
    return (image.height, image.width) if turn in _SWAPS_AXES else image.size


def reduce(
    image: Image.Image, file: BinaryIO, turn: Image.Transpose | None, spec: PictureInput
) -> int:
    """Has an opened JPEG decode smaller if it can, and returns by what factor."""
    if spec.resize != "antialias":
        return 1  # The other filters pick single pixels, which a reduction would average.
    room = min(span.source / span.scaled for span in spans(upright_size(image, turn), spec))
    factor = next((factor for factor in (8, 4, 2) if factor * _MARGIN <= room), 1)
    if factor == 1 or not _is_scalable(file):
        return 1
    width = image.width
    drafted = image.draft(None, (width // factor, image.height // factor))
    return round(width / drafted[1][2]) if drafted else 1


def located(
    picture: Image.Image, size: tuple[int, int], factor: int, turn: Image.Transpose | None
) -> Reduced:
    """A JPEG's last row and column overhang an odd size, and a turn may bring them first."""
    left = picture.width - size[0] / factor if turn in _END_GOES_LEFT else 0
    top = picture.height - size[1] / factor if turn in _END_GOES_UP else 0
    return Reduced(picture, size, factor, left, top)


def _is_scalable(file: BinaryIO) -> bool:
    """A lossless JPEG is not, and Pillow does not tell one apart."""
    file.seek(2)
    while len(head := file.read(4)) == 4 and head[0] == 0xFF:
        if head[1] not in _TABLES_AND_NOTES:
            return head[1] in _SCALABLE_FRAMES
        file.seek(max(int.from_bytes(head[2:]) - 2, 0), os.SEEK_CUR)
    return False
