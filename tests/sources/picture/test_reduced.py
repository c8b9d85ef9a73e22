"""A large JPEG that is decoded small must give the model what the full decode would."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageCms

from layerline.core.fit import fit_picture
from layerline.core.values import PictureInput
from layerline.errors import FrameError
from layerline.sources.frame import Frame
from layerline.sources.items import as_frame
from layerline.sources.picture.decode import StoredPicture

# One pixel past a whole block, so that the last reduced row and column overhang the most.
ODD_SIZE = (801, 593)


def scene(size=ODD_SIZE):
    """Sharp patches, in which a shift of a fraction of a pixel shows, under fine noise."""
    random = np.random.default_rng(0)
    patches = Image.fromarray(random.integers(30, 226, (11, 13, 3), np.uint8))
    pixels = np.asarray(patches.resize(size, Image.Resampling.NEAREST))
    return Image.fromarray((pixels + random.integers(-30, 30, pixels.shape)).astype(np.uint8))


def stored(picture, orientation=1, kind="JPEG", **options):
    exif, buffer = Image.Exif(), BytesIO()
    exif[274] = orientation
    picture.save(buffer, kind, exif=exif, quality=92, **options)
    return StoredPicture(buffer.getvalue())


def assert_as_the_full_decode(picture, spec, factor):
    full, reduced = picture(), picture.decode(spec)
    assert (reduced.factor, reduced.size) == (factor, full.size)
    gap = np.abs(fit_picture(reduced, spec).astype(int) - fit_picture(full, spec))
    assert gap.mean() < 0.9
    assert gap.max() <= 10


@pytest.mark.parametrize("fit", ["crop", "stretch", "letterbox"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_turn_of_an_odd_size_keeps_its_geometry(orientation, fit):
    spec = PictureInput("x", 32, 36, fit)
    assert_as_the_full_decode(stored(scene(), orientation), spec, 8)


@pytest.mark.parametrize(("side", "factor"), [(37, 8), (38, 4), (74, 4), (148, 2), (149, 1)])
def test_twice_the_models_pixels_remain(side, factor):
    assert_as_the_full_decode(stored(scene()), PictureInput("x", side, side), factor)


@pytest.mark.parametrize("order", ["rgb", "gray"])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("L", {}),
        ("CMYK", {}),
        ("RGB", {"progressive": True}),
        ("RGB", {"subsampling": "4:4:4"}),
        ("RGB", {"kind": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
    ],
)
def test_other_kinds_of_jpeg_keep_their_colours(mode, options, order):
    picture = stored(scene().convert(mode), **options)
    assert_as_the_full_decode(picture, PictureInput("x", 64, 64, order=order), 4)


def test_a_colour_profile_is_still_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    picture = stored(Image.new("RGB", ODD_SIZE, (200, 0, 0)), icc_profile=swapped)
    reduced = picture.decode(PictureInput("x", 32, 32))
    assert reduced.factor == 8
    np.testing.assert_allclose(reduced.picture.getpixel((5, 5)), (0, 0, 200), atol=4)
    for frame in (Frame("stored", picture), as_frame(Image.open(BytesIO(picture.origin)))):
        spec = PictureInput("x", 32, 32, profile="ignore")
        np.testing.assert_allclose(
            fit_picture(frame.load_for(spec), spec)[5, 5], (200, 0, 0), atol=4
        )


@pytest.mark.parametrize(
    ("kind", "resize"), [("JPEG", "bilinear"), ("JPEG", "nearest"), ("PNG", "antialias")]
)
def test_other_filters_and_formats_get_every_pixel(kind, resize):
    picture, spec = stored(scene(), 6, kind), PictureInput("x", 32, 32, resize=resize)
    assert np.array_equal(fit_picture(picture.decode(spec), spec), fit_picture(picture(), spec))


def test_a_lossless_jpeg_is_decoded_whole():
    def segment(marker, *body):
        return bytes([0xFF, marker, 0, len(body) + 2, *body])

    # 64x64 of mid-grey: one code, of one bit, says that a pixel is as predicted.
    data = b"".join(
        [
            b"\xff\xd8",
            segment(0xC3, 8, 0, 64, 0, 64, 1, 1, 0x11, 0),
            segment(0xC4, 0, 1, *[0] * 15, 0),
            segment(0xDA, 1, 1, 0, 1, 0, 0),
            bytes(64 * 64 // 8) + b"\xff\xd9",
        ]
    )
    decoded = StoredPicture(data).decode(PictureInput("x", 4, 4))
    assert (decoded.factor, decoded.picture.getcolors()) == (1, [(64 * 64, (128, 128, 128))])


def test_a_file_is_reduced_only_for_a_fit_and_fails_if_cut_off(tmp_path):
    path, spec = tmp_path / "large.jpg", PictureInput("x", 32, 32)
    scene().save(path)
    assert as_frame(path).load().size == ODD_SIZE
    assert as_frame(path).load_for(spec).picture.size == (101, 75)
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(FrameError, match="cut off"):
        as_frame(path).load_for(spec)
