"""Any of Pillow's modes as the 8-bit sRGB that a viewer shows."""

from functools import lru_cache
from io import BytesIO
from itertools import product

import numpy as np
from PIL import Image, ImageCms
from PIL.ExifTags import Base as Tag

from ...core.values import Array

_GREY_MODES = frozenset({"1", "L", "LA"})
_PREMULTIPLIED = {"La": "LA", "RGBa": "RGBA"}


def to_srgb(image: Image.Image) -> Image.Image:
    """Scale deep samples, apply the colour profile, and put what is transparent on white."""
    profile = image.info.get("icc_profile")
    if image.mode in _PREMULTIPLIED:
        image = image.convert(_PREMULTIPLIED[image.mode])
    elif image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)

    if not image.has_transparency_data:
        return _apply_profile(image, profile)
    image = image.convert("LA" if image.mode in _GREY_MODES else "RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(_apply_profile(image, profile), mask=image.getchannel("A"))
    return page


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns most 16-bit pictures white."""
    samples = np.asarray(image)
    levels = np.nan_to_num(samples.astype(np.float32)) / _white(image, samples)
    grey = Image.fromarray(np.rint(levels.clip(0, 1) * 255).astype(np.uint8))
    if (transparent := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(samples != transparent))
    return grey


def _white(image: Image.Image, samples: Array) -> int:
    if image.mode == "F":
        # Floats state no range. Take the first usual one that fits, with room for overshoot.
        brightest = samples.max(initial=0, where=np.isfinite(samples))
        return next((white for white in (1, 255) if brightest <= 2 * white), 65535)
    is_12_bit_tiff = getattr(image, "tag_v2", {}).get(Tag.BitsPerSample) == (12,)
    return 4095 if is_12_bit_tiff else 65535


def _apply_profile(image: Image.Image, profile: object) -> Image.Image:
    mode = "L" if image.mode in _GREY_MODES else "CMYK" if image.mode == "CMYK" else "RGB"
    if isinstance(profile, bytes) and (transform := _transform_to_srgb(profile, mode)):
        return transform.apply(_in_mode(image, mode))
    return _in_mode(image, "RGB")


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile changes nothing, or is unusable: viewers ignore those too."""
    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    # sRGB profiles go by many names, so try this one on a chart of colours.
    colours = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)
    chart = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(chart), np.int16) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
