"""Has release 1 write the files of `stored/`."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import layerline
from support.detectors import detector, scene
from support.graphs import Sketch, save
from support.processes import Processes

from . import STORED, VERSION

# Of a folder for deployment, only the record of its files and one of them. The rest is large.
KEPT = (
    *("tiny.onnx", "labels.txt", "pictures", "scenes", "cut.yaml", "boxes.yaml", "patches.onnx"),
    *("init.yaml", "pis.yaml", "cluster.key", "planned.yaml", "measurements.yaml", "cache"),
    *("results.jsonl", "results.csv", "boxes.csv", "tensors", "drawn", "inference.descriptor"),
    *("rollout/.layerline.json", "rollout/deploy.yml"),
    *("compose/.layerline-files.json", "compose/compose.yaml", "compose/secrets/cluster.key"),
)


def tiny_classifier():
    """Its layers have the names at which the layouts of the `ip` file cut."""
    sketch = Sketch()
    x = sketch.input("input", ["batch", 3, 8, 8])
    for name in ("block1", "block4", "block5"):
        x = sketch.add("Conv", x, sketch.normal(3, 3, 3, 3, fan_in=9), name=name, pads=[1] * 4)
        x = sketch.add("Tanh", x)
    x = sketch.add("Relu", sketch.dense(sketch.add("Flatten", x, name="flatten"), 192, 12, "fc1"))
    return sketch.model(sketch.add("Softmax", sketch.dense(x, 12, 4, "fc2"), name="softmax"))


def write_inputs(folder):
    save(tiny_classifier(), folder / "tiny.onnx")
    save(detector(), folder / "patches.onnx")
    (folder / "labels.txt").write_text("cat\ndog, small\ncafé\n=sum\n", encoding="utf-8")
    (folder / "pictures").mkdir()
    (folder / "scenes").mkdir()
    for number, name in enumerate("abc"):
        pixels = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(folder / "pictures" / f"{name}.png")
        patches = {"red": (8 + 16 * number, 8, 64, 48), "blue": (80, 56, 120, 88)}
        scene((128, 96), **patches).save(folder / "scenes" / f"{name}.png")


def write_all(processes):
    from layerline.gateway import inference_pb2

    folder, run = processes.folder, processes.run
    write_inputs(folder)
    (folder / "inference.descriptor").write_bytes(inference_pb2.DESCRIPTOR.serialized_pb)
    tiny = {"model": "tiny.onnx", "input": {"scale": "1/255"}, "labels": "labels.txt"}
    roles = {"front": {"until": "flatten", "nodes": 1}, "back": {"nodes": 1}}
    processes.config(tiny | {"roles": roles}, "cut.yaml")
    processes.config({"model": "patches.onnx", "roles": {"whole": {"nodes": 1}}}, "boxes.yaml")

    run("init", "--model", "tiny.onnx", "--config", "init.yaml")
    run("init", "pi1.example", "pi2.example:7102", "--model", "tiny.onnx", "--config", "pis.yaml")
    run("deploy", "ansible", "--config", "pis.yaml", "--output", "rollout")
    run("deploy", "compose", "--config", "cut.yaml", "--output", "compose")

    two = ("run", "--config", "cut.yaml", "pictures", "--frames", 2)
    run(*two, "--output", "results.jsonl", "--save-tensors", "tensors", "--annotate", "drawn")
    run(*two, "--output", "results.csv")
    boxes = ("run", "--config", "boxes.yaml", "scenes", "--frames", 2, "--output", "boxes.csv")
    run(*boxes, LAYERLINE_CACHE=str(folder / "other cache"))

    addresses = [node.address for node in processes.nodes(2)]
    processes.config(tiny | {"nodes": addresses}, "unplanned.yaml")
    run("plan", "--config", "unplanned.yaml", "--output", "planned.yaml")
    [measurements] = folder.glob("cache/v1/measurements/*.yaml")
    shutil.copy(measurements, folder / "measurements.yaml")


def main():
    assert layerline.__version__ == VERSION, "only release 1 may write these"
    with TemporaryDirectory() as scratch, Processes(Path(scratch)) as processes:
        os.environ["LAYERLINE_CACHE"] = str(processes.folder / "cache")
        write_all(processes)
        for name in KEPT:
            source, target = processes.folder / name, STORED / name
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)


if __name__ == "__main__":
    main()
