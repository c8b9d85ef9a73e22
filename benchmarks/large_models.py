"""A model of over 2 GB on four nodes, and the time that cutting a very long graph takes.

It needs 9 GB of free disk and 5 GB of memory.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from onnx import TensorProto

import layerline
from reporting import Row, report
from support.graphs import Sketch, Whole, assert_equal_outputs, compiled, roles_ending_at, save

WIDTH, LAYERS = 4096, 32


def write_large_model(folder: Path) -> tuple[Path, int]:
    sketch = Sketch()
    x = sketch.input("x", ["n", WIDTH])
    with (folder / "weights").open("wb") as file:
        for number in range(LAYERS):
            weight = TensorProto(name=f"kernel{number}", data_type=1, dims=[WIDTH, WIDTH])
            weight.data_location = TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="weights")
            weight.external_data.add(key="offset", value=str(file.tell()))
            file.write(sketch.normal(WIDTH, WIDTH, fan_in=WIDTH / 2).data)
            sketch.weights.append(weight)
            x = sketch.add("Relu", sketch.add("MatMul", x, weight.name, name=f"fc{number}"))
        size = file.tell()
    return save(sketch.model(x), folder / "large.onnx"), size


def largest_node(path: Path) -> float:
    """Peak RSS in bytes. The outputs must equal the uncut model's."""
    roles = roles_ending_at(*(f"fc{LAYERS * quarter // 4 - 1}" for quarter in (1, 2, 3)))
    frames = [{"x": np.random.default_rng(n).random((1, WIDTH), np.float32)} for n in range(20)]
    with layerline.launch({"model": str(path), "roles": roles}) as cluster:
        results = list(cluster.map(frames))
        peak = max(node["peak_rss_mb"] for node in cluster.stats()["nodes"]) * 1e6
    whole = Whole(path)
    for inputs, result in zip(frames, results, strict=True):
        assert_equal_outputs(result.outputs, whole(inputs))
    return peak


def seconds_to_cut(nodes: int, folder: Path, seed: int) -> float:
    """CPU time to import a graph of residual blocks and cut it in four, with nothing cached."""
    sketch, blocks = Sketch(seed), nodes // 4
    x = sketch.input("x", ["n", 8])
    for number in range(blocks):
        branch = sketch.add("Relu", sketch.dense(x, 8, 8))
        x = sketch.add("Tanh", sketch.add("Add", x, branch, name=f"block{number}"))
    path = save(sketch.model(x), folder / "long.onnx")
    started = time.process_time()
    compiled(path, roles_ending_at(*(f"block{blocks * quarter // 4}" for quarter in (1, 2, 3))))
    return time.process_time() - started


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        os.environ["LAYERLINE_CACHE"] = name
        seconds = {
            nodes: median(seconds_to_cut(nodes, Path(name), seed) for seed in range(3))
            for nodes in (2_500, 10_000, 40_000)
        }
        path, size = write_large_model(Path(name))
        peak = largest_node(path)
    growth = seconds[40_000] / seconds[2_500] / 16
    return report(
        [
            *(Row(f"Cutting {nodes:,} nodes", f"{s:.2f} s") for nodes, s in seconds.items()),
            Row(
                "time for a node, largest against smallest",
                f"{growth:.2f}",
                "under 1.5",
                growth < 1.5,
            ),
            Row("A large model", f"{size / 1e6:,.0f} MB"),
            Row("the highest peak RSS of its four nodes", f"{peak / 1e6:,.0f} MB"),
            Row("against its size", f"{peak / size:.2f}", "at most 0.4", peak <= 0.4 * size),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
