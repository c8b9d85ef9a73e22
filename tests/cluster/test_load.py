import os
import subprocess
import sys
from pathlib import Path

import pytest

from layerline.cluster.config import Config, HostSettings, InputSettings, Replicas, Role
from layerline.cluster.load import load_config
from layerline.cluster.roles import find_role
from layerline.core.values import Address
from layerline.errors import ConfigError
from support import CHECKOUT

ROLES = "roles: {all: {nodes: 1}}\n"
SMALLEST = "model: resnet18\n" + ROLES
EXAMPLE = (CHECKOUT / "cluster.yaml").read_text()


def on(*ports, share=1.0):
    return Replicas(tuple(Address.of("127.0.0.1", port) for port in ports), share=share)


def test_the_example_has_replicas_shards_and_a_last_role(load):
    assert load(EXAMPLE) == Config(
        "resnet18",
        (
            Role("conv", (on(7101, 7102),), ("flatten",)),
            Role("fc1", (on(7103), on(7104)), ("fc1",)),
            Role("fc2", (on(7105),)),
        ),
    )


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        f"# café\n{EXAMPLE}".encode("cp1252"),
        EXAMPLE.replace(" ", "\xa0").encode(),
        EXAMPLE.replace("\n", " \t\n\t\n").encode(),
        EXAMPLE.replace(": ", " :\t").encode(),
        EXAMPLE.replace("roles", "\u200broles").encode(),
        f"---\n{EXAMPLE}---\n".encode(),
    ],
    ids=["notepad", "utf-16", "1252", "nbsp", "trailing", "colons", "zero-width", "markers"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved) == load(EXAMPLE)


@pytest.mark.parametrize(
    ("placement", "parts"),
    [
        ("nodes: 3", (Replicas(count=3),)),
        ("nodes: 127.0.0.1:1", (on(1),)),
        ("nodes: [127.0.0.1]", (on(12345),)),
        ("shards: 2", (Replicas(count=1), Replicas(count=1))),
        ("shards: [[127.0.0.1:1, 127.0.0.1:2], 127.0.0.1:3]", (on(1, 2), on(3))),
        (
            "shards: [{nodes: 127.0.0.1:1, share: 1/4}, {nodes: 2}]",
            (on(1, share=0.25), Replicas(count=2)),
        ),
    ],
)
def test_each_way_to_place_a_role(load, placement, parts):
    assert load(f"model: m\nroles:\n  all:\n    {placement}").roles == (Role("all", parts),)


def test_names_that_yaml_would_convert_stay_as_written(load):
    config = load("model: m\nroles:\n  no: {until: [471, 010, 1.10, on], nodes: 1}")
    assert (config.roles[0].name, config.roles[0].until) == ("no", ("471", "010", "1.10", "on"))


def test_one_address_may_serve_two_roles(load):
    config = load("model: m\nroles: {a: {until: x, nodes: localhost}, b: {nodes: LOCALHOST}}")
    assert config.addresses == ("localhost:12345",)


def test_input_takes_fractions_exponents_and_single_numbers(load):
    config = load(
        SMALLEST + "scores: softmax\ninput: {size: 96, fit: crop, crop: 0.875, resize: nearest, "
        "order: BGR, layout: nhwc, scale: 1/255, mean: [1, 2, 3], std: 1e-3}"
    )
    assert config.scores == "softmax"
    assert config.input == InputSettings(
        (96, 96), "crop", 0.875, "nearest", "bgr", "nhwc", 1 / 255, (1, 2, 3), (0.001,)
    )
    assert load(SMALLEST + "input: {size: [240, 320]}").input.size == (240, 320)


def test_a_forecast_and_keys_without_a_value_change_nothing(load):
    assert load(SMALLEST + "forecast: {fps: 3}\ninput:\nkey:\nhosts:") == load(SMALLEST)


def test_the_most_specific_host_entry_wins(load):
    config = load("""
        model: m
        insecure: yes
        roles: {all: {nodes: [pi1, pi1:2, pi2, "[::1]:3", "[::1]:4"]}}
        hosts:
          default: {threads: 1}
          PI1: {threads: 2}
          pi1:12345: {threads: 3}
          "[0::1]": {threads: 4}
          "[::1]:4": {threads: 5}
    """)
    assert [config.settings_for(node).threads for node in config.addresses] == [3, 2, 1, 4, 5]


def test_each_setting_comes_from_the_most_specific_entry_that_gives_it(load):
    config = load("""
        model: m
        roles: {all: {nodes: [localhost:1, localhost:2]}}
        hosts:
          default: {memory: 1GB, threads: 2}
          localhost:2: {memory: 512MiB}
    """)
    assert [config.settings_for(node) for node in config.addresses] == [
        HostSettings(threads=2, memory=10**9),
        HostSettings(threads=2, memory=2**29),
    ]


