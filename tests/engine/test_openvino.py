import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from onnx import TensorProto

from layerline.engine import choose
from layerline.engine.base import CancelToken, EngineError, EngineSpec
from layerline.engine.choose import open_engine, require
from layerline.errors import ConfigError
from layerline.models.local_run import Slices
from support.graphs import (
    Sketch,
    Whole,
    assert_equal_outputs,
    compiled,
    distinct_input,
    run_slices,
    save,
)
from support.lowering import (
    convolution,
    encoder,
    relative_error,
    residual_net,
    scene,
    tokens,
    write_frames,
)

SPEC = EngineSpec(threads=1, engine="openvino")
HALF = EngineSpec(threads=1, engine="openvino", half=True)


def test_it_computes_in_float32_unless_asked_otherwise(small_model):
    assert require(SPEC) == "float32"
    engine = open_engine(small_model, SPEC)
    frame = distinct_input(0)
    assert_equal_outputs(engine.run(frame | {"other": frame["input"]}), Whole(small_model)(frame))


def test_half_is_as_exact_as_it_says(tmp_path):
    path = save(residual_net(), tmp_path / "net.onnx")
    error = relative_error(open_engine(path, HALF).run(scene(0)), Whole(path)(scene(0)))
    assert error < 1e-5 if require(HALF) == "float32" else 1e-5 < error < 0.03


def test_int8_gives_nearly_the_other_engines_results(tmp_path):
    frames = str(write_frames(tmp_path / "frames", range(20)))
    for model, make, end in ((residual_net(), scene, "skip"), (encoder(), tokens, "attended")):
        roles = {"front": {"until": end, "nodes": 1}, "back": {"nodes": 1}}
        cut = compiled(
            save(model, tmp_path / "m.onnx"), roles, precision="int8", calibration=frames
        )
        ours = Slices(cut.deployment, cut.model.store, spec=SPEC).run(make(100))
        assert relative_error(ours, run_slices(cut, make(100))) < 0.02


def test_odd_tensors_keep_their_names_types_and_shapes(tmp_path):
    sketch = Sketch()
    x, flag = sketch.input("a/b:0", ["n", 3]), sketch.input("flag", [], bool)
    count = sketch.input("count", [2], np.int64)
    outputs = [
        *sketch.add("Split", x, np.array([1, 2]), axis=1, outputs=2),
        sketch.add("Not", flag),
        sketch.add("Neg", count),
        sketch.add("Identity", x),
        sketch.add("Cast", x, to=TensorProto.FLOAT16),
        x,
    ]
    cut = compiled(save(sketch.model(*outputs), tmp_path / "m.onnx"), {"all": {"nodes": 1}})
    slices = Slices(cut.deployment, cut.model.store, spec=SPEC)
    for rows in (2, 0, 5):
        values = np.frombuffer(sketch.normal(rows, 3).tobytes(), np.float32).reshape(rows, 3)
        frame = {x: values, flag: np.array(True), count: np.array([7, -9])}
        assert_equal_outputs(slices.run(frame), run_slices(cut, frame), rtol=1e-3)


def test_an_earlier_output_is_not_overwritten_by_another_run_or_thread(small_model):
    engine, whole = open_engine(small_model, SPEC), Whole(small_model)
    frames = [distinct_input(number) for number in range(200)]
    with ThreadPoolExecutor(2) as pool:
        for frame, outputs in zip(frames, list(pool.map(engine.run, frames)), strict=True):
            assert_equal_outputs(outputs, whole(frame))


def test_what_it_would_compute_less_exactly_is_refused(tmp_path):
    sketch = Sketch()
    path = save(sketch.model(sketch.add("Neg", sketch.input("x", [2], "d"))), tmp_path / "m.onnx")
    with pytest.raises(EngineError, match=r"cannot keep 'x' as f64.*`engine: onnxruntime`"):
        open_engine(path, SPEC)


def test_an_unknown_operator_and_a_wrong_input_are_named(tmp_path, small_model):
    sketch = Sketch()
    odd = sketch.add("Whirl", sketch.input("x", [2]), domain="nowhere")
    with pytest.raises(EngineError, match=r"Whirl.*`engine: onnxruntime`"):
        open_engine(save(sketch.model(odd, domains=["nowhere"]), tmp_path / "m.onnx"), SPEC)
    with pytest.raises(EngineError, match="shape") as caught:
        open_engine(small_model, SPEC).run({"input": np.zeros((1, 3, 5, 5), np.float32)})
    assert ".cpp" not in str(caught.value)


