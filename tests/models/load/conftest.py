import importlib

import pytest

from layerline.models.load import builtin


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    """Keras 3, then Keras 2."""
    package = importlib.import_module(request.param)
    package.utils.set_random_seed(0)
    return package


@pytest.fixture
def keras3():
    package = importlib.import_module("keras")
    package.utils.set_random_seed(0)
    return package


@pytest.fixture
def no_class_names(monkeypatch):
    """They would be downloaded."""
    monkeypatch.setattr(builtin, "imagenet_labels", lambda _: ())
