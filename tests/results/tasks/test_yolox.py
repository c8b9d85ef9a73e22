"""`decode: yolox`, from the picture to the box."""

import re

import numpy as np
import pytest
from PIL import Image

import layerline
from layerline.errors import ConfigError
from support import OUTSIDE_DATA, needs_outside_data
from support.graphs import Sketch, save

CELLS = 8 * 12 + 4 * 6 + 2 * 3
"""Of a picture of 96 by 64."""


def config_for(rows, folder, nodes):
    """A model that gives these rows, with the top left pixel's first channel as each objectness."""
    sketch = Sketch()
    x = sketch.add("Flatten", sketch.input("images", [1, 3, 64, 96]))
    first = sketch.add("Gather", x, np.int64([0]), axis=1)
    weights = np.zeros_like(rows)
    weights[:, 4] = 1 / 255
    x = sketch.add("Add", sketch.add("Mul", first, weights[None]), rows[None], name="output")
    model = save(sketch.model(x), folder / "yolox.onnx")
    return {"model": str(model), "decode": "yolox", "roles": {"whole": {"nodes": nodes[:1]}}}


@pytest.mark.parametrize("is_decoded", [False, True])
def test_a_cell_gives_a_box_in_the_sources_pixels(tmp_path, nodes, is_decoded):
    rows = np.zeros((CELLS, 5 + 3), np.float32)
    cell = 8 * 12 + 1 * 6 + 2  # Row 1, column 2, of the grid with a stride of 16.
    rows[cell] = [0.5, 0.25, np.log(2), 0, 0, 0, 0.1, 0.9]
    if is_decoded:
        rows[:, 0], rows[cell, :4] = np.linspace(0, 96, CELLS), [40, 20, 32, 16]
    with layerline.connect(config_for(rows, tmp_path, nodes)) as cluster:
        # It is halved, and padded below only. The model takes blue first, from 0 to 255.
        [found] = cluster.infer(Image.new("RGB", (192, 80), (0, 0, 204))).detections
    assert (found.class_id, found.score) == (2, pytest.approx(0.8 * 0.9))
    assert found.box == pytest.approx((48, 24, 112, 56))


def test_another_models_output_is_refused(tmp_path, nodes):
    config = config_for(np.zeros((CELLS + 1, 8), np.float32), tmp_path, nodes)
    with pytest.raises(ConfigError, match=rf"reads \[1, {CELLS}, 5 \+ classes\]"):
        layerline.connect(config)


@needs_outside_data
@pytest.mark.slow
def test_yolox_nano_finds_the_same_boxes_in_int8(processes):
    model, video = (
        OUTSIDE_DATA / n for n in ("models/yolox_nano.onnx", "videos/bottle-detection.mp4")
    )
    lowering = {"precision": "int8", "calibration": str(OUTSIDE_DATA / "photos")}
    config = {"model": str(model), "decode": "yolox", "roles": {"whole": {"nodes": 1}}}
    processes.config(config | lowering | {"calibration_frames": 30})
    run = processes.start("layerline", "verify", video, "--frames", 100).finish(timeout=600)
    found, sure = map(int, re.search(r"found again: (\d+) of (\d+)", run.stdout).groups())
    assert found > 0.9 * sure > 20
