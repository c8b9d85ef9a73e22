"""Decoding a picture to what a viewer shows."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.JpegImagePlugin import JpegImageFile

from ..core.values import PictureInput
from ..errors import FrameError
from .colour import to_srgb
from .fit import Reduced
from .reduced import located, reduce, upright_size

MAX_PIXELS = 500_000_000

# Pillow's own limit, which holds for the whole process, refuses a 200-megapixel phone's photos.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Not all that Pillow knows: some formats start other programs, and some claim any text file.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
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


@dataclass(frozen=True)
class StoredPicture:
    """A picture that is not decoded yet. Calling it gives all its pixels."""

    origin: str | bytes
    """A file's path, or its content."""

    def __call__(self) -> Image.Image:
        return self.decode(None).picture

    def decode(self, spec: PictureInput | None) -> Reduced:
        """With no more pixels than this fit needs."""
        if isinstance(self.origin, bytes):
            return _decode(BytesIO(self.origin), spec)
        try:
            with Path(self.origin).open("rb") as file:
                if not file.peek(1):
                    raise FrameError("the file is empty")
                return _decode(file, spec)
        except OSError as error:
            raise FrameError(f"cannot read the file: {error.strerror}") from None


def is_picture(path: str) -> bool:
    """Whether the file starts as a picture does, whatever its name."""
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except Exception:
        return False


def as_viewed(image: Image.Image) -> Image.Image:
    """A loaded image upright, in sRGB and mode RGB. May return the image itself."""
    return _viewed(image, _turn_upright(image))


def _viewed(image: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    picture = to_srgb(image)
    if turn is not None:
        picture = picture.transpose(turn)
    picture.info = {}  # Orientation and profile are applied: nobody may apply them again.
    return picture


def _decode(file: BinaryIO, spec: PictureInput | None) -> Reduced:
    try:
        image = Image.open(file, formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if spec and isinstance(image, JpegImageFile):
            turn = _turn_upright(image)
            size, factor = upright_size(image, turn), reduce(image, file, turn, spec)
            image.load()
            return located(_viewed(image, turn), size, factor, turn)
        image.load()
        picture = as_viewed(image)
        return Reduced(picture, picture.size)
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
    return f"not a picture in a known format ({', '.join(FORMATS)})"


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURN_FOR_ORIENTATION.get(image.getexif().get(Tag.Orientation, 1))
    except Exception:
        return None  # Damaged EXIF is no reason to refuse good pixels.
