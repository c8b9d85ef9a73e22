"""Pictures and videos whose content a test can check."""

from collections.abc import Iterable
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av
import numpy as np
from PIL import Image

_BITS = 16


def numbered_picture(number: int, size: tuple[int, int] = (128, 64)) -> Image.Image:
    """Black and white stripes that spell the number, and outlast any codec."""
    stripes = Image.frombytes("1", (_BITS, 1), (number % 2**_BITS).to_bytes(_BITS // 8))
    return stripes.resize(size).convert("RGB")


def number_in(picture: Image.Image) -> int:
    stripes = np.asarray(picture.convert("L").resize((_BITS, 1), Image.Resampling.BOX))
    return int.from_bytes(np.packbits(stripes > 127).tobytes())


def quadrants(width: int = 64, height: int = 32) -> np.ndarray:
    """Four colours, so that every turn and mirror image looks different."""
    colours = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (220, 220, 60)]], np.uint8)
    return colours.repeat(height // 2, axis=0).repeat(width // 2, axis=1)


def corner_colours(pixels: Image.Image | np.ndarray) -> np.ndarray:
    """The colour in the middle of each quadrant, away from the edges that codecs blur."""
    pixels = np.asarray(pixels).astype(int)
    height, width = pixels.shape[:2]
    return pixels[height // 4 :: height // 2, width // 4 :: width // 2]


def jpeg(picture: Image.Image) -> bytes:
    buffer = BytesIO()
    picture.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def write_video(
    path: Path,
    frames: Iterable[Image.Image | av.VideoFrame],
    *,
    codec: str = "libx264",
    muxer_options: dict[str, str] | None = None,
    rotation: tuple[int, bool] | None = None,
    **codec_settings: object,
) -> Path:
    """A video of 25 frames a second. `rotation` is degrees anticlockwise, and whether to mirror."""
    frames = [av.VideoFrame.from_image(f) if isinstance(f, Image.Image) else f for f in frames]
    with av.open(f"file:{path}", "w", container_options=muxer_options) as container:
        stream = container.add_stream(codec, rate=25)
        stream.codec_context.width, stream.codec_context.height = frames[0].width, frames[0].height
        for name, value in codec_settings.items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(rotation[0], hflip=rotation[1])
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def numbered_video(path: Path, count: int, **settings) -> Path:
    return write_video(path, map(numbered_picture, range(count)), **settings)
