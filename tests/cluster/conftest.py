from textwrap import dedent

import pytest

from layerline.cluster.load import load_config
from layerline.errors import ConfigError


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load text as the cluster.yaml of an empty working folder."""
    monkeypatch.chdir(tmp_path)

    def load(text, **overrides):
        data = text if isinstance(text, bytes) else dedent(text).encode()
        (tmp_path / "cluster.yaml").write_bytes(data)
        return load_config("cluster.yaml", **overrides)

    return load


@pytest.fixture
def refusal(load):
    """The message with which text is refused."""

    def refusal(text, **overrides):
        with pytest.raises(ConfigError) as caught:
            load(text, **overrides)
        return str(caught.value)

    return refusal
