from dataclasses import replace
from pathlib import Path

import pytest

from layerline.cluster.config import Config
from layerline.core.store import cache_folder
from layerline.gateway.errors import without_folders

CONFIG = Config("/home/a user/net.onnx", roles=(), key=Path("/srv/cluster.key"))


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("/home/a user/net.onnx has no '/conv1/Conv'", "net.onnx has no '/conv1/Conv'"),
        ("'w.data' is not in /srv/models. Copy it.", "'w.data' is not in models. Copy it."),
        ("/srv/models/a.onnx and /srv/cluster.key", "a.onnx and cluster.key"),
        ("PUT /v2/srv/models/a, 1/255, /srv2/a", "PUT /v2/srv/models/a, 1/255, /srv2/a"),
    ],
)
def test_only_the_gateways_own_folders_are_left_out(text, told):
    assert without_folders(text, CONFIG, Path("/srv/models")) == told


def test_the_cache_is_left_out_and_the_root_folder_is_not():
    text = f"the cache {cache_folder('models')} is at /metrics"
    assert (
        without_folders(text, replace(CONFIG, model="/a.onnx")) == "the cache models is at /metrics"
    )
