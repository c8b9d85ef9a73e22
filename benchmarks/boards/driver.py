"""One way of running a model, as a process of its own: `driver.py direct|layerline JOB.json`.

It prints `ready`. Then, for each line on its input, it runs for the job's seconds, prints a JSON
line for each result after the warm-up, and prints `done`.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import cycle, takewhile
from pathlib import Path
from typing import Any

import numpy as np

import layerline
from layerline.values import Array

Job = dict[str, Any]
Results = Callable[[Callable[[], bool]], Iterator[tuple[int, Array]]]
"""Gives the index of each input with its output, for as long as the function says so."""


def direct(job: Job) -> None:
    """Its inputs are decoded and normalised already, which flatters it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(job["graph"], options)
    inputs, [name] = np.load(job["inputs"], mmap_mode="r"), session.get_inputs()

    def results(goes_on: Callable[[], bool]) -> Iterator[tuple[int, Array]]:
        for index in takewhile(lambda _: goes_on(), cycle(range(len(inputs)))):
            yield index, session.run(None, {name.name: inputs[index]})[0]

    serve(job, results, dict)


def on_layerline(job: Job) -> None:
    frames = job.get("photos") or [{"input": array} for array in np.load(job["inputs"])]
    with layerline.connect(job["config"], window=job.get("window")) as cluster:

        def results(goes_on: Callable[[], bool]) -> Iterator[tuple[int, Array]]:
            fed = takewhile(lambda _: goes_on(), cycle(frames))
            each = map(cluster.infer, fed) if job.get("window") == 1 else cluster.map(fed)
            for index, result in zip(cycle(range(len(frames))), each, strict=False):
                [output] = result.outputs.values()
                finished_s = result.sent_s + result.latency_ms / 1000
                timed[:] = finished_s - time.perf_counter() + time.monotonic(), result.latency_ms
                yield index, output

        timed: list[float] = []
        serve(job, results, lambda: {"at": timed[0], "latency_ms": timed[1]}, cluster.stats)


def serve(
    job: Job, results: Results, timing: Callable[[], Job], stats: Callable[[], Job] = dict
) -> None:
    print("ready", flush=True)
    for _ in sys.stdin:
        end = [float("inf")]
        for count, (index, output) in enumerate(results(lambda e=end: time.monotonic() < e[0]), 1):
            line = {"photo": index, "top": int(output.argmax()), "score": float(output.max())}
            line |= {"at": time.monotonic()} | timing()
            if count == job["warm_up"]:
                end[0] = time.monotonic() + job["seconds"]
            elif count > job["warm_up"] and line["at"] < end[0]:
                print(json.dumps(line))
        print("done", json.dumps(stats()), flush=True)


if __name__ == "__main__":
    {"direct": direct, "layerline": on_layerline}[sys.argv[1]](
        json.loads(Path(sys.argv[2]).read_text())
    )
