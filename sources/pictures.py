"""Decoding a picture to what a viewer shows."""

from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from ..errors import FrameError
from .colour import to_srgb

MAX_PIXELS = 500_000_000

# Pillow's own limit, which holds for the whole process, refuses a 200-megapixel phone's photos.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Not all that Pillow knows: some formats start other programs, and some claim any text file.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_TOO_LARGE = f"the picture has more than {MAX_PIXELS:,} pixels. Scale it down first."

_TURN_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Decoders meet damaged data with many kinds of exception, hence the broad `except`s below.


def load_picture(path: str) -> Image.Image:
    try:
        with Path(path).open("rb") as file:
            if not file.peek(1):
                raise FrameError("the file is empty")
            return _decode(file)
    except OSError as error:
        raise FrameError(f"cannot read the file: {error.strerror}") from None


def decode_picture(data: bytes) -> Image.Image:
    return _decode(BytesIO(data))


def is_picture(path: str) -> bool:
    """Whether the file starts as a picture does, whatever its name."""
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Exception:
        return False


def as_viewed(image: Image.Image) -> Image.Image:
    """A loaded image upright, in sRGB and mode RGB. May return the image itself."""
    turn = _turn_upright(image)
    picture = to_srgb(image)
    if turn is not None:
        picture = picture.transpose(turn)
    picture.info = {}  # Orientation and profile are applied: nobody may apply them again.
    return picture


def _decode(file: BinaryIO) -> Image.Image:
    try:
        image = Image.open(file, formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.load()
        return as_viewed(image)
    except Image.DecompressionBombError:
        raise FrameError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise FrameError(_why_unidentified(file)) from None
    except MemoryError:
        raise FrameError("not enough memory to decode the picture") from None
    except Exception as error:
        raise FrameError(f"the picture is cut off or damaged: {error}") from None


def _why_unidentified(file: BinaryIO) -> str:
    file.seek(0)
    start = file.read(12)
    if start[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        return "HEIC pictures cannot be read. Convert this one to JPEG."
    if start.startswith((b"II*\0", b"MM\0*")):
        return "this TIFF is damaged, or of a kind that cannot be read. Convert it to PNG."
    if start.startswith((b"\xff\xd8\xff", b"\x89PNG")):
        return "the picture is cut off or damaged in its header"
    return f"not a picture in a known format ({', '.join(_FORMATS)})"


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURN_FOR_ORIENTATION.get(image.getexif().get(Tag.Orientation, 1))
    except Exception:
        return None  # Damaged EXIF is no reason to refuse good pixels.
