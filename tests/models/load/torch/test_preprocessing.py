"""Settings are read back from processors that are written here with Pillow."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from layerline.models.load.torch.names import SavedNames
from layerline.models.load.torch.preprocessing import measure

FILTER = Image.Resampling
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def usual(picture):
    return ((np.asarray(picture, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)


def shortest(picture, side, resample):
    return picture.resize([side * each // min(picture.size) for each in picture.size], resample)


def centre(picture, side, rounded=int):
    left, top = (rounded((each - side) / 2) for each in picture.size)
    return picture.crop((left, top, left + side, top + side))


def within(picture, short, long):
    side = min(short, long * min(picture.size) / max(picture.size))
    other = int(side * max(picture.size) / min(picture.size))
    size = (round(side), other) if picture.width <= picture.height else (other, round(side))
    return picture.resize(size, FILTER.BILINEAR)


@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        (
            lambda p: p.resize((96, 64), FILTER.BILINEAR),
            ((64, 96), "stretch", None, "antialias-linear"),
        ),
        (
            lambda p: centre(shortest(p, 64, FILTER.BICUBIC), 56),
            ((56, 56), "crop", 0.875, "antialias"),
        ),
        (
            lambda p: centre(p.resize((64, 64), FILTER.LANCZOS), 56),
            ((56, 56), "stretch", 0.875, "lanczos"),
        ),
        (lambda p: within(p, 80, 133), ((80, 133), "aspect", None, "antialias-linear")),
    ],
)
def test_the_geometry_is_found(fit, expected):
    found, caveat = measure(lambda picture: usual(fit(picture)))
    assert (found.size, found.fit, found.crop, found.resize, caveat) == (*expected, "")
    assert (found.scale, found.mean, found.std, found.order) == (1 / 255, MEAN, STD, "rgb")


@pytest.mark.parametrize("rounded", [int, round])
def test_a_crop_starts_at_the_librarys_own_pixel(rounded):
    found, _ = measure(lambda p: usual(centre(shortest(p, 64, FILTER.BICUBIC), 56, rounded)))
    assert found.rounds_down == (rounded is int)


def test_blue_first_and_unscaled():
    found, _ = measure(
        lambda p: (np.asarray(p.resize((32, 32)))[..., ::-1] - [104, 117, 124]).T.swapaxes(1, 2)
    )
    assert (found.order, found.scale, found.mean, found.std) == (
        "bgr",
        1,
        (104, 117, 124),
        (1, 1, 1),
    )


def test_what_cannot_be_matched_has_a_caveat():
    _, caveat = measure(lambda picture: usual(ImageOps.pad(picture, (64, 64))))
    assert "results may differ" in caveat


def test_modules_go_by_the_names_in_the_file_of_weights():
    pairs = {
        "net.layers.0.attention.q.weight": "encoder.layer.0.attention.self.query.weight",
        "net.layers.0.attention.o.weight": "encoder.layer.0.attention.output.weight",
        "net.layers.0.mlp.fc1.weight": "encoder.layer.0.intermediate.weight",
        "net.layers.0.mlp.fc2.weight": "encoder.layer.0.output.weight",
        "net.patches.projection.weight": "patches.projection.weight",
    }
    names = SavedNames(
        *({name: n for n, name in enumerate(side)} for side in (pairs, pairs.values()))
    )
    assert names("net.layers.0") == names("net.layers.0.mlp") == "encoder.layer.0"
    assert (names("net.patches"), names("net.pool"), names("net")) == ("patches", "pool", "")
    assert names.synonyms["net.layers.0"] == "encoder.layer.0"
    assert "net.layers.0.mlp" not in names.synonyms
