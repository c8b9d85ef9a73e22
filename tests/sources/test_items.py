from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from layerline.errors import FrameError
from layerline.sources.items import as_frame
from support.media import jpeg, quadrants


def test_a_frame_is_passed_through():
    frame = as_frame(quadrants())
    assert as_frame(frame) is frame


def test_paths_give_pictures_and_tensors(tmp_path):
    Image.fromarray(quadrants()).save(tmp_path / "a.png")
    np.savez(tmp_path / "b.npz", x=[1, 2])
    frame = as_frame(tmp_path / "a.png")
    assert frame.source == str(tmp_path / "a.png")
    assert np.array_equal(frame.load(), quadrants())
    assert as_frame(str(tmp_path / "b.npz")).load()["x"].tolist() == [1, 2]


def test_callers_may_reuse_their_buffers():
    colour, grey, tensor = quadrants(), np.full((2, 2), 7, np.uint8), np.ones(2, np.float32)
    image = Image.fromarray(quadrants())
    frames = [as_frame(item) for item in (colour[:, ::-1], grey, image, {"x": tensor, "n": 3})]
    colour[:] = grey[:] = tensor[:] = 0
    image.paste("black", (0, 0, *image.size))

    mirrored, from_grey, from_image, tensors = (frame.load() for frame in frames)
    assert np.array_equal(mirrored, quadrants()[:, ::-1])
    assert np.array_equal(from_grey, np.full((2, 2, 3), 7))
    assert np.array_equal(from_image, quadrants())
    assert {name: array.tolist() for name, array in tensors.items()} == {"x": [1, 1], "n": 3}


@pytest.mark.parametrize(
    "mode", ["L", "LA", "La", "P", "PA", "RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "LAB", "F"]
)
def test_an_image_of_any_mode_keeps_its_colour(mode):
    grey = Image.new("RGB", (2, 2), (102, 102, 102))
    image = grey.convert("LA" if mode == "La" else "RGB").convert(mode)
    picture = as_frame(image).load()
    assert picture.mode == "RGB"
    assert np.abs(np.asarray(picture, int) - 102).max() <= 1


def test_an_opened_photo_is_turned_upright_once(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(quadrants())).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        frame = as_frame(image)
    assert np.array_equal(frame.load(), quadrants())
    assert np.array_equal(as_frame(frame.load()).load(), quadrants())


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (np.zeros((4, 4, 3), np.float32), r'float32 of shape \(4, 4, 3\).*\{"name": array\}'),
        (np.zeros((3, 4, 4), np.uint8), r"HxWx3.*\(3, 4, 4\)"),
        (np.zeros((0, 4, 3), np.uint8), "HxWx3"),
        (Image.new("RGB", (0, 0)), "no pixels"),
        (Image.open(BytesIO(jpeg(Image.effect_noise((64, 64), 50))[:1500])), "cut off"),
        ({0: [1]}, "named by strings"),
        ({"x": [[1], [1, 2]]}, "'x' is not an array"),
        ("missing.jpg", "No such file"),
        ("clip.mp4", "a video is not one frame"),
        ("rtsp://me:secret@127.0.0.1/", "a URL is not a frame"),
        (None, "not NoneType"),
    ],
)
def test_anything_else_fails_when_it_is_loaded(item, message):
    frame = as_frame(item)
    assert "secret" not in frame.source
    with pytest.raises(FrameError, match=message):
        frame.load()
