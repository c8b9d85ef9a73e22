import pytest

from support.graphs import save
from support.lowering import residual_net, write_frames


@pytest.fixture(scope="session")
def net(tmp_path_factory):
    return save(residual_net(), tmp_path_factory.mktemp("net") / "net.onnx")


@pytest.fixture(scope="session")
def int8(tmp_path_factory):
    """The keys that ask for it."""
    frames = write_frames(tmp_path_factory.mktemp("calibration") / "frames", range(40))
    return {"precision": "int8", "calibration": str(frames)}
