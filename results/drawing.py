"""A result drawn on its picture."""

from PIL import Image

from .pen import Pen
from .result import Result

_MIN_SIDE = 320
"""A picture whose longer side is shorter is enlarged, or its labels would hide it."""
_NO_PICTURE = (640, 360)
_FAILED = (255, 130, 120)


def annotated(result: Result, *, within: tuple[int, int] | None = None) -> Image.Image:
    """A new RGB picture with the result's findings or error.

    It has the source's size, or is scaled to fit `within` before anything is drawn, so that the
    text stays readable. A frame without a picture gives a dark card.
    """
    source = result.picture or Image.new("RGB", within or _NO_PICTURE, (32, 32, 32))
    if within:
        scale = min(within[0] / source.width, within[1] / source.height)
    else:
        scale = max(1, -(-_MIN_SIDE // max(source.size)))
    size = (max(1, round(source.width * scale)), max(1, round(source.height * scale)))
    picture = source.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
    pen = Pen(picture, scale)
    if result.error is not None:
        pen.lines([result.source, " ".join(result.error.split())], _FAILED)
    elif result.picture or not result.findings.needs_picture:
        result.findings.draw(pen)
    else:
        pen.lines([result.source, "no picture"])
    return picture
