from pathlib import Path

import pytest

from layerline.cluster.config import Replicas, Role
from layerline.cluster.load import load_config
from layerline.cluster.write import starter_config
from layerline.core.values import Address
from support import CHECKOUT


def test_a_built_in_model_gets_the_example(load):
    example = load_config(CHECKOUT / "cluster.yaml", model="vgg16")
    assert load(starter_config("vgg16", [], None)) == example


def test_another_model_gets_two_whole_replicas(load):
    config = load(starter_config("net.onnx", [], None))
    assert (config.roles, config.key) == ((Role("whole", (Replicas(count=2),)),), None)


def test_each_address_holds_the_whole_model_once(load):
    addresses = [Address.parse(text) for text in ("pi1.local", "[::1]:7101", "10.0.0.2:1")]
    config = load(starter_config("resnet18", addresses * 2, "my.key"))
    assert config.roles == (Role("whole", (Replicas(tuple(addresses)),)),)
    assert config.key == Path("my.key")


def test_remote_addresses_get_a_key_even_if_none_is_given(load):
    assert load(starter_config("m", [Address.parse("pi1")], None)).key == Path("cluster.key")


@pytest.mark.parametrize(
    "name",
    [
        "null",
        "a: b #c",
        "*{x}",
        'it\'s "x"',
        "C:\\new\\t.onnx",
        "\u201cé\u201d",
        "a\xa0b",
        "a " * 99 + "b",
    ],
)
def test_awkward_names_come_back_unchanged(load, name):
    config = load(starter_config(name, [], name))
    assert (config.model, config.key) == (name, Path(name))
