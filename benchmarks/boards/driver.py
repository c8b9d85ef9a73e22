"""One way of running a model, as a process of its own: `driver.py WAY JOB.json`.

It loads, prints `ready`, and waits for a line on its input. Then it runs for the job's seconds,
prints a JSON line for each result after the warm-up, and prints `done`.
"""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from itertools import cycle, takewhile
from pathlib import Path
from typing import Any

import numpy as np

import layerline
from layerline.core.values import Array

Job = dict[str, Any]


class Round:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._results = self._counted = 0
        self._end = math.inf
        print("ready", flush=True)
        input()

    def indices(self, count: int) -> Iterator[int]:
        return takewhile(
            lambda _: time.perf_counter() < self._end or self._has_too_few, cycle(range(count))
        )

    @property
    def _has_too_few(self) -> bool:
        return self._counted < 3

    def record(self, index: int, output: Array, started: float, finished: float) -> None:
        self._results += 1
        if self._results == self._job["warm_up"]:
            self._end = time.perf_counter() + self._job["seconds"]
        elif self._results > self._job["warm_up"] and (finished < self._end or self._has_too_few):
            self._counted += 1
            line = {"photo": index, "top": int(output.argmax()), "score": float(output.max())}
            print(json.dumps(line | {"at": finished, "latency_ms": (finished - started) * 1000}))


def on_onnxruntime(job: Job) -> Job:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(job["graph"], options)
    [name] = (each.name for each in session.get_inputs())
    return _directly(job, lambda values: session.run(None, {name: values})[0])


def on_openvino(job: Job) -> Job:
    """With its own choice of precision, and a fixed shape, which are the fastest."""
    # Importing its converter would report that to its makers.
    sys.modules["openvino_telemetry"] = sys.modules["openvino.tools.ovc"] = None
    import openvino
    from openvino.frontend import FrontEndManager

    reader = FrontEndManager().load_by_framework("onnx")
    model = reader.convert(reader.load(job["graph"]))
    model.reshape([*np.load(job["inputs"], mmap_mode="r").shape[1:]])
    settings = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return _directly(job, lambda values: request.infer([values], share_outputs=True)[0])


def _directly(job: Job, run: Callable[[Array], Array]) -> Job:
    """Its inputs are decoded and normalised already, which flatters it."""
    inputs, measured = np.load(job["inputs"], mmap_mode="r"), Round(job)
    for index in measured.indices(len(inputs)):
        started = time.perf_counter()
        output = run(inputs[index])
        measured.record(index, output, started, time.perf_counter())
    return {}


def _tensors(path: str) -> list[dict[str, Array]]:
    stacks = dict(np.load(path)) if path.endswith(".npz") else {"input": np.load(path)}
    return [dict(zip(stacks, each, strict=True)) for each in zip(*stacks.values(), strict=True)]


def on_layerline(job: Job) -> Job:
    frames = job["photos"] or _tensors(job["inputs"])
    with layerline.connect(job["config"], window=job.get("window")) as cluster:
        measured = Round(job)
        fed = map(frames.__getitem__, measured.indices(len(frames)))
        for result in map(cluster.infer, fed) if job.get("window") == 1 else cluster.map(fed):
            [output] = result.outputs.values()
            finished = result.sent_s + result.latency_ms / 1000
            measured.record(result.frame % len(frames), output, result.sent_s, finished)
        return cluster.stats()


if __name__ == "__main__":
    ways = {"onnxruntime": on_onnxruntime, "openvino": on_openvino, "layerline": on_layerline}
    print("done", json.dumps(ways[sys.argv[1]](json.loads(Path(sys.argv[2]).read_text()))))
