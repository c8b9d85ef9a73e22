"""Operators that are easily converted wrongly, and the check that must notice."""

import numpy as np
import pytest

from layerline.errors import ModelError
from layerline.models.load.keras import operators

from .helpers import assert_equal, cut_after, imported, run_cut, values


def row(keras, shape, *layers, dtype="float32"):
    return keras.Sequential([keras.Input(shape, name="x", dtype=dtype), *layers])


def assert_converts(original, *inputs):
    model = imported(original)
    for x in inputs:
        [output] = run_cut(model, cut_after(), {"x": x}).values()
        assert_equal(output, np.asarray(original(x)), atol=1e-3)


def pixels(height, width, dtype="float32"):
    return np.random.default_rng(2).uniform(0, 255, (1, height, width, 3)).astype(dtype)


def test_nearest_resizing_picks_the_pixels_that_tensorflow_does(keras):
    resizing = keras.layers.Resizing(30, 30, interpolation="nearest")
    assert_converts(row(keras, (100, 60, 3), resizing), pixels(100, 60))
    sizes = [(100, 60), (7, 44), (82, 14), (1, 164)]
    assert_converts(row(keras, (None, None, 3), resizing), *(pixels(*size) for size in sizes))


@pytest.mark.parametrize(
    ("method", "size", "dtype"),
    [("bilinear", (11, 9), "uint8"), ("area", (4, 8), "float32"), ("bicubic", (32, 64), "float32")],
)
def test_other_resizing_is_converted_where_it_is_exact(keras3, method, size, dtype):
    import tensorflow as tf

    resizing = keras3.layers.Lambda(lambda x: tf.image.resize(x, size, method))
    assert_converts(row(keras3, (16, 16, 3), resizing, dtype=dtype), pixels(16, 16, dtype))


def test_a_resizing_layer_takes_bytes_as_predict_does(keras):
    original = row(keras, (16, 16, 3), keras.layers.Resizing(11, 9), dtype="uint8")
    x = pixels(16, 16, "uint8")
    [output] = run_cut(imported(original), cut_after(), {"x": x}).values()
    assert_equal(output, original.predict(x, verbose=0))


@pytest.mark.parametrize("method", ["area", "bicubic"])
def test_resizing_that_is_not_exact_is_refused_by_name(keras3, method):
    resizing = keras3.layers.Resizing(11, 9, interpolation=method, name="fit")
    with pytest.raises(ModelError, match=rf"{method} resizing \(in '.*fit.*Use bilinear"):
        imported(row(keras3, (16, 16, 3), resizing))


def test_a_centre_crop_needs_a_stated_size(keras3):
    with pytest.raises(ModelError, match=r"^the CenterCrop layer 'crop' takes pictures of any"):
        imported(row(keras3, (None, None, 3), keras3.layers.CenterCrop(8, 8, name="crop")))
    assert_converts(row(keras3, (6, 20, 3), keras3.layers.CenterCrop(8, 8)), pixels(6, 20))


def test_negative_integers_are_divided_and_encoded_as_in_tensorflow(keras3):
    import tensorflow as tf

    def mixed(x):
        return tf.cast(x // 3 * 10 + x % -4, tf.float32) + tf.one_hot(x, 3)[..., 2] * 100

    original = row(keras3, (12,), keras3.layers.Lambda(mixed, output_shape=(12,)), dtype="int32")
    assert_converts(original, np.arange(-6, 6, dtype=np.int32)[None])


def test_the_check_sees_past_a_rescaling(keras3, monkeypatch):
    layers = keras3.layers
    resizing = layers.Resizing(4, 4, interpolation="area")
    head = [layers.Rescaling(1 / 127.5, -1), layers.GlobalAveragePooling2D()]
    monkeypatch.setitem(operators._TRANSLATIONS, "ResizeArea", operators._resize_nearest)
    with pytest.raises(ModelError, match="differs from TensorFlow's"):
        imported(row(keras3, (16, 16, 3), resizing, *head, layers.Softmax()))


def test_the_check_tries_negative_integers(keras3, monkeypatch):
    monkeypatch.delitem(operators._TRANSLATIONS, "FloorDiv")
    with pytest.raises(ModelError, match="differs from TensorFlow's"):
        imported(row(keras3, (12,), keras3.layers.Lambda(lambda x: x // 3), dtype="int32"))


def test_the_check_tries_an_odd_size(keras3, monkeypatch):
    import tensorflow as tf

    monkeypatch.setitem(
        operators._TRANSLATIONS, "FloorMod", lambda op: op.end_with("Sub", *[op.inputs[0]] * 2)
    )
    parity = keras3.layers.Lambda(lambda x: x + tf.cast(tf.shape(x)[1] % 2, tf.float32))
    with pytest.raises(ModelError, match="differs from TensorFlow's"):
        imported(row(keras3, (None, 1), parity))


def test_rounding_that_a_model_magnifies_is_no_fault(keras3):
    import tensorflow as tf

    waves = keras3.layers.Lambda(lambda x: tf.sin(x * 200))
    assert imported(row(keras3, (300,), keras3.layers.Dense(50), waves))


def test_inputs_that_give_nan_are_left_out_of_the_check(keras3):
    import tensorflow as tf

    original = row(keras3, (8,), keras3.layers.Lambda(lambda x: tf.reduce_max(tf.sqrt(x), 1)))
    assert_converts(original, values(1, 8) ** 2)


def test_an_open_length_grows_until_the_kernels_fit(keras):
    layers = keras.layers
    audio = [layers.Conv1D(4, 80, strides=4), layers.MaxPooling1D(4), layers.GlobalMaxPooling1D()]
    assert_converts(row(keras, (None, 1), *audio), values(1, 1600, 1))