def test_outputs_are_one_layer_or_a_list(load):
    assert load(SMALLEST + "outputs: fc1").outputs == ("fc1",)
    assert load(SMALLEST + "outputs: [pool, 010]").outputs == ("pool", "010")


def test_listed_nodes_that_no_role_names_are_spares_once_each(load):
    config = load("""
        model: m
        nodes: [localhost:3, localhost:1, localhost:2, LOCALHOST:3]
        roles: {all: {nodes: localhost:1}}
    """)
    assert config.spares == ("localhost:3", "localhost:2")
    assert config.addresses == ("localhost:1", *config.spares)


def test_a_spare_may_have_settings(load):
    config = load(SMALLEST + "insecure: yes\nnodes: pi1\nhosts: {pi1: {memory: 350MB}}")
    assert config.settings_for(config.spares[0]).memory == 350_000_000


def test_counted_nodes_take_the_settings_of_loopback(load):
    config = load(SMALLEST + "hosts: {127.0.0.1: {threads: 2}}")
    assert config.settings_for(Address.of("127.0.0.1", 40000)).threads == 2


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later(load):
    config = load("""
        model: m
        roles:
          a: &a {until: x, nodes: 1}
          b: &b {<<: *a, until: y, nodes: 2}
          c: {<<: [*b, *a], until: z}
    """)
    assert config.roles[2] == Role("c", (Replicas(count=2),), ("z",))


def test_paths_start_at_the_file_and_overrides_at_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/pi")
    site = Path("site")
    site.mkdir()
    file = site / "c.yaml"
    file.write_text("model: a.onnx\nweights: w.h5\nlabels: l.txt\nkey: ~/c.key\n" + ROLES)

    config = load_config(file)
    assert (config.model, config.weights) == (str(site / "a.onnx"), str(site / "w.h5"))
    assert (config.labels, config.key) == (site / "l.txt", Path("/home/pi/c.key"))

    config = load_config(file, model="b.onnx", weights="random", key="k")
    assert (config.model, config.weights, config.key) == ("b.onnx", "random", Path("k"))


@pytest.mark.parametrize("name", ["resnet18", "keras:MobileNetV2", "hf:org/repo/model.onnx"])
def test_a_model_name_is_not_a_path(tmp_path, name):
    (tmp_path / "c.yaml").write_text(f"model: {name}\nweights: imagenet\n{ROLES}")
    config = load_config(tmp_path / "c.yaml")
    assert (config.model, config.weights) == (name, "imagenet")


def test_a_folder_beside_the_file_wins_over_a_built_in_name(load, tmp_path):
    (tmp_path / "resnet18").mkdir()
    assert load(SMALLEST).model == f".{os.sep}resnet18"


@pytest.mark.parametrize("override", [{"key": "c.key"}, {"insecure": True}])
def test_an_override_can_supply_the_model_and_stand_for_the_key(load, override):
    assert load("roles: {all: {nodes: pi1}}", model="vgg16", **override).model == "vgg16"


def test_origin_gives_the_line_of_each_key(load):
    text = "model: m\ninput:\n  size: 8\nroles:\n  fc1:\n    nodes: 1\n    until:\n      - x"
    origin = load(text).origin
    assert origin.at("model") == "cluster.yaml:1: "
    assert origin.at("input", "size") == "cluster.yaml:3: "
    assert origin.at("roles", "fc1", "until") == "cluster.yaml:7: "
    assert load(text, model="other").origin.at("model") == ""


def test_a_dict_reads_like_the_file(load):
    config = load_config(
        {
            "model": Path("a.onnx"),
            "insecure": False,
            "weights": None,
            "input": {"size": (4, 6), "scale": 1 / 255},
            "roles": {"a": {"until": 471, "shards": 2}},
        }
    )
    assert config == load(
        "model: a.onnx\ninput: {size: [4, 6], scale: 1/255}\nroles: {a: {until: 471, shards: 2}}"
    )


def test_find_role_offers_the_nearest_name(load):
    config = load(EXAMPLE)
    assert find_role(config, "fc2") is config.roles[2]
    with pytest.raises(ConfigError, match=r"no role 'cnov'\. Did you mean 'conv'\?"):
        find_role(config, "cnov")


def test_loading_imports_nothing_heavy(tmp_path):
    code = "import sys, layerline.cluster.load; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert {"yaml", "numpy", "pydantic", "rich"} & set(modules) == {"yaml"}
