"""One node on a GPU, against ONNX Runtime used directly on that GPU at the same batch size.

Run it with `python benchmarks/gpu.py`, on a machine that is doing nothing else. It exits with 1
if the bar is missed, and with 2 if there is no such device.
"""

import argparse
import sys
import time
from collections.abc import Callable
from statistics import median

import numpy as np

import layerline
from layerline.cluster.load import load_config
from layerline.core.values import Array, parse_device
from layerline.engine import devices
from layerline.errors import LayerlineError
from layerline.initializer.compile import compile_config
from layerline.models.local_run import normalise
from reporting import Row, report

ROUNDS = 3
BAR = 0.7
WAIT_MS = 20


def frames_a_second(device: str, batch: int, frames: int) -> dict[str, float]:
    import onnxruntime

    config = {
        "model": "resnet18",
        "weights": "random",
        "input": {"fit": "stretch"},  # Pictures of the right size then go in as they are.
        "hosts": {"default": {"device": device}},
        "roles": {"whole": {"nodes": 1, "batch": {"size": batch, "wait_ms": WAIT_MS}}},
    }
    compiled = compile_config(load_config(config))
    model, picture, [kind] = compiled.model, compiled.deployment.picture, compiled.deployment.inputs
    # This only chooses the provider, so that both ways are sure to have the same one.
    graph = model.store.path(model.whole.graph)
    session = devices.open_session(graph, onnxruntime.SessionOptions(), device)

    shape = (frames, picture.height, picture.width, 3)
    pictures = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    # Plain ONNX Runtime gets its batches ready made. Layerline starts from the pixels.
    batches = [
        np.concatenate([normalise(pixels, picture, kind) for pixels in pictures[n : n + batch]])
        for n in range(0, frames, batch)
    ]

    with layerline.launch(config, window=3 * batch) as cluster:
        ways: dict[str, Callable[[], list[Array]]] = {
            "plain": lambda: [session.run(None, {kind.name: inputs})[0] for inputs in batches],
            "layerline": lambda: [result.outputs["probs"] for result in cluster.map(pictures)],
        }
        expected = np.concatenate(ways["plain"]())
        ways["layerline"]()  # A GPU compiles its programs on first use.
        rates: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(ROUNDS):
            for name, way in ways.items():
                started = time.perf_counter()
                outputs = way()
                rates[name].append(frames / (time.perf_counter() - started))
                check(np.concatenate(outputs), expected)
    return {name: median(values) for name, values in rates.items()}


def check(outputs: Array, expected: Array) -> None:
    np.testing.assert_allclose(outputs, expected, rtol=1e-3, atol=1e-5)
    if np.allclose(outputs[1:], expected[:-1], rtol=1e-3, atol=1e-5):
        raise AssertionError("The frames' outputs are so alike that a mix-up would go unseen.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="gpu", help="cpu, gpu or gpu:N (default: gpu)")
    parser.add_argument("--batch", type=int, default=16, help="frames in a batch (default: 16)")
    parser.add_argument("--batches", type=int, default=40, help="batches in a round (default: 40)")
    options = parser.parse_args()
    if not (device := parse_device(options.device)):
        parser.error("--device must be cpu, gpu or gpu:N")
    if options.batch < 1 or options.batches < 2:
        parser.error("--batch must be at least 1, and --batches at least 2")
    try:
        devices.require(device)
        fps = frames_a_second(device, options.batch, options.batch * options.batches)
    except LayerlineError as error:
        print(f"Nothing was measured. {error}", file=sys.stderr)
        return error.exit_code
    ratio = fps["layerline"] / fps["plain"]
    subject = f"ResNet-18 on {device} in batches of {options.batch}"
    return report(
        [
            Row(f"{subject}, ONNX Runtime", f"{fps['plain']:.1f} frames/s"),
            Row("Layerline, one node", f"{fps['layerline']:.1f} frames/s"),
            Row("against ONNX Runtime", f"{ratio:.2f}", f"at least {BAR}", ratio >= BAR),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
