import logging
import shutil
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from layerline.errors import ConfigError
from layerline.initializer import precision
from layerline.models.precision import calibrate, lower
from layerline.models.weights import tensor_value
from support.graphs import Sketch, Whole, assert_equal_outputs, compiled, run_slices, save
from support.lowering import (
    SIDE,
    convolution,
    encoder,
    in_float16,
    relative_error,
    residual_net,
    scene,
    tokens,
    write_frames,
)

WHOLE = {"whole": {"nodes": 1}}
UNSEEN = range(100, 120)


def errors(cut, path, make=scene):
    whole = Whole(path)
    return [relative_error(run_slices(cut, make(n)), whole(make(n))) for n in UNSEEN]


def operators_run(cut, folder):
    """What the runtime makes of the graph, which tells whether it computes in 8 bits."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    onnxruntime.InferenceSession(cut.model.store.path(cut.model.whole.graph), options)
    fused = onnx.load(folder / "fused.onnx", load_external_data=False)
    return Counter(node.op_type for node in fused.graph.node)


@pytest.mark.parametrize("opset", [11, 13, 17, 21])
def test_a_convolutional_net_runs_in_8_bits_and_stays_close(tmp_path, int8, opset):
    path = save(residual_net(opset), tmp_path / "net.onnx")
    cut = compiled(path, WHOLE, **int8)
    assert 1e-3 < np.median(errors(cut, path)) < 0.05
    run = operators_run(cut, tmp_path)
    assert (run["QLinearConv"], run["QLinearAdd"], run["MatMulIntegerToFloat"]) == (5, 1, 1)
    assert not run.keys() & {"Conv", "FusedConv", "BatchNormalization"}
    assert cut.model.lowering.int8_share > 0.99


@pytest.mark.parametrize("opset", [17, 18])
def test_a_transformer_needs_no_calibration(tmp_path, opset):
    path = save(encoder(opset), tmp_path / "encoder.onnx")
    cut = compiled(path, WHOLE, precision="int8")
    assert operators_run(cut, tmp_path)["MatMulIntegerToFloat"] == 5
    assert 1e-3 < max(errors(cut, path, tokens)) < 0.04


def test_a_quiet_token_is_as_exact_as_a_loud_one(tmp_path):
    sketch = Sketch()
    x = sketch.input("x", [1, 2, 128])
    path = save(sketch.model(sketch.add("MatMul", x, sketch.normal(128, 128))), tmp_path / "m.onnx")
    frame = {"x": sketch.normal(1, 2, 128) * np.float32([[1e-3], [1e3]])}
    [[ours]] = run_slices(compiled(path, WHOLE, precision="int8"), frame).values()
    [[exact]] = Whole(path)(frame).values()
    assert (np.linalg.norm(ours - exact, axis=1) / np.linalg.norm(exact, axis=1)).max() < 0.03


def test_two_products_cannot_overflow_16_bits(net, int8):
    model = compiled(net, WHOLE, **int8).model
    weights = [w for w in model.graph.weights.values() if w.data_type == TensorProto.INT8]
    largest = {w.name: abs(tensor_value(w, model.store).astype(int)).max() for w in weights}
    assert [name for name, value in largest.items() if 2 * 255 * value >= 2**15] == [
        name for name in largest if name.startswith("depthwise") and name.endswith(":0")
    ]


def test_a_head_that_mixes_boxes_and_scores_stays_in_float(tmp_path, int8):
    sketch = Sketch()
    x = sketch.input("input", [1, 3, SIDE, SIDE])
    for number, inputs in enumerate((3, 32, 32)):
        x = sketch.add("Relu", convolution(sketch, x, inputs, 32, f"body{number}"))
    boxes = sketch.add("Mul", convolution(sketch, x, 32, 4, "boxes", size=1), np.float32(640))
    scores = sketch.add("Sigmoid", convolution(sketch, x, 32, 2, "scores", size=1))
    path = save(sketch.model(sketch.add("Concat", boxes, scores, axis=1)), tmp_path / "m.onnx")
    [ours] = run_slices(compiled(path, WHOLE, **int8), scene(100)).values()
    [exact] = Whole(path)(scene(100)).values()
    assert 0 < abs(ours[:, 4:] - exact[:, 4:]).mean() < 0.02


def test_a_layer_that_int8_would_ruin_stays_in_float(tmp_path, int8):
    sketch = Sketch()
    x = sketch.input("input", [1, 3, SIDE, SIDE])
    # One loud channel leaves no codes for the others, and the next layer reads only those.
    loud, deaf = sketch.normal(8, 3, 1, 1), sketch.normal(8, 8, 1, 1)
    loud[0] *= 1000
    deaf[:, 0] = 0
    x = sketch.add("Conv", sketch.add("Conv", x, loud, name="loud"), deaf, name="deaf")
    for number, inputs in enumerate((8, 32, 32)):
        x = sketch.add("Relu", convolution(sketch, x, inputs, 32, f"body{number}"))
    path = save(sketch.model(convolution(sketch, x, 32, 2, "head", size=1)), tmp_path / "m.onnx")
    cut = compiled(path, WHOLE, **int8)
    assert np.median(errors(cut, path)) < 0.1
    assert operators_run(cut, tmp_path)["QLinearConv"] == 3


def test_a_channel_with_tiny_weights_keeps_its_bias(tmp_path, int8):
    sketch = Sketch()
    kernel = sketch.normal(16, 3, 3, 3, fan_in=27)
    kernel[0] *= 1e-12
    x = sketch.add("Conv", sketch.input("input", [1, 3, SIDE, SIDE]), kernel, np.ones(16, "f"))
    path = save(sketch.model(x), tmp_path / "m.onnx")
    [ours] = run_slices(compiled(path, WHOLE, **int8), scene(100)).values()
    np.testing.assert_allclose(ours[0, 0], 1, atol=0.05)


def test_every_layer_name_still_cuts(net, int8):
    exact, whole = compiled(net, WHOLE), compiled(net, WHOLE, **int8)
    names = [layer.name for layer in exact.model.layers.all[:-1]]
    for name in [*names, "norm", "relu", "stem_out"]:
        cut = compiled(net, {"front": {"until": name, "nodes": 1}, "back": {"nodes": 1}}, **int8)
        assert_equal_outputs(run_slices(cut, scene(100)), run_slices(whole, scene(100)))


def test_an_inner_output_is_the_layers_own(net, int8):
    exact, cut = (compiled(net, WHOLE, outputs=["stem_out"], **keys) for keys in ({}, int8))
    ours, theirs = ({0: run_slices(each, scene(100))["stem_out"]} for each in (cut, exact))
    assert relative_error(ours, theirs) < 0.05


def test_a_quantised_model_is_left_as_it_is(net, int8, tmp_path, caplog):
    first = compiled(net, WHOLE, **int8).model
    shutil.copytree(first.store.folder, tmp_path / "saved")
    path = (tmp_path / "saved" / first.whole.graph).rename(tmp_path / "saved" / "int8.onnx")
    plain = compiled(path, WHOLE)
    for wanted in ("int8", "half", "float32"):
        caplog.clear()
        assert compiled(path, WHOLE, precision=wanted).deployment == plain.deployment
        assert "is quantised already" in caplog.text


def test_a_float16_model_is_widened_or_lowered(tmp_path, int8):
    path = save(in_float16(), tmp_path / "half.onnx")
    wide = compiled(path, WHOLE, precision="float32")
    assert {w.data_type for w in wide.model.graph.weights.values()} == {TensorProto.FLOAT}
    assert max(errors(wide, path)) < 0.005
    lowered = compiled(path, WHOLE, **int8)
    assert operators_run(lowered, tmp_path)["QLinearConv"] == 3
    assert np.median(errors(lowered, path)) < 0.05


def test_a_model_with_nothing_to_lower_says_so(tmp_path, caplog):
    sketch = Sketch()
    path = save(sketch.model(sketch.add("Sin", sketch.input("x", [1, 4]))), tmp_path / "m.onnx")
    assert compiled(path, WHOLE, precision="int8").deployment == compiled(path, WHOLE).deployment
    assert "no layer that int8 would speed up" in caplog.text


def test_the_result_is_cached_by_the_frames_content(net, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    frames = write_frames(tmp_path / "frames", range(200, 212))

    def graph(folder):
        return compiled(net, WHOLE, precision="int8", calibration=str(folder)).model.whole.graph

    first = graph(frames)
    assert graph(shutil.copytree(frames, tmp_path / "copy")) == first
    assert caplog.text.count("Calibrating") == 1
    np.savez(frames / "0200.npz", input=9 * scene(1)["input"])
    assert graph(frames) != first


def test_frames_are_taken_from_all_of_a_long_source():
    assert precision.spread(1000, 4) == [125, 375, 625, 875]
    assert precision.spread(3, 100) == [0, 1, 2]


def test_tensors_are_observed_a_few_at_a_time_with_the_same_result(
    net, int8, tmp_path, monkeypatch
):
    expected = compiled(net, WHOLE, **int8).model.whole
    asked, open_for = [], calibrate.open_for
    monkeypatch.setenv("LAYERLINE_CACHE", str(tmp_path))
    monkeypatch.setattr(calibrate, "_BYTES_AT_ONCE", 40_000)
    monkeypatch.setattr(calibrate, "open_for", lambda *a: asked.append(a[1]) or open_for(*a))
    lowered = compiled(net, WHOLE, **int8)
    assert len(asked) > 3
    monkeypatch.undo()
    reference = compiled(net, WHOLE, **int8)
    assert reference.model.whole == expected
    assert relative_error(run_slices(lowered, scene(100)), run_slices(reference, scene(100))) < 0.02


def test_a_broken_frame_is_passed_over_by_name(net, tmp_path, caplog):
    frames = write_frames(tmp_path / "frames", range(300, 312))
    (frames / "0303.npz").write_bytes(b"broken")
    cut = compiled(net, WHOLE, precision="int8", calibration=str(frames))
    assert len(cut.model.lowering.calibrated_on) == 11
    assert "Calibrating without" in caplog.text
    assert "0303.npz" in caplog.text


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (None, r"int8 needs frames .* Add `calibration: FOLDER`, or --calibration"),
        ("synthetic", "must be frames that end"),
        ("camera:0", "must be frames that end"),
        ("no/such/folder", "`calibration`: There is no file or folder"),
    ],
)
def test_a_missing_calibration_says_what_to_give(net, calibration, message):
    with pytest.raises(ConfigError, match=message):
        compiled(net, WHOLE, precision="int8", calibration=calibration)


@pytest.mark.parametrize(("seconds", "warns"), [((0.01, 0.011), True), ((0.01, 0.004), False)])
def test_a_model_that_gains_little_is_named(tmp_path, net, monkeypatch, caplog, seconds, warns):
    times = iter(seconds)
    monkeypatch.setattr(lower.timeit, "repeat", lambda *_, **__: [next(times)])
    frames = write_frames(tmp_path / "frames", range(200 + warns, 212))
    compiled(net, WHOLE, precision="int8", calibration=str(frames))
    assert ("gains little or nothing from int8" in caplog.text) == warns
