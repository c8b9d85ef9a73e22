"""Turning a decoded video frame into the picture that a player shows."""

import struct
from dataclasses import dataclass
from fractions import Fraction

import av
from av.video.reformatter import Interpolation
from PIL import Image

from ..errors import FrameError

# By the first four terms of the display matrix, which maps (x, y) to (ax + cy, bx + dy).
_TURN_FOR_MATRIX = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
_MAX_PIXEL_ASPECT = 8


@dataclass(frozen=True)
class Display:
    """How one stream's frames are to be shown."""

    pixel_aspect: Fraction
    turn: Image.Transpose | None

    @classmethod
    def of(cls, stream: av.VideoStream, first: av.VideoFrame) -> "Display":
        aspect = stream.sample_aspect_ratio or Fraction(1)
        is_sane = 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT
        return cls(aspect if is_sane else Fraction(1), _turn(first))

    def picture(self, frame: av.VideoFrame) -> Image.Image:
        try:
            rgb = frame.reformat(
                width=max(1, round(frame.width * self.pixel_aspect)),
                format="rgb24",
                interpolation=Interpolation.BILINEAR,
                threads=1,  # Frames are converted side by side already.
            )
        except av.FFmpegError as error:
            raise FrameError(f"cannot convert the frame to RGB: {error.strerror}") from None
        picture = Image.fromarray(rgb.to_ndarray())
        return picture if self.turn is None else picture.transpose(self.turn)


def _turn(frame: av.VideoFrame) -> Image.Transpose | None:
    """`frame.rotation` would take a front camera's mirror image for a half turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    unit = max(abs(a), abs(b), 1), max(abs(c), abs(d), 1)
    return _TURN_FOR_MATRIX.get(
        (round(a / unit[0]), round(b / unit[0]), round(c / unit[1]), round(d / unit[1]))
    )
