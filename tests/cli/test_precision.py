"""Precisions and engines on real nodes: running, checking and planning."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

import layerline
from layerline.initializer.nodes.settings import notices
from layerline.proto import wire_pb2 as wire
from support.graphs import Sketch, Whole, compiled, run_slices, save
from support.lowering import convolution, relative_error, residual_net, scene, write_frames

WITHOUT_OPENVINO = "import sys; sys.modules['openvino'] = None"
INT8 = {"precision": "int8", "calibration": "known"}
ON_OPENVINO = {"hosts": {"default": {"engine": "openvino"}}}


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_frames(tmp_path / "known", range(30))
    write_frames(tmp_path / "new", range(100, 140))
    return str(save(residual_net(), tmp_path / "net.onnx"))


def test_both_engines_share_an_int8_model_in_every_kind_of_role(net, nodes):
    a, b, c, d, _ = nodes
    roles = {
        "tiled": {"until": "relu", "tiles": [a, b]},
        "body": {"until": "flatten", "nodes": [c, d], "batch": 4},
        "fc1": {"until": "fc1", "shards": [a, b]},
        "rest": {"nodes": [c, d]},
    }
    hosts = {node: {"engine": "openvino"} for node in (a, c)}
    frames = [scene(number) for number in range(100, 124)]
    uncut = compiled(Path(net), {"whole": {"nodes": 1}}, **INT8)
    config = {"model": net, "roles": roles, "hosts": hosts}
    with layerline.connect(config, precision="int8", calibration="known") as cluster:
        errors = [
            relative_error(result.outputs, run_slices(uncut, frame))
            for frame, result in zip(frames, cluster.map(frames), strict=True)
        ]
        stats = cluster.stats()["nodes"]
    # Where the engines round a code differently, the next layers spread that.
    assert np.median(errors) < 0.01 and max(errors) < 0.06
    assert {node["address"]: node["engine"] for node in stats} == {
        a: "openvino",
        b: "onnxruntime",
        c: "openvino",
        d: "onnxruntime",
    }
    assert {node["role"] for node in stats if node["precision"] != "int8"} == {"rest"}


def test_a_nodes_flag_chooses_its_engine_and_flags_the_precision(processes, net):
    node = processes.node("--engine", "openvino")
    processes.config({"model": net, "roles": {"whole": {"nodes": [node.address]}}})
    run = processes.run("initializer", "new", "--precision", "int8", "--calibration", "known")
    assert re.search(r"Precision: int8, for \d+% of the work", run.stderr)
    assert "int8, openvino" in run.stderr


def test_a_missing_engine_is_named_by_status_and_by_a_run(processes, net):
    node = processes.patched_node(WITHOUT_OPENVINO)
    processes.config({"model": net, "roles": {"whole": {"nodes": [node.address]}}, **ON_OPENVINO})
    status = processes.run("status", status=1)
    assert "unusable" in status.stdout
    for said in (
        status.stdout + status.stderr,
        processes.run("initializer", "new", status=1).stderr,
    ):
        assert re.search(rf"(?s){node.address}.*pip install .openvino", said)


def test_status_notices_a_missing_gpu(processes, net, nodes):
    hosts = {"default": {"device": "gpu:63"}}
    processes.config({"model": net, "roles": {"whole": {"nodes": nodes[:1]}}, "hosts": hosts})
    status = processes.run("status", status=1)
    assert "unusable" in status.stdout
    assert "gpu:63" in status.stdout + status.stderr


def test_half_on_onnx_runtime_says_that_it_is_float32(net, nodes, caplog):
    config = {"model": net, "precision": "half", "roles": {"whole": {"nodes": nodes[:1]}}}
    with layerline.connect(config) as cluster:
        assert relative_error(cluster.infer(scene(1)).outputs, Whole(net)(scene(1))) < 1e-5
    assert f"{nodes[0]}: float32 in place of `half`" in caplog.text


def test_only_the_nodes_where_int8_is_slower_are_named():
    speedups = {"a:1": 0.6, "b:1": 3.1, "c:1": 0.8, "unmeasured:1": 0}
    replies = {node: wire.Prepared(int8_speedup=each) for node, each in speedups.items()}
    [line] = notices(replies, asked_half=False)
    assert line.startswith("a:1, c:1: int8 is slower than float32 there")


def test_a_node_whose_int8_is_the_slower_says_so(processes, net):
    slow = """
