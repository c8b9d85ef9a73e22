import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from layerline.errors import FrameError
from layerline.sources.feed import open_feed
from support import OUTSIDE_DATA, needs_outside_data
from support.media import corner_colours, jpeg, quadrants

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()

# How a camera stores an upright scene under each orientation, from the EXIF standard.
STORED = {
    1: lambda scene: scene,
    2: np.fliplr,
    3: lambda scene: np.rot90(scene, 2),
    4: np.flipud,
    5: lambda scene: scene.swapaxes(0, 1),
    6: np.rot90,
    7: lambda scene: np.rot90(scene, 2).swapaxes(0, 1),
    8: lambda scene: np.rot90(scene, -1),
}


def load(path):
    (frame,) = open_feed([str(path)])
    picture = frame.load()
    assert picture.mode == "RGB"
    return np.asarray(picture).astype(int)


@pytest.fixture
def saved(tmp_path):
    def saved(image, name, **options):
        image.save(tmp_path / name, **options)
        return load(tmp_path / name)

    return saved


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(saved, orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = saved(Image.fromarray(STORED[orientation](quadrants())), name, exif=exif)
    assert pixels.shape == quadrants().shape
    assert np.abs(corner_colours(pixels) - corner_colours(quadrants())).max() <= 6


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("extra", [{"exif": b"Exif\0\0junk" * 3}, {"icc_profile": b"junk" * 50}])
def test_damaged_metadata_does_not_spoil_the_pixels(saved, extra):
    assert np.array_equal(saved(Image.fromarray(quadrants()), "a.png", **extra), quadrants())


@pytest.mark.parametrize(
    ("name", "dtype", "samples", "expected"),
    [
        ("a.png", "<u2", [0, 257, 32896, 65535], [0, 1, 128, 255]),
        ("a.tif", ">u2", [0, 257, 32896, 65535], [0, 1, 128, 255]),
        ("a.pgm", "<u2", [0, 257, 32896, 65535], [0, 1, 128, 255]),
        ("twelve bits in sixteen.png", "<u2", [0, 4095], [0, 16]),
        ("a.tif", "<f4", [-1, 0.2, 1, 1.1, np.nan, np.inf], [0, 51, 255, 255, 0, 255]),
        ("a.tif", "<f4", [0, 51, 255], [0, 51, 255]),
    ],
)
def test_deep_samples_are_scaled(saved, name, dtype, samples, expected):
    pixels = saved(Image.fromarray(np.array([samples], dtype)), name)
    assert pixels[0].tolist() == [[level] * 3 for level in expected]


@pytest.mark.parametrize(
    ("mode", "colour", "options", "expected"),
    [
        ("RGBA", (255, 0, 0, 0), {}, [255, 255, 255]),
        ("RGBA", (255, 0, 0, 51), {}, [255, 204, 204]),
        ("LA", (0, 204), {}, [51, 51, 51]),
        ("P", (0, 0, 255), {"transparency": 0}, [255, 255, 255]),
        ("P", (0, 0, 255), {"transparency": b"\x33"}, [204, 204, 255]),
        ("RGB", (1, 2, 3), {"transparency": (1, 2, 3)}, [255, 255, 255]),
        ("I;16", 2570, {"transparency": 2570}, [255, 255, 255]),
        ("I;16", 2570, {"transparency": 10}, [10, 10, 10]),
    ],
)
def test_transparency_shows_white_paper(saved, mode, colour, options, expected):
    assert saved(Image.new(mode, (2, 2), colour), "a.png", **options)[0, 0].tolist() == expected


def test_cmyk_inks_give_their_colour(saved):
    assert saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg")[0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_an_embedded_profile_is_applied(saved, mode):
    # sRGB with its red and blue primaries swapped.
    swapped = SRGB.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    pixels = saved(Image.new(mode, (2, 2), (200, 100, 20)), "a.png", icc_profile=swapped)
    assert np.abs(pixels - (20, 100, 200)).max() <= 1


def test_an_srgb_profile_costs_no_conversion(saved, monkeypatch):
    picture = Image.fromarray(quadrants())
    saved(picture, "first.png", icc_profile=SRGB)
    monkeypatch.delattr(ImageCms.ImageCmsTransform, "apply")
    assert np.array_equal(saved(picture, "second.png", icc_profile=SRGB), quadrants())


def png_that_claims(width, height):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"a shopping list", "not a picture"),
        (jpeg(Image.effect_noise((64, 64), 50))[:1500], "cut off"),
        (jpeg(Image.effect_noise((64, 64), 50))[:21], "cut off"),
        (b"\0\0\0\x18ftypheic" + bytes(20), "HEIC"),
        (png_that_claims(25_000, 25_000), "more than 500,000,000 pixels"),
        (png_that_claims(100_000, 100_000), "more than 500,000,000 pixels"),
        (png_that_claims(16_320, 12_240), "cut off"),  # A phone's 200 megapixels are not too many.
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_picture_names_its_cause(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    (frame,) = open_feed([str(tmp_path)])
    with pytest.raises(FrameError, match=cause):
        frame.load()


@needs_outside_data
@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_real_photos_of_one_scene_agree(orientation):
    folder = OUTSIDE_DATA / "images" / "exif"
    turned, upright = (load(folder / f"Landscape_{n}.jpg") for n in (orientation, 1))
    assert np.abs(turned - upright).mean() < 4


@needs_outside_data
def test_every_kind_of_png_agrees_with_ffmpegs_decoder():
    import av

    paths = sorted((OUTSIDE_DATA / "images" / "png").iterdir())
    assert len(paths) == 30
    for path in paths:
        with av.open(path) as container:
            frame = next(container.decode())
        is_deep = path.stem.endswith("16")
        rgba = frame.to_ndarray(format="rgba64le" if is_deep else "rgba") / (257 if is_deep else 1)
        expected = 255 + (rgba[..., :3] - 255) * rgba[..., 3:] / 255
        assert np.abs(load(path) - expected).max() <= 2.5, path.name
