"""A result drawn on its picture."""

import colorsys
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from ..core.text import printable
from .result import Result

Colour = tuple[int, int, int]
Rectangle = tuple[float, float, float, float]

_MIN_SIDE = 320
"""A picture whose longer side is shorter is enlarged, or its labels would hide it."""
_MIN_TEXT = 12
_TOP_LABELS = 3
_NO_PICTURE = (640, 360)
_PLAIN: Colour = (255, 255, 255)
_FAILED: Colour = (255, 130, 120)
# Pillow's own font has little beyond ASCII. It finds these among the system's, if they are there.
_WIDER_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")


def annotated(result: Result, *, within: tuple[int, int] | None = None) -> Image.Image:
    """A new RGB picture with the result's boxes, top labels or error.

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
    pen = _Pen(picture)
    if result.error is not None:
        pen.lines([result.source, " ".join(result.error.split())], _FAILED)
    elif result.has_detections and result.picture:
        boxes = [_scaled(found.box, scale) for found in result.detections]
        for found, box in reversed(list(zip(result.detections, boxes, strict=True))):
            pen.box(box, _colour(found.class_id))
        for found, box in zip(result.detections, boxes, strict=True):
            pen.tag(f"{found.label} {found.score:.2f}", box, _colour(found.class_id))
    elif result.has_classes:
        pen.lines([f"{label} {score:.2f}" for _, label, score in result.top(_TOP_LABELS)], _PLAIN)
    elif not result.picture:
        pen.lines([result.source, "no picture"], _PLAIN)
    return picture


class _Pen:
    """Lines and text in proportion to the picture."""

    def __init__(self, picture: Image.Image) -> None:
        self._draw = ImageDraw.Draw(picture)
        self._width, self._height = picture.size
        self._text = max(_MIN_TEXT, round(min(sum(picture.size) / 70, min(picture.size) / 12)))
        self._pad = self._text // 5
        self._row = self._text + 2 * self._pad
        self._tags: list[Rectangle] = []

    def box(self, box: Rectangle, colour: Colour) -> None:
        left, top, right, bottom = map(round, box)
        corners = (left, top, max(left, right - 1), max(top, bottom - 1))
        self._draw.rectangle(corners, outline=colour, width=max(2, self._text // 7))

    def tag(self, text: str, box: Rectangle, colour: Colour) -> None:
        """At the first corner of the box that no other tag has taken, or else not at all."""
        left, top, _, bottom = box
        width = min(self._length(text), self._width)
        x = min(left, self._width - width)
        for y in (top - self._row, top, bottom - self._row, bottom):
            y = max(0, min(y, self._height - self._row))
            place = (x, y, x + width, y + self._row)
            if not any(_meet(place, other) for other in self._tags):
                self._tags.append(place)
                self._write(text, x, y, colour)
                return

    def lines(self, texts: list[str], colour: Colour) -> None:
        """In the top left corner, broken to the picture's width."""
        rows: list[str] = []
        for text in texts:
            rows.append("")
            for word in text.split():
                if rows[-1] and self._length(f"{rows[-1]} {word}") > self._width:
                    rows.append("")
                rows[-1] = f"{rows[-1]} {word}".lstrip()
        for number, row in enumerate(rows):
            self._write(row, 0, number * self._row, colour)

    def _length(self, text: str) -> float:
        text = printable(text)
        return _font(self._text, text.isascii()).getlength(text) + 2 * self._pad

    def _write(self, text: str, x: float, y: float, colour: Colour) -> None:
        self._draw.rectangle((x, y, x + self._length(text), y + self._row), colour)
        text = printable(text)
        font = _font(self._text, text.isascii())
        self._draw.text((x + self._pad, y + self._row / 2), text, (0, 0, 0), font, anchor="lm")


def _scaled(box: Rectangle, scale: float) -> Rectangle:
    left, top, right, bottom = box
    return left * scale, top * scale, right * scale, bottom * scale


def _meet(a: Rectangle, b: Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _colour(class_id: int) -> Colour:
    """Light enough for black text. Steps of the golden ratio keep near classes far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + class_id * 0.618034) % 1, 0.6, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


@lru_cache(maxsize=16)
def _font(size: int, is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in () if is_ascii else _WIDER_FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)
