import inspect
import random

import numpy as np
import pytest

from layerline.errors import DownloadError, ModelError
from layerline.models.load.keras.names import Call, name_calls
from support import needs_outside_data

from .helpers import (
    assert_equal,
    assert_frames_differ,
    cut_after,
    imported,
    layer_names,
    photos,
    run_on_nodes,
)


@pytest.fixture
def applications():
    from layerline.models.load.keras import applications

    return applications


def test_every_application_gets_what_its_own_preprocess_input_computes(keras3, applications):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 5, 5, 3)).astype(np.float32)
    known = inspect.getmembers(keras3.applications, inspect.isfunction)
    assert len(known) > 30
    for name, constructor in known:
        settings = applications.preprocessing(name)
        ordered = pixels[..., ::-1] if settings.order == "bgr" else pixels
        expected = inspect.getmodule(constructor).preprocess_input(pixels.copy())
        assert_equal((ordered * settings.scale - settings.mean) / settings.std, expected, atol=1e-4)


def test_a_misspelt_application_gets_the_nearest_name(applications):
    with pytest.raises(ModelError, match="Did you mean 'MobileNetV2'"):
        applications.build("mobilenet_v2", "random")


def test_imagenet_weights_are_fetched_by_keras_and_never_replaced_by_random_ones(
    keras3, applications, tmp_path, monkeypatch
):
    trained = keras3.applications.MobileNet(weights=None)
    trained.save_weights(tmp_path / "trained.weights.h5")
    files = inspect.getmodule(keras3.applications.MobileNet).file_utils
    monkeypatch.setattr(files, "get_file", lambda *_, **__: str(tmp_path / "trained.weights.h5"))
    fetched = applications.build("MobileNet", "imagenet")
    assert np.array_equal(fetched.get_weights()[0], trained.get_weights()[0])

    def offline(*_, **__):
        raise Exception("URL fetch failure")

    monkeypatch.setattr(files, "get_file", offline)
    with pytest.raises(DownloadError, match=r"(?s)URL fetch failure.*--weights random"):
        applications.build("MobileNet", "imagenet")


@pytest.mark.filterwarnings("ignore:Skipping nested container")
def test_weights_of_another_model_are_refused(keras3, applications, tmp_path):
    other = keras3.Sequential([keras3.Input((2,)), keras3.layers.Dense(2)])
    other.save_weights(tmp_path / "other.weights.h5")
    with pytest.raises(ModelError, match=r"keras:MobileNet cannot load .*other.weights.h5"):
        applications.build("MobileNet", str(tmp_path / "other.weights.h5"))


def test_a_block_ends_at_its_last_layer():
    names = ["block1_conv1", "block1_pool", "block2_conv1", "block10_conv1", "fc1"]
    _, others = name_calls([Call(name, (f"{name}:0",)) for name in names])
    assert others == {
        "block1": ("block1_pool:0",),
        "block2": ("block2_conv1:0",),
        "block10": ("block10_conv1:0",),
    }


@pytest.mark.slow
@pytest.mark.timeout(600)
@needs_outside_data
@pytest.mark.parametrize(
    "name", ["MobileNetV2", "EfficientNetB0", "DenseNet121", "InceptionV3", "ConvNeXtTiny"]
)
def test_an_application_cut_at_ten_places_equals_keras(name, keras3, applications, caplog):
    reference = applications.build(name, "random")
    pictures = photos(8, reference.input_shape[1:3])
    preprocess = inspect.getmodule(getattr(keras3.applications, name)).preprocess_input
    expected = reference.predict(preprocess(pictures.astype(np.float32)), verbose=0)
    assert_frames_differ(expected)

    model = imported(f"keras:{name}", weights="random")
    assert all(model.layers.find(layer.name) for layer in reference.layers[1:])
    names = layer_names(model)
    roles = cut_after(*random.Random(name).sample(names[:-1], 10))
    config = {"model": f"keras:{name}", "weights": "random", "roles": roles}
    assert_equal(run_on_nodes(config, list(pictures)), expected, atol=0)
    assert caplog.text.count("RANDOM weights") == 2
