"""However a tensor is split and coded, its heat map is that of the uncut model's tensor."""

import numpy as np
import pytest
from PIL import Image

import layerline
from layerline.gateway.monitor.heat import Cut, _Piece, heat_map
from layerline.proto import wire_pb2 as wire
from layerline.proto.sketches import sketches
from support.graphs import Sketch, save
from support.monitored import monitoring, png

PICTURE = Image.fromarray(np.random.default_rng(1).integers(0, 256, (24, 20, 3), np.uint8))


def two_convs(channels_last):
    sketch = Sketch()
    x = sketch.input("input", [1, 3, 24, 20])
    x = sketch.add("Conv", x, sketch.normal(7, 3, 3, 3, fan_in=9), name="one", pads=[1] * 4)
    x = sketch.add("Conv", x, sketch.normal(4, 7, 3, 3, fan_in=9), name="two", pads=[1] * 4)
    if channels_last:
        x = sketch.add("Transpose", x, perm=[0, 2, 3, 1], name="turned")
    x = sketch.dense(sketch.add("Flatten", x, name="flatten"), 4 * 24 * 20, 50, "fc1")
    return sketch.model(sketch.dense(x, 50, 10, "fc2"))


def values_of(heat):
    return heat["low"] + np.array(heat["levels"]) / 255 * (heat["high"] - heat["low"])


@pytest.mark.parametrize(
    ("layer", "channel_axis", "roles"),
    [
        ("one", 1, [{"until": "one", "nodes": 1, "compress": "q2"}]),
        ("one", 1, [{"until": "one", "shards": 3}]),
        ("one", 1, [{"until": "one", "tiles": 3, "compress": "fp16"}]),
        ("one", 1, [{"until": "one", "nodes": 1}, {"until": "two", "tiles": 2}]),
        ("one", 1, [{"until": "one", "tiles": 2}, {"until": "two", "tiles": 3}]),
        ("one", 1, [{"until": "one", "shards": 2}, {"until": "two", "tiles": 2}]),
        ("turned", 3, [{"until": "turned", "nodes": 1}]),
        ("fc1", None, [{"until": "flatten", "nodes": 1}, {"until": "fc1", "shards": 3}]),
    ],
)
def test_the_map_is_of_the_whole_tensor(nodes, tmp_path, layer, channel_axis, roles):
    model = save(two_convs(channels_last=layer == "turned"), tmp_path / "net.onnx")
    config = {"model": str(model), "input": {"scale": "1/255"}}
    whole = {**config, "outputs": [layer], "roles": {"whole": {"nodes": nodes[:1]}}}
    with layerline.connect(whole) as cluster:
        tensor = cluster.infer(PICTURE).outputs[layer]
    placed = {
        f"role{number}": {
            key: nodes[:value] if isinstance(value, int) else value for key, value in role.items()
        }
        for number, role in enumerate([*roles, {"nodes": 1}])
    }
    with layerline.connect({**config, "roles": placed}) as cluster, monitoring(cluster) as monitor:
        cuts = monitor.state_when(bool)["cuts"]
        assert [cut["role"] for cut in cuts] == list(placed)
        [name] = [cut["tensor"] for cut in cuts if cut["layer"] == layer]
        heat = monitor.drop(png(PICTURE), cut=name)["heat"]
    expected = np.abs(tensor).mean(channel_axis) if channel_axis else np.abs(tensor)
    assert (heat["shape"], heat["columns"]) == (list(tensor.shape), 20 if channel_axis else 8)
    step = (heat["high"] - heat["low"]) / 255
    assert heat["high"] > np.percentile(expected, 99)
    np.testing.assert_allclose(values_of(heat), expected.ravel().clip(max=heat["high"]), atol=step)


def map_of(array):
    cut = Cut("x", "role", "layer", False, {"x": _Piece("x")})
    return heat_map(cut, sketches({"x": array}, cut.taps))


@pytest.mark.parametrize(
    ("shape", "layout", "columns", "cells"),
    [
        ((), "flat", 1, 1),
        ((5,), "flat", 3, 5),
        ((3, 25088), "flat", 32, 1024),
        ((1, 197, 768), "rows", 64, 64 * 64),
        ((1, 512, 1, 1), "flat", 23, 512),
        ((2, 8, 300, 10), "channels", 10, 640),
        ((1, 2, 3, 4, 5), "channels", 5, 20),
    ],
)
def test_a_tensor_of_any_shape_gives_a_small_map(shape, layout, columns, cells):
    heat = map_of(np.full(shape, -3, np.int8))
    assert (heat["layout"], heat["columns"], len(heat["levels"])) == (layout, columns, cells)
    assert (heat["shape"], heat["low"], heat["high"]) == (list(shape), 3, 3)


def test_what_is_not_a_number_is_marked_and_leaves_the_scale_alone():
    heat = map_of(np.float32([[0, np.nan, 2, np.inf, 2]]))
    assert (heat["levels"], heat["high"]) == ([0, -1, 255, -1, 255], 2)
    assert map_of(np.float32([np.nan]))["levels"] == [-1]


@pytest.mark.parametrize("array", [np.array(["text"], object), np.zeros((1, 0, 4), np.float32)])
def test_text_and_empty_tensors_have_no_sketch(array):
    assert not list(sketches({"x": array}, [wire.Tap(tensor="x")]))
