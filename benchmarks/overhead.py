"""What Layerline costs on one machine, against ONNX Runtime used directly.

Run it with `make bench BENCH=overhead`, on a machine that is doing nothing else. It exits with
1 if a bar is missed.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

import layerline
from boards.workload import write_photos
from layerline.cluster.load import load_config
from layerline.core.fit import fit_picture
from layerline.core.values import Address, Array
from layerline.initializer import blocking
from layerline.initializer.compile import compile_config
from layerline.initializer.nodes.probe import Answer, probe
from layerline.models.local_run import normalise
from layerline.sources.items import as_frame
from reporting import Row, report

ROUNDS = 5
STARTS = 9
CONFIG = {"model": "resnet50", "roles": {"whole": {"nodes": 1}}}


def frames_a_second(photos: list[Path]) -> dict[str, float]:
    import onnxruntime

    compiled = compile_config(load_config(CONFIG))
    deployment, model = compiled.deployment, compiled.model
    session = onnxruntime.InferenceSession(model.store.path(model.whole.graph))

    def preprocess(path: Path) -> dict[str, Array]:
        pixels = fit_picture(as_frame(path).load(), deployment.picture)
        return {"input": normalise(pixels, deployment.picture, deployment.inputs[0])}

    def plain(inputs: Iterable[dict[str, Array]]) -> list[Array]:
        return [session.run(None, tensors)[0] for tensors in inputs]

    with layerline.launch(CONFIG) as cluster, ThreadPoolExecutor(1) as decoder:
        ways: dict[str, Callable[[], list[Array]]] = {
            "loop": lambda: plain(map(preprocess, photos)),
            "decoding ahead": lambda: plain(decoder.map(preprocess, photos)),
            "layerline": lambda: [result.outputs["probs"] for result in cluster.map(photos)],
        }
        expected = ways["loop"]()
        rates: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(ROUNDS):
            for name, way in ways.items():
                started = time.perf_counter()
                outputs = way()
                rates[name].append(len(photos) / (time.perf_counter() - started))
                np.testing.assert_allclose(outputs, expected, rtol=1e-3, atol=1e-5)
    return {name: median(values) for name, values in rates.items()}


def start(*arguments: str) -> tuple[subprocess.Popen[bytes], bytes, float]:
    """A Python process, its first line of output, and the seconds until that line."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-P", *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    return process, process.stdout.readline(), time.perf_counter() - started


def idle_node(folder: Path) -> tuple[float, float, float]:
    """Seconds to import the two libraries, seconds for a node to listen, and its peak MB."""
    config = folder / "cluster.yaml"
    config.write_text(json.dumps(CONFIG))
    imports, listens, peaks = [], [], []
    for _ in range(STARTS):
        process, _, seconds = start("-uc", "import onnxruntime, grpc; print()")
        process.communicate()
        imports.append(seconds)
        options = ("--config", str(config), "--listen", "127.0.0.1:0", "--attached")
        process, line, seconds = start("-m", "layerline", "node", *options)
        [answer] = blocking.run(probe([Address(json.loads(line)["address"])], key=None))
        process.communicate()
        if not isinstance(answer, Answer):
            raise answer
        listens.append(seconds)
        peaks.append(answer.description.peak_rss / 1e6)
    return median(imports), median(listens), max(peaks)


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        importing, listening, peak = idle_node(Path(name))
        fps = frames_a_second(write_photos(Path(name)))
    ratio = fps["layerline"] / max(fps["loop"], fps["decoding ahead"])
    return report(
        [
            Row("ResNet-50, ONNX Runtime in a loop", f"{fps['loop']:.1f} frames/s"),
            Row("the same, decoding ahead on a thread", f"{fps['decoding ahead']:.1f} frames/s"),
            Row("Layerline, one node", f"{fps['layerline']:.1f} frames/s"),
            Row("against the faster of the two", f"{ratio:.2f}", "at least 0.9", ratio >= 0.9),
            Row("Importing onnxruntime and grpc", f"{importing * 1000:.0f} ms"),
            Row("A node, until it listens", f"{listening * 1000:.0f} ms"),
            Row(
                "against the import",
                f"{listening / importing:.2f}",
                "under 3",
                listening < 3 * importing,
            ),
            Row("An idle node's peak RSS", f"{peak:.0f} MB", "under 100 MB", peak < 100),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