import time, layerline.engine.ort as ort
class Slowed(ort.OrtEngine):
    def __init__(self, graph, **options):
        super().__init__(graph, **options)
        data = graph if isinstance(graph, bytes) else graph.read_bytes()
        self.delay = 0.03 * (b"QuantizeLinear" in data)
    def run(self, *arguments):
        time.sleep(self.delay)
        return super().run(*arguments)
ort.OrtEngine = Slowed
"""
    node = processes.patched_node(slow)
    processes.config({"model": net, "roles": {"whole": {"nodes": [node.address]}}, **INT8})
    run = processes.run("initializer", "new", "--frames", 1)
    assert f"{node.address}: int8 is slower than float32 there" in run.stderr
    node.log.wait_for("int8 is slower than float32 here")


def test_verify_gives_the_agreement_with_its_interval(processes, net):
    roles = {"front": {"until": "pool", "nodes": 1}, "back": {"nodes": 1}}
    config = processes.config({"model": net, "roles": roles, **INT8})
    frames, whole = [scene(number) for number in range(100, 140)], Whole(net)
    with layerline.launch(config) as cluster:
        same = sum(
            result.outputs["fc2_out"].argmax() == whole(frame)["fc2_out"].argmax()
            for frame, result in zip(frames, cluster.map(frames), strict=True)
        )
    run = processes.run("verify", "new")
    assert re.search(rf"Same top class: {same} of 40 .*95% confidence interval", run.stdout)
    assert "flatters" not in run.stderr
    assert "calibrated on 30 of these frames" in processes.run("verify", "known").stderr


def test_verify_keeps_its_tolerance_where_half_is_float32(processes, net):
    processes.config({"model": net, "precision": "half", "roles": {"whole": {"nodes": 1}}})
    run = processes.run("verify", "new", "--frames", 2)
    assert "`half` is not checked" in run.stderr
    assert "lossy" not in run.stdout


def test_calibration_without_int8_is_refused(processes, net):
    processes.config({"model": net, "roles": {"whole": {"nodes": 1}}})
    run = processes.run("verify", "new", "--calibration", "known", status=2)
    assert "Add --precision int8" in run.stderr


def heavy_net(classes):
    """Its convolutions are worth int8. `classes` gives the last layer's weights."""
    sketch = Sketch()
    x = sketch.add("Relu", convolution(sketch, sketch.input("input", [1, 3, 16, 16]), 3, 256, "a"))
    for name in "bc":
        x = sketch.add("Relu", convolution(sketch, x, 256, 256, name))
    x = sketch.add("Flatten", sketch.add("GlobalAveragePool", x))
    return sketch.model(sketch.add("MatMul", x, classes(sketch), name="scores"))


SLOW_FLOATS = """
import time, layerline.engine.ort as ort
class Slowed(ort.OrtEngine):
    def __init__(self, graph, **options):
        super().__init__(graph, **options)
        graph = graph if isinstance(graph, bytes) else graph.read_bytes()
        self.slower = 0 if b"QuantizeLinear" in graph else 4
    def run(self, *arguments):
        started = time.perf_counter()
        outputs = super().run(*arguments)
        time.sleep(self.slower * (time.perf_counter() - started))
        return outputs
ort.OrtEngine = Slowed
"""


@pytest.fixture
def fast_in_int8(processes):
    """A node on which int8 gains much, whatever this processor has."""
    return processes.patched_node(WITHOUT_OPENVINO + SLOW_FLOATS).address