def test_a_cancelled_run_fails_and_spares_the_next(tmp_path):
    sketch = Sketch()
    x = sketch.input("x", [1, 32, "side", "side"])
    for number in range(40):
        x = convolution(sketch, x, 32, 32, f"conv{number}")
    large, small = ({"x": np.ones((1, 32, side, side), np.float32)} for side in (700, 4))
    with closing(open_engine(save(sketch.model(x), tmp_path / "m.onnx"), SPEC)) as engine:
        earlier, token, has_ended = CancelToken(), CancelToken(), threading.Event()
        expected = engine.run(small, earlier)

        def keep_cancelling():
            while not has_ended.wait(0.05):
                token.cancel()

        threading.Thread(target=keep_cancelling).start()
        try:
            with pytest.raises(EngineError, match=r"(?i)cancel"):
                engine.run(large, token)
        finally:
            has_ended.set()
        earlier.cancel()
        assert_equal_outputs(engine.run(small), expected)


def test_a_run_that_fails_midway_spares_the_next(tmp_path):
    sketch = Sketch()
    x, shape = sketch.input("x", ["n"]), sketch.input("shape", [2], np.int64)
    y = sketch.add("Reshape", sketch.add("Exp", x), shape)
    path = save(sketch.model(sketch.add("Softmax", y)), tmp_path / "m.onnx")
    engine, good = open_engine(path, SPEC), {x: sketch.normal(6), shape: np.array([2, 3])}
    for length in (7, 1000, 6):
        assert_equal_outputs(engine.run(good), Whole(path)(good))
        with pytest.raises(EngineError, match="shape"):
            engine.run({x: sketch.normal(length), shape: np.array([2, 4])})


def test_a_size_that_a_dense_layer_cannot_take_is_an_error(tmp_path):
    sketch = Sketch()
    x = convolution(sketch, sketch.input("x", [1, 4, "high", "wide"]), 4, 4, "conv")
    y = sketch.add("MatMul", sketch.add("Flatten", x), sketch.normal(4 * 8 * 8, 5))
    path = save(sketch.model(y), tmp_path / "m.onnx")
    engine, good = open_engine(path, SPEC), {"x": sketch.normal(1, 4, 8, 8)}
    for side in (9, 7):
        assert_equal_outputs(engine.run(good), Whole(path)(good))
        with pytest.raises(EngineError, match="dimension"):
            engine.run({"x": sketch.normal(1, 4, side, side)})


def test_it_keeps_to_one_thread_and_loads_no_telemetry(tmp_path):
    code = f"""
import sys, numpy, psutil
from pathlib import Path
from layerline.engine.base import EngineSpec
from layerline.engine.choose import open_engine

def busy():
    return {{t.id: t.user_time + t.system_time for t in psutil.Process().threads()}}

engine = open_engine(Path({str(tmp_path / "m.onnx")!r}), EngineSpec(1, engine="openvino"))
before = busy()
for _ in range(20):
    engine.run({{"x": numpy.ones((1, 64, 200, 200), "f")}})
spent = sorted(time - before.get(thread, 0) for thread, time in busy().items())
assert sum(spent[:-1]) < spent[-1] / 5, spent
assert not [name for name, module in sys.modules.items() if module and "telemetry" in name]
"""
    sketch = Sketch()
    x = convolution(sketch, sketch.input("x", [1, 64, 200, 200]), 64, 64, "conv")
    save(sketch.model(x), tmp_path / "m.onnx")
    home = tmp_path / "home"
    home.mkdir()
    subprocess.run([sys.executable, "-Pc", code], check=True, env=os.environ | {"HOME": str(home)})
    assert not list(home.iterdir())


def test_a_missing_engine_names_its_extra(monkeypatch):
    monkeypatch.setattr(choose, "find_spec", lambda name: name == "onnxruntime")
    assert choose.installed_engines() == ["onnxruntime"]
    with pytest.raises(ConfigError, match=r'(?s)needs the .openvino. extra.*install "openvino>='):
        require(SPEC)


def test_a_gpu_is_refused():
    with pytest.raises(ConfigError, match="CPU only"):
        require(EngineSpec(device="gpu:0", engine="openvino"))
