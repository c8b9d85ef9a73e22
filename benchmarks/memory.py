"""Stated memory against real nodes' peak RSS: `make bench BENCH=memory`.

YOLO may name an export of Ultralytics' to add. It exits with 1 if a bar is missed.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import layerline
from layerline.cluster.load import load_config
from layerline.initializer import blocking
from layerline.initializer.compile import compile_config
from layerline.initializer.nodes.probe import probe
from layerline.models.compile.memory import need_of
from layerline.sources.feed import open_feed
from reporting import Row, report
from support.processes import Processes
from support.pytorch import converted

FRAMES = 16

CASES = {
    "ResNet-50": {"model": "resnet50"},
    "ResNet-50 in int8": {"model": "resnet50", "precision": "int8", "calibration": "sample"},
    "AlexNet": {"model": "alexnet", "weights": "random"},
    "ViT-base": {"model": "hf:google/vit-base-patch16-224"},
    "DETR": {"model": "hf:facebook/detr-resnet-50"},
    "MiniLM": {"model": "hf:sentence-transformers/all-MiniLM-L6-v2"},
}


def frames_for(model):
    """A figure is for the largest frame: a text of the most tokens, or a wide picture."""
    random = np.random.default_rng(0)
    if model.text:
        lengths = [*random.integers(4, model.text.max_tokens, FRAMES), model.text.max_tokens]
        return [{"input_ids": random.integers(1000, 30_000, (1, length))} for length in lengths]
    photos = [frame.load() for frame in open_feed(["sample"])]
    sizes = [(640, 480), (1200, 720), (720, 1200), (500, 500)] * (FRAMES // 4)
    return [photos[number % len(photos)].resize(size) for number, size in enumerate(sizes)]


def stated_and_peak(settings, way, folder):
    """In MB, on a new node whose `memory` is just what was stated."""
    with Processes(folder) as processes:
        address = processes.node().address
        settings = {**settings, "roles": {"whole": {"nodes": [address]}}}
        config = load_config(settings)
        compiled = compile_config(config)
        [answer] = blocking.run(probe(config.addresses, None))
        need = need_of(compiled.deployment.parts[0], compiled.model.store)
        stated = -(-(answer.vitals.own_memory + getattr(need, way)) // 10**6)
        hosts = {"default": {"memory": f"{stated}MB"}}
        with layerline.connect({**settings, "hosts": hosts}) as cluster:
            for result in cluster.map(frames_for(compiled.model)):
                assert result.error is None, result.error
            return stated, cluster.stats()["nodes"][0]["peak_rss_mb"]


def main() -> int:
    cases, rows = dict(CASES), []
    if yolo := os.environ.get("YOLO"):
        cases[Path(yolo).stem] = {"model": yolo}
    with tempfile.TemporaryDirectory() as name:
        for title, settings in cases.items():
            if settings["model"].startswith("hf:"):
                converted(settings["model"])
            for way in ("fast", "lean"):
                stated, peak = stated_and_peak(settings, way, Path(name))
                figure = f"{peak:.0f} of {stated} MB: {peak / stated:.0%}"
                rows.append(
                    Row(f"{title}, {way}", figure, "75% to 100%", 0.75 <= peak / stated <= 1)
                )
    return report(rows)


if __name__ == "__main__":
    sys.exit(main())