@pytest.mark.slow
def test_a_budget_buys_int8_and_a_plain_plan_hints_at_it(processes, net, fast_in_int8):
    model = save(heavy_net(lambda sketch: sketch.normal(256, 10)), processes.folder / "heavy.onnx")
    processes.config({"model": str(model), "nodes": [fast_in_int8]})
    assert "int8 is worth trying" in processes.run("plan").stdout
    run = processes.run("plan", "new", "--min-agreement", 0.8, "--output", "planned.yaml")
    [gain] = re.findall(r"Chosen: int8, (\S+) times as fast as the plain plan", run.stdout)
    assert float(gain) > 2
    assert re.search(r"not calibrated on:\n  Same top class: \d+ of 24 ", run.stdout)
    planned = yaml.safe_load((processes.folder / "planned.yaml").read_text())
    assert [planned[key] for key in (*INT8, "calibration_frames")] == ["int8", "./new", 16]
    again = processes.run("initializer", "known", "--config", "planned.yaml")
    assert "Calibrating" not in again.stderr
    assert "int8, onnxruntime" in again.stderr


@pytest.mark.slow
def test_int8_is_turned_down_where_it_changes_the_answers(processes, net, fast_in_int8):
    def by_a_hair(sketch):
        """Classes that differ along one direction in which the features hardly vary."""
        features = save(heavy_net(lambda _: np.eye(256, dtype="f")), processes.folder / "f.onnx")
        whole = Whole(features)
        seen = np.vstack([whole(scene(number))["scores_out"] for number in range(100, 140)])
        unseen = np.linalg.svd(seen)[2][-10:].T
        return np.float32(unseen + 1e-5 * sketch.normal(256, 10))

    model = save(heavy_net(by_a_hair), processes.folder / "touchy.onnx")
    processes.config({"model": str(model), "nodes": [fast_in_int8]})
    run = processes.run("plan", "new", "--min-agreement", 0.9, "--output", "planned.yaml")
    assert "Too far from the exact model: int8" in run.stdout
    assert "It loses nothing." in run.stdout
    assert "precision:" not in (processes.folder / "planned.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["new", "--min-agreement", 97], "a share up to 1, such as 0.97"),
        (["--min-agreement", 0.9], "needs frames to judge on"),
        (["synthetic", "--min-agreement", 0.9], "must be frames that end"),
        (["new/0100.npz", "--min-agreement", 0.9], "needs 10 frames at the very least"),
    ],
)
def test_a_budget_that_cannot_be_judged_is_refused(processes, net, nodes, arguments, complaint):
    processes.config({"model": net, "nodes": nodes[:1]})
    assert complaint in processes.run("plan", *arguments, status=2).stderr


@pytest.mark.slow
def test_frames_that_calibrate_do_not_count_towards_the_fewest(processes, net, fast_in_int8):
    model = save(heavy_net(lambda sketch: sketch.normal(256, 10)), processes.folder / "heavy.onnx")
    write_frames(processes.folder / "one_more", range(31))
    processes.config({"model": str(model), "nodes": [fast_in_int8], "calibration": "known"})
    run = processes.run("plan", "one_more", "--min-agreement", 0.9, status=2)
    assert re.search("one_more has 1 .* that do not calibrate int8", run.stderr)


def test_a_run_without_roles_plans_for_its_first_frames_shapes(processes, nodes):
    sketch = Sketch()
    x = sketch.add("Conv", sketch.input("x", [1, 2, "h", "w"]), sketch.normal(4, 2, 3, 3))
    x = sketch.add("MatMul", sketch.add("Flatten", x), sketch.normal(4 * 5 * 11, 3), name="out")
    model = save(sketch.model(x), processes.folder / "open.onnx")
    np.savez(processes.folder / "frame.npz", x=np.ones((1, 2, 7, 13), "f"))
    processes.config({"model": str(model), "nodes": nodes[:2]})
    assert json.loads(processes.run("initializer", "frame.npz", "--output", "-").stdout)["top"]
    processes.run("plan", status=2)
