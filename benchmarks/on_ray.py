"""The baseline: the same slices on plain Ray actors. Run it on the host of Ray's head.

    on_ray.py pipeline JOB.json     a JSON line for each frame that ends after the warm-up
    on_ray.py hop ADDRESS BYTES     the median ms of an actor call that takes so many bytes

The job has `address`, `stages` (each a `graph` and the `boards` that hold a replica), `normaliser`,
`input`, `output`, `photos`, `picture`, `seconds`, `warm_up` and `window`. Board `i` is the Ray host
with the resource `board{i}`.
"""

import json
import os
import statistics
import sys
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
import ray

from layerline.core.fit import fit_picture
from layerline.core.values import PictureInput
from layerline.sources.picture.decode import StoredPicture

DECODERS = min(os.cpu_count() or 1, 4)
HOP_WARM_UP, HOP_CALLS = 100, 1000


@ray.remote(num_cpus=0)
class Stage:
    def __init__(self, graph, inputs, outputs, normaliser, model_input):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = onnxruntime.InferenceSession(graph, options)
        self.inputs, self.outputs, self.model_input = inputs, outputs, model_input
        self.normaliser = None
        if model_input in inputs:
            self.normaliser = onnxruntime.InferenceSession(normaliser, options)

    def ready(self):
        pass

    def run(self, *arrays):
        """Each output is an object of its own, so it goes only to the stages that read it."""
        feed = dict(zip(self.inputs, arrays, strict=True))
        if self.normaliser:
            pixels = {"pixels": feed[self.model_input]}
            [feed[self.model_input]] = self.normaliser.run(["input"], pixels)
        outputs = self.session.run(self.outputs, feed)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


@ray.remote(num_cpus=0)
class Sink:
    def take(self, array):
        return array[-4:].tobytes()


class Replicas:
    def __init__(self, stage, job):
        graph = onnx.load(stage["graph"], load_external_data=False).graph
        weights = {weight.name for weight in graph.initializer}
        self.inputs = [value.name for value in graph.input if value.name not in weights]
        self.outputs = [value.name for value in graph.output]
        paths = [str(Path(path).absolute()) for path in (stage["graph"], job["normaliser"])]
        self.actors = [
            Stage.options(resources={f"board{board}": 0.01}).remote(
                paths[0], self.inputs, self.outputs, paths[1], job["input"]
            )
            for board in stage["boards"]
        ]
        self.runs = [actor.run.options(num_returns=len(self.outputs)) for actor in self.actors]
        self.unfinished = Counter()
        self.turns = list(range(len(self.actors)))

    def submit(self, tensors):
        """Adds references to the outputs, and gives the replica: the least loaded, in turn."""
        replica = min(self.turns, key=self.unfinished.__getitem__)
        self.turns.remove(replica)
        self.turns.append(replica)
        self.unfinished[replica] += 1
        made = self.runs[replica].remote(*(tensors[name] for name in self.inputs))
        tensors.update(zip(self.outputs, made if len(self.outputs) > 1 else [made], strict=True))
        return replica


def decoded(job, pool):
    """Each photo's index and pixels, over and over. Every frame is decoded afresh, and ahead."""
    fields = {key: tuple(v) if isinstance(v, list) else v for key, v in job["picture"].items()}
    picture, ahead = PictureInput(**fields), deque()

    def decode(index):
        return index, fit_picture(StoredPicture(job["photos"][index]).decode(picture), picture)

    for index in cycle(range(len(job["photos"]))):
        ahead.append(pool.submit(decode, index))
        if len(ahead) > job["window"] + DECODERS:
            yield ahead.popleft().result()


def pipeline(job):
    ray.init(job["address"], log_to_driver=False)
    stages = [Replicas(stage, job) for stage in job["stages"]]
    ray.get([actor.ready.remote() for stage in stages for actor in stage.actors])
    in_flight, finished = {}, 0
    end = None if job["warm_up"] else time.monotonic() + job["seconds"]
    with ThreadPoolExecutor(DECODERS) as pool:
        frames = decoded(job, pool)
        while end is None or time.monotonic() < end:
            while len(in_flight) < job["window"]:
                photo, pixels = next(frames)
                tensors = {job["input"]: pixels}
                route = [stage.submit(tensors) for stage in stages]
                in_flight[tensors[job["output"]]] = photo, route
            [result], _ = ray.wait(list(in_flight))
            photo, route = in_flight.pop(result)
            top = int(ray.get(result).argmax())
            for stage, replica in zip(stages, route, strict=True):
                stage.unfinished[replica] -= 1
            finished += 1
            if finished > job["warm_up"]:
                print(json.dumps({"photo": photo, "top": top, "at": time.monotonic()}), flush=True)
            elif finished == job["warm_up"]:
                end = time.monotonic() + job["seconds"]


def hop(address, size):
    ray.init(address, log_to_driver=False)
    # On board 0; with no boards, on this host.
    resources = {"board0": 0.01} if "board0" in ray.cluster_resources() else {}
    sink = Sink.options(resources=resources).remote()
    array, times = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8), []
    for _ in range(HOP_WARM_UP + HOP_CALLS):
        start = time.perf_counter()
        ray.get(sink.take.remote(array))
        times.append(time.perf_counter() - start)
    print(f"{statistics.median(times[HOP_WARM_UP:]) * 1000:.3f}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["pipeline", path]:
            pipeline(json.loads(Path(path).read_text()))
        case ["hop", address, size]:
            hop(address, int(size))
        case _:
            sys.exit(__doc__)
