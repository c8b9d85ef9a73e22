"""Exports as people make them take pictures, and DETR's kind gives boxes."""

import numpy as np
import pytest
from PIL import Image

import layerline
from layerline.errors import ConfigError, ModelError
from support.detectors import detector
from support.graphs import Sketch, compiled, save

WHOLE = {"all": {"nodes": 1}}
BLUE = Image.new("RGB", (200, 100), "blue")
BOXES = np.float32([[[0.25, 0.5, 0.1, 0.2], [0.75, 0.5, 0.2, 0.4]]])
IN_PIXELS = [(40, 40, 60, 60), (130, 30, 170, 70)]


def sketched(shape, dtype=np.float32):
    """With each channel's mean, as the layer `means`."""
    sketch = Sketch()
    x = sketch.add("Cast", sketch.input("images", shape, dtype), to=1, name="floats")
    return sketch, sketch.add("Flatten", sketch.add("GlobalAveragePool", x), name="means")


def giving(sketch, means, path, **outputs):
    zero = sketch.add("Mul", sketch.add("ReduceMax", means, keepdims=0), np.float32(0))
    for name, value in outputs.items():
        made = sketch.add("Add", value, zero)
        sketch.add("Cast", made, to=7 if name == "labels" else 1)
        sketch.nodes[-1].output[0] = name
    return save(sketch.model(*outputs), path)


def in_two(path, nodes, **settings):
    roles = {"a": {"until": "means", "nodes": nodes[0]}, "b": {"nodes": nodes[1]}}
    return {"model": str(path), "roles": roles, **settings}


def test_a_fixed_batch_takes_a_picture_and_still_takes_tensors(tmp_path, nodes, caplog, processes):
    sketch, means = sketched([4, 3, 8, 8])
    path = save(sketch.model(sketch.add("Reshape", means, [4, 3], name="y")), tmp_path / "m.onnx")
    config = in_two(path, nodes, input={"scale": "1/255"})
    with layerline.connect(config) as cluster:
        assert cluster.infer(BLUE).top(1) == [(2, "2", 1)]
        assert cluster.infer({"images": np.ones((4, 3, 8, 8), "f4")}).outputs["y_out"].shape == (
            4,
            3,
        )
    assert "computed 4 times" in caplog.text
    processes.config(config)
    assert "Same top class: 2 of 2" in processes.run("verify", "--frames=2").stdout


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("orig_target_sizes", {}, [200, 100]),
        ("image_shape", {}, [100, 200]),
        ("image_shape", {"fit": "letterbox"}, [10, 40]),
        ("im_shape", {}, [10, 40]),
        ("scale_factor", {}, [0.1, 0.2]),
    ],
)
def test_a_second_input_gets_the_pictures_size(tmp_path, nodes, name, settings, expected):
    sketch, means = sketched(["n", 3, 10, 40])
    path = giving(sketch, means, tmp_path / "m.onnx", told=sketch.input(name, ["n", 2]))
    with layerline.connect(in_two(path, nodes, input={"scale": 1, **settings})) as cluster:
        np.testing.assert_allclose(cluster.infer(BLUE).outputs["told"], [expected])


def test_rt_detrs_export_gives_boxes_in_the_sources_pixels(tmp_path, nodes):
    sketch, means = sketched(["n", 3, 32, 64])
    size = sketch.add("Cast", sketch.input("orig_target_sizes", ["n", 2], np.int64), to=1)
    corners = np.float32([IN_PIXELS]) / np.float32([200, 100, 200, 100])
    boxes = sketch.add("Mul", corners, sketch.add("Concat", size, size, axis=1))
    outputs = {"labels": np.float32([[3, 1]]), "boxes": boxes, "scores": np.float32([[0.9, 0.8]])}
    path = giving(sketch, means, tmp_path / "m.onnx", **outputs)
    for settings in ({}, {"input": {"resize": "nearest"}}):
        with layerline.connect(in_two(path, nodes, decode="detr", **settings)) as cluster:
            found = cluster.infer(BLUE).detections
        assert [each.class_id for each in found] == [3, 1]
        np.testing.assert_allclose([each.box for each in found], IN_PIXELS, atol=1e-3)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (None, [(0, 0.8, 1)]),  # The first query is no object.
        ("sigmoid", [(2, 0.9, 0), (0, 8 / 9, 1)]),
    ],
)
def test_logits_and_relative_boxes_at_any_size(tmp_path, nodes, caplog, scores, expected):
    sketch, means = sketched([1, 3, "height", "width"])
    sketch.input("pixel_mask", [1, 64, 64], np.int64)
    logits = np.log(np.float32([[[0.5, 0.5, 9], [8, 1, 1]]]))
    path = giving(sketch, means, tmp_path / "m.onnx", logits=logits, pred_boxes=BOXES)
    settings = {
        "input": {"fit": "aspect", "size": [30, 50]},
        "outputs": ["floats"],
        "scores": scores,
    }
    with layerline.connect(in_two(path, nodes, decode="detr", **settings)) as cluster:
        wide, tall = cluster.map([BLUE, BLUE.resize((90, 120))])
    assert [each.outputs["floats"].shape[2:] for each in (wide, tall)] == [(25, 50), (40, 30)]
    found = [(each.class_id, each.score, *each.box) for each in wide.detections]
    np.testing.assert_allclose(found, [(*pair, *IN_PIXELS[n]) for *pair, n in expected], atol=1e-3)
    assert ("Write `scores: softmax`" in caplog.text) == (scores is None)


def test_outputs_of_another_kind_are_not_read_as_detrs(small_model):
    with pytest.raises(ConfigError, match=r"reads `logits`.*gives 'softmax_out' \[1, 10\]"):
        layerline.launch({"model": str(small_model), "decode": "detr", "roles": WHOLE})


@pytest.mark.parametrize(
    ("dtype", "settings", "said"),
    [
        ("u1", {"scale": "1/255"}, "from 0 to 1, but .* takes uint8, so levels"),
        ("u1", {"scale": 0.5}, "takes uint8"),
        ("i1", {"scale": "1/127.5", "mean": 1}, "takes int8.*mean: 128"),
        ("f4", {"scale": "1/255", "mean": [123.7, 116.3, 103.5]}, "`mean` of 123.7 cannot be"),
        ("f4", {"scale": 1, "fit": "aspect"}, "takes only"),
    ],
)
def test_preprocessing_that_cannot_be_right_is_an_error(tmp_path, dtype, settings, said):
    sketch, means = sketched([1, 3, 8, 8], dtype)
    with pytest.raises(ModelError, match=said):
        compiled(save(sketch.model(means), tmp_path / "m.onnx"), WHOLE, input=settings)


@pytest.mark.parametrize(
    ("settings", "is_doubted"),
    [
        ({"scale": 1}, True),
        ({"order": "bgr"}, True),
        ({"mean": 0.5, "std": 0.5}, True),
        ({"scale": 1, "std": 255}, False),
        ({"scale": 0.0039, "fit": "stretch"}, False),
    ],
)
def test_preprocessing_against_the_models_own_gets_a_warning(
    tmp_path, caplog, settings, is_doubted
):
    compiled(save(detector(), tmp_path / "m.onnx"), WHOLE, input=settings)
    assert ("is known to take {order: rgb, scale: 1/255" in caplog.text) == is_doubted
