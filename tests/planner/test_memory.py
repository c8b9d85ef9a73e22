"""Every command gives a slice the same figure, and the remedies for too little memory work."""

import re
import shlex

from support.detectors import detector
from support.graphs import Sketch, save

MACHINES = "version: 1\nmachines: [{nodes: 1, model_ms: 100, memory: 130MB, megabits: 100}]"


def test_inspect_plan_and_a_node_agree(processes):
    model, address = save(detector(), processes.folder / "m.onnx"), processes.node().address
    config = {"model": str(model), "roles": {"all": {"nodes": [address]}}}

    def with_memory(megabytes):
        processes.config(config | {"hosts": {"default": {"memory": f"{megabytes}MB"}}})

    with_memory(100)
    listing = processes.run("inspect", "cluster.yaml").stdout
    [lean] = re.findall(r"'all': \d+ MB loaded fast, (\d+) MB lean", listing)
    refusal = processes.run("initializer", "synthetic", "--frames=1", status=1).stderr
    assert f"'all' would need {lean} MB even when loaded lean" in refusal
    total = int(re.search(r"that is (\d+) MB", refusal)[1])
    with_memory(total - 1)
    report = processes.run("plan", "--check", status=1).stdout
    assert re.search(rf" {lean} MB lean +{total} MB", report)
    assert "lacks 1 MB" in report
    with_memory(total)
    processes.run("initializer", "synthetic", "--frames=3")


def test_the_remedy_works_as_it_is_printed(processes):
    sketch = Sketch()
    x = sketch.input("x", [1, 1400])
    for _ in range(8):
        x = sketch.dense(x, 1400, 1400)
    save(sketch.model(x), processes.folder / "my model.onnx")
    processes.config({"model": "resnet18", "nodes": ["127.0.0.1:1"]}, "other.yaml")
    (processes.folder / "machines.yaml").write_text(MACHINES)
    options = ("--config=other.yaml", "--model=my model.onnx", "--what-if=machines.yaml")
    said = processes.run("plan", *options, "--what-if=1", status=1).stderr
    [command] = re.findall("`layerline (plan .*)` fits it", said)
    assert "Forecast" in processes.run(*shlex.split(command)).stdout
