import numpy as np
import pytest

from layerline.errors import ModelError
from layerline.models.local_run import normalise
from support.graphs import Sketch, compiled, run_slices, save

WHOLE = {"whole": {"nodes": 1}}
PIXEL = np.array([[[10, 20, 40]]], np.uint8)


def echo(folder, shape, dtype=np.float32):
    sketch = Sketch()
    y = sketch.add("Identity", sketch.input("x", shape, dtype), name="y")
    return save(sketch.model(y), folder / "echo.onnx")


@pytest.mark.parametrize(
    ("shape", "dtype", "settings", "expected"),
    [
        ([1, 3, 2, 5], "f4", {"scale": 0.5}, [5, 10, 20]),
        (["n", 2, 5, 3], "f4", {"scale": 1, "order": "bgr", "mean": [1, 2, 3]}, [39, 18, 7]),
        ([1, 3, 2, 5], "f4", {"scale": 1, "order": "bgr", "std": [4, 2, 1]}, [10, 10, 10]),
        ([3, 2, 5], "f2", {"scale": "1/10", "mean": 1, "std": 2}, [0, 0.5, 1.5]),
        ([1, "h", "w", 3], "u1", {"scale": 1, "size": [2, 5]}, [10, 20, 40]),
        ([1, 2, 5, 3], "i1", {"scale": 1, "mean": 128}, [-118, -108, -88]),
    ],
)
def test_pixels_become_the_models_input(tmp_path, shape, dtype, settings, expected):
    cut = compiled(echo(tmp_path, shape, dtype), WHOLE, input=settings)
    picture, pixels = cut.deployment.picture, np.tile(PIXEL, (2, 5, 1))
    assert (picture.height, picture.width) == (2, 5)
    made = run_slices(cut, {"x": pixels}, is_picture=True)["y_out"]
    channels_last = np.moveaxis(made, shape.index(3), -1).reshape(10, 3)
    np.testing.assert_allclose(channels_last, [expected] * 10, atol=1e-6)
    assert made.dtype == dtype
    np.testing.assert_allclose(
        made, normalise(pixels, picture, cut.deployment.inputs[0]), strict=True
    )


def test_a_model_with_one_channel_takes_grey_pictures(tmp_path):
    cut = compiled(echo(tmp_path, [1, 1, 28, 28]), WHOLE, input={"scale": 1})
    assert (cut.deployment.picture.order, cut.deployment.picture.channels) == ("gray", 1)


def test_without_scale_a_model_takes_tensors_and_says_why_it_takes_no_pictures(tmp_path):
    cut = compiled(echo(tmp_path, [1, 3, 8, 8]), WHOLE)
    assert cut.deployment.picture is None
    assert "input: {scale: 1/255}" in cut.no_pictures


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ([1, 3, "h", "w"], {}, r"Add `size: \[HEIGHT, WIDTH\]`"),
        ([1, 3, 8, 8], {"size": [9, 9]}, r"takes only \[8, 8\]"),
        ([1, 3, 8, 8], {"order": "gray"}, "gives 1 channels, but .* takes 3"),
        ([1, 1, 8, 8], {"mean": [1, 2, 3]}, "`mean` has 3 numbers"),
        ([1, 42], {}, "does not look like one picture"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused(tmp_path, shape, settings, message):
    with pytest.raises(ModelError, match=message):
        compiled(echo(tmp_path, shape), WHOLE, input={"scale": 1, **settings})


def test_a_softmax_is_not_applied_twice(tmp_path, small_model):
    assert compiled(small_model, WHOLE, scores="softmax").scores == "raw"
    assert compiled(echo(tmp_path, [1, 5]), WHOLE, scores="softmax").scores == "softmax"


def test_a_batch_of_grey_pictures_needs_no_channel_axis(tmp_path):
    cut = compiled(echo(tmp_path, ["n", 28, 20]), WHOLE, input={"scale": 1})
    pixels = np.random.default_rng(0).integers(0, 256, (28, 20, 1), np.uint8)
    made = run_slices(cut, {"x": pixels}, is_picture=True)["y_out"]
    np.testing.assert_array_equal(made, pixels.reshape(1, 28, 20))


def test_values_that_would_wrap_around_in_an_integer_input_are_refused(tmp_path):
    with pytest.raises(ModelError, match=r"from 0 to 255, but .* takes int8.*mean: 128"):
        compiled(echo(tmp_path, [1, 8, 8, 3], "i1"), WHOLE, input={"scale": 1})


def test_crop_is_never_ignored(tmp_path):
    path = echo(tmp_path, [1, 3, 8, 8])
    assert compiled(path, WHOLE, input={"scale": 1, "crop": 0.5}).deployment.picture.fit == "crop"
    with pytest.raises(ModelError, match="`crop` has no effect"):
        compiled(path, WHOLE, input={"scale": 1, "crop": 0.5, "fit": "letterbox"})
