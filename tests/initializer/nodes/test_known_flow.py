import logging
import os
import socket

import pytest

from layerline.cluster.load import load_config
from layerline.initializer.compile import compile_config
from layerline.initializer.nodes.known_flow import known_flow
from support.graphs import roles_ending_at


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(os, "environ", {**os.environ})
    os.environ.pop("HF_HUB_OFFLINE", None)


@pytest.mark.parametrize("model", ["resnet18", "vgg16", "keras:VGG16", "hf:some/repo/m.onnx"])
def test_nothing_is_fetched_or_announced_and_the_process_stays_as_it_was(
    model, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a host was called"))
    caplog.set_level(logging.INFO)
    logging.disable(logging.DEBUG)
    try:
        assert known_flow(load_config({"model": model, "roles": {"all": {"nodes": 1}}})) is None
        assert logging.root.manager.disable == logging.DEBUG
    finally:
        logging.disable(logging.NOTSET)
    assert "HF_HUB_OFFLINE" not in os.environ
    assert not caplog.records
    assert not list(tmp_path.iterdir())


def test_only_a_cut_that_is_whole_in_the_cache_is_known(small_model):
    config, other = (
        load_config({"model": str(small_model), "roles": roles_ending_at(end)})
        for end in ("conv", "fc1")
    )
    assert known_flow(config) is None
    compiled = compile_config(config)
    assert known_flow(config) == {tuple(role.name for role in config.roles)}
    assert known_flow(other) is None
    compiled.model.store.path(compiled.deployment.parts[0].slice.graph).unlink()
    assert known_flow(config) is None
