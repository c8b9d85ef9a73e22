"""Every key of cluster.yaml, each with every kind of value that release 1 took."""

import numpy as np
import pytest

import layerline
from support.graphs import Sketch, assert_equal_outputs, save

from .comparison import assert_kept
from .reference import PICTURES, TINY, outputs_of

INPUTS = [
    "{size: 2}",
    "{size: [2, 4], fit: crop}",
    "{size: [2, 4], fit: stretch}",
    "{size: [2, 4], fit: letterbox}",
    "{size: 2, crop: 0.5}",
    "{size: 2, resize: antialias, order: rgb, layout: nchw}",
    "{size: 2, resize: bilinear, order: bgr}",
    "{size: 2, resize: nearest, layout: nhwc}",
    "{size: 2, order: gray, mean: 0.5, std: 2}",
    "{size: 2, mean: [0.1, 2e-1, 3/10], std: [1, 2, 4]}",
]
ROLES = [
    "front: {until: flatten, nodes: [A, B]}",
    "front: {until: [block4], nodes: A, batch: 4}",
    "front: {until: flatten_out, nodes: [A], batch: {size: 4, wait_ms: 1}}",
    "front: {until: flatten, nodes: A}, fc1: {until: fc1, shards: [A, B]}",
    "front: {until: flatten, nodes: A}, fc1: {until: fc1, shards: [[A], {nodes: B, share: 3}]}",
    "front: {until: block1, tiles: [A, B]}",
]


@pytest.fixture
def connect(stored, pair):
    """Connects with the text of a config, in which A and B stand for the nodes."""

    def connected(text, model="tiny.onnx"):
        text = text.replace("A", pair[0]).replace("B", pair[1])
        (stored / "cluster.yaml").write_text(f"model: {model}\n{text}")
        return layerline.connect()

    return connected


def test_input_prepares_the_same_pixels(connect):
    found = {}
    for settings in INPUTS:
        channels = 1 if "gray" in settings else 3
        shape = [1, "h", "w", channels] if "nhwc" in settings else [1, channels, "h", "w"]
        sketch = Sketch()
        save(sketch.model(sketch.add("Abs", sketch.input("x", shape), name="y")), "abs.onnx")
        text = f"input: {{scale: 1/255, {settings[1:]}\nroles: {{whole: {{nodes: A}}}}"
        with connect(text, "abs.onnx") as cluster:
            pixels = cluster.infer(PICTURES[0]).outputs["y_out"]
        found[settings] = {
            "shape": pixels.shape,
            "pixels": np.float64(pixels).round(3).ravel().tolist(),
        }
    assert_kept("input", found, tolerance=1.5 / 255)


def test_roles_place_the_same_parts(connect):
    found = {}
    for roles in ROLES:
        with connect(f"input: {{scale: 1/255}}\nroles: {{{roles}, rest: {{nodes: B}}}}") as cluster:
            result = cluster.infer(PICTURES[0])
            nodes = cluster.stats()["nodes"]
        assert_equal_outputs(result.outputs, outputs_of(PICTURES[0]))
        found[roles] = {"hops": [hop.role for hop in result.hops], "holdings": len(nodes)}
    assert_kept("roles", found)


def test_each_codec_is_known_and_sends_less_than_the_one_before(connect):
    sent = {}
    errors = {"none": 1e-5, "lossless": 1e-5, "fp16": 1e-3, "q8": 0.01, "q4": 0.1, "q2": 0.3}
    for codec, error in errors.items():
        roles = f"front: {{until: flatten, nodes: A, compress: {codec}}}, rest: {{nodes: B}}"
        with connect(f"input: {{scale: 1/255}}\nroles: {{{roles}}}") as cluster:
            result = cluster.infer(PICTURES[0])
        assert_equal_outputs(result.outputs, outputs_of(PICTURES[0]), atol=error)
        sent[codec] = result.hops[0].bytes_out
    assert sent["none"] > sent["fp16"] > sent["q8"] > sent["q4"] > sent["q2"]


def test_scores_labels_and_outputs_shape_the_same_results(connect):
    found = {}
    for scores in ("raw", "softmax", "sigmoid"):
        sketch = Sketch()
        x = sketch.add("Neg", sketch.input("x", [1, 4]), name="inner")
        save(sketch.model(sketch.add("Neg", x, name="y")), "logits.onnx")
        text = (
            f"scores: {scores}\nlabels: labels.txt\noutputs: [inner]\nroles: {{all: {{nodes: A}}}}"
        )
        with connect(text, "logits.onnx") as cluster:
            result = cluster.infer({"x": np.float32([[1, 3, -2, 0]])})
        found[scores] = [result.top(), {name: a.tolist() for name, a in result.outputs.items()}]
    assert_kept("scores", found)


def test_the_narrowest_entry_of_hosts_wins(stored, pair):
    hosts = {
        "default": {"threads": 5, "memory": "1.5GB", "device": "cpu"},
        "127.0.0.1": {"threads": 2, "memory": "512MiB"},
        pair[0]: {"threads": 1},
    }
    unused = {"insecure": True, "forecast": {"fps": 10, "latency_ms": 5}}
    config = TINY | unused | {"roles": {"whole": {"nodes": pair}}, "hosts": hosts}
    with layerline.connect(config) as cluster:
        threads = {node["address"]: node["threads"] for node in cluster.stats()["nodes"]}
    assert threads == {pair[0]: 1, pair[1]: 2}
    with pytest.raises(layerline.LayerlineError, match="memory"):
        layerline.connect(config | {"hosts": {"default": {"memory": "20MB"}}}, wait=0)


def test_nodes_beside_roles_are_spares(stored, processes, pair):
    node = processes.node()
    config = TINY | {"roles": {"whole": {"nodes": [node.address]}}, "nodes": pair[:1]}
    with layerline.connect(config) as cluster:
        assert cluster.infer(PICTURES[0]).hops[0].address == node.address
        node.process.kill()
        node.process.wait()
        assert cluster.infer(PICTURES[0]).hops[0].address == pair[0]


def test_weights_names_a_file_beside_the_config(stored, connect):
    with pytest.raises(layerline.ConfigError, match=r"absent\.safetensors"):
        connect("weights: absent.safetensors\nroles: {whole: {nodes: A}}", "resnet18")
