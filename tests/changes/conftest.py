import pytest

from support.checked import heavy_classifier
from support.graphs import save


@pytest.fixture(scope="session")
def heavy_model(tmp_path_factory):
    return save(heavy_classifier(), tmp_path_factory.mktemp("heavy") / "heavy.onnx")
