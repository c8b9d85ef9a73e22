import numpy as np
import pytest

import layerline
from support.graphs import Sketch, compiled, looping_model, save

# Every step seems brief, and each run's thread is logged.
TELLING = """
import sys, threading, layerline.node.worker as worker, layerline.node.schedule.batches as batches
batches._BRIEF_MS = 1e9
def run_steps(steps, run=worker.run_steps):
    thread = threading.current_thread().name
    print(f"frame {steps[0].key.attempt.frame} on {thread}.", file=sys.stderr)
    run(steps)
worker.run_steps = run_steps
"""


def chain(length):
    sketch = Sketch()
    x = sketch.input("x", ["n", 2])
    for number in range(length):
        x = sketch.add("MatMul", x, np.eye(2, dtype=np.float32)[::-1], name=f"swap{number}")
    return sketch.model(x)


def sized_by_values():
    sketch = Sketch()
    ones = sketch.add("Expand", np.ones(1, np.float32), sketch.input("x", [1], np.int64))
    return sketch.model(sketch.add("ReduceSum", ones))


@pytest.mark.parametrize(
    ("model", "is_fixed"), [(chain(2), True), (looping_model(), False), (sized_by_values(), False)]
)
def test_work_that_depends_on_values_is_told_apart(tmp_path, model, is_fixed):
    [part] = compiled(save(model, tmp_path / "m.onnx"), {"all": {"nodes": 1}}).deployment.parts
    assert part.has_fixed_work == is_fixed


def test_only_a_size_that_was_just_brief_runs_on_the_loop(processes, tmp_path):
    node = processes.patched_node(TELLING)
    model = str(save(chain(1), tmp_path / "m.onnx"))
    with layerline.connect({"model": model, "roles": {"all": {"nodes": node.address}}}) as cluster:
        for size, thread in ((4, "worker"), (4, "MainThread"), (9, "worker"), (9, "MainThread")):
            result = cluster.infer({"x": np.array([[1, 2]] * size, np.float32)})
            assert result.outputs["swap0_out"].tolist() == [[2, 1]] * size
            node.log.wait_for(f"frame {result.frame} on {thread}.")


def test_a_loop_never_runs_on_the_event_loop(processes, tmp_path):
    node = processes.patched_node(TELLING)
    model = str(save(looping_model(), tmp_path / "m.onnx"))
    with layerline.connect({"model": model, "roles": {"all": {"nodes": node.address}}}) as cluster:
        for _ in range(3):
            result = cluster.infer({"turns": np.array(1), "x": np.ones(1000, np.float32)})
            node.log.wait_for(f"frame {result.frame} on worker.")


def test_a_long_chain_of_brief_steps_on_one_node_does_not_nest(processes, tmp_path):
    node, length = processes.patched_node(TELLING), 150
    roles = {f"r{n}": {"until": f"swap{n}", "nodes": node.address} for n in range(length)}
    model = str(save(chain(length), tmp_path / "m.onnx"))
    with layerline.connect({"model": model, "roles": roles}) as cluster:
        for _ in range(3):
            [output] = cluster.infer({"x": np.array([[1, 2]], np.float32)}).outputs.values()
            assert output.tolist() == [[1, 2]]
