"""Detectors on real nodes, from the picture to the box."""

import json
import signal
from contextlib import suppress

import av
import numpy as np
import pytest
from PIL import Image

import layerline
from support import OUTSIDE_DATA, needs_outside_data
from support.detectors import BLUE_SCORE, RED_SCORE, detector, scene
from support.graphs import save
from support.media import write_video

Turn = Image.Transpose
# What a camera stores, for each EXIF orientation.
STORED = {3: Turn.ROTATE_180, 5: Turn.TRANSPOSE, 6: Turn.ROTATE_90, 8: Turn.ROTATE_270}


def config_for(model, folder, nodes, **settings):
    roles = {"body": {"until": "lit", "nodes": nodes[:1]}, "head": {"nodes": nodes[1:2]}}
    return {"model": str(save(model, folder / "detector.onnx")), "roles": roles, **settings}


def patches(width, height):
    """Off the centre, and within what a crop to 4:3 keeps."""
    x, y, unit = width // 2, height // 2, min(width, height) // 10
    return (x - 3 * unit, y - 3 * unit, x - unit, y), (
        x + unit,
        y + unit,
        x + 4 * unit,
        y + 2 * unit,
    )


def assert_boxes(found, size):
    """To within one and a half of the model's pixels."""
    assert np.abs(np.subtract(found, patches(*size))).max() <= max(1, 1.5 * max(size) / 96)


@pytest.mark.parametrize(
    ("layout", "fit"),
    [
        ("anchors", {}),
        ("rows", {}),
        ("anchors", {"resize": "antialias"}),  # This decodes the large JPEGs at a reduced size.
        ("anchors", {"fit": "stretch"}),
        ("rows", {"fit": "crop", "crop": 0.9, "resize": "antialias"}),
    ],
)
def test_boxes_are_in_the_upright_sources_pixels(tmp_path, nodes, layout, fit):
    settings = {"input": fit} if fit else {}
    with layerline.connect(config_for(detector(layout), tmp_path, nodes, **settings)) as cluster:
        for size in ((640, 240), (241, 643), (64, 48)):
            red, blue = cluster.infer(scene(size, *patches(*size))).detections
            assert (red.class_id, red.label, blue.class_id) == (0, "red", 2)
            assert (red.score, blue.score) == pytest.approx((RED_SCORE, BLUE_SCORE))
            assert_boxes([red.box, blue.box], size)
        for orientation, turn in STORED.items():
            size, exif = (1203, 1601), Image.Exif()
            exif[0x0112] = orientation
            scene(size, *patches(*size)).transpose(turn).save(tmp_path / "a.jpg", exif=exif)
            result = cluster.infer(tmp_path / "a.jpg")
            assert_boxes([found.box for found in result.detections], size)
            assert result.picture is None
        assert cluster.infer(scene((50, 50))).detections == []


def test_keywords_choose_among_boxes_and_tensors_keep_the_models_pixels(tmp_path, nodes):
    config = config_for(detector(task="pose", more=6), tmp_path, nodes)
    red, blue = patches(128, 96)
    tensor = np.float32(scene((128, 96), red, blue)).transpose(2, 0, 1)[None] / 255
    for keywords, box in (({"min_score": 0.7}, red), ({"classes": ["blue patch"]}, blue)):
        with layerline.connect(config, **keywords) as cluster:
            [found] = cluster.infer({"images": tensor}).detections
        assert isinstance(found, layerline.Detection)
        assert found.box == box


@pytest.mark.slow
def test_a_turned_video_is_annotated_upright_and_not_over_itself(processes, tmp_path, nodes):
    processes.config(config_for(detector(), tmp_path, nodes))
    size = (360, 640)
    stored = scene(size, *patches(*size)).transpose(Turn.ROTATE_270)
    clip = write_video(tmp_path / "in.mp4", [stored] * 3, rotation=(90, False))
    options = ("--output", "-", "--annotate", "out.mp4", "--classes", "red,2")
    lines = processes.run("initializer", "in.mp4", *options).stdout.splitlines()
    assert_boxes([found["box"] for found in json.loads(lines[2])["detections"]], size)
    with av.open(tmp_path / "out.mp4") as video:
        frames = list(video.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.08])
    left, top, right, bottom = patches(*size)[0]
    green = frames[0].to_ndarray(format="rgb24")[(top + bottom) // 2, :, 1]
    assert np.abs(np.flatnonzero(green > 128)[[0, -1]] - (left, right)).max() <= 10

    before = clip.read_bytes()
    run = processes.run("initializer", "*.mp4", "--annotate", clip, "--overwrite", status=2)
    assert "among the sources" in run.stderr
    assert clip.read_bytes() == before


@pytest.mark.parametrize("how", ["--overwrite", "--append --keep 1MB"])
def test_saved_tensors_never_take_the_place_of_the_sources(processes, tmp_path, nodes, how):
    processes.config(config_for(detector(), tmp_path, nodes))
    np.savez(tmp_path / "000000.npz", images=np.zeros(1))
    run = processes.run("initializer", "*.npz", "--save-tensors", ".", *how.split(), status=2)
    assert "--save-tensors would replace '000000.npz'" in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_the_video_plays_however_the_run_ends(processes, tmp_path, nodes, how):
    processes.config(config_for(detector(), tmp_path, nodes))
    run = processes.start("initializer", "synthetic", "--annotate", "out.mp4")
    run.out.wait_for_count(80)
    run.process.send_signal(getattr(signal, how))
    lines = run.finish(130 if how == "SIGINT" else -9).stdout.splitlines()
    count = 0
    # A kill may tear the last fragment, which holds a second: 25 frames.
    with av.open(tmp_path / "out.mp4") as video, suppress(av.InvalidDataError):
        for _ in video.decode(video=0):
            count += 1
    assert count == len(lines) if how == "SIGINT" else count >= len(lines) - 27


@pytest.mark.slow
@needs_outside_data
def test_yolo_on_three_nodes_finds_the_bottles(processes):
    cuts = {"a": {"until": "model.6"}, "b": {"until": "model.15"}, "c": {}}
    roles = {name: {**cut, "nodes": 1} for name, cut in cuts.items()}
    processes.config({"model": str(OUTSIDE_DATA / "models/yolov8n_int8.onnx"), "roles": roles})
    video = OUTSIDE_DATA / "videos" / "bottle-detection.mp4"
    run = processes.run("run", video, "--frames", 3, "--min-score", 0.5, "--output", "-")
    lines = run.stdout.splitlines()
    assert len(lines) == 3
    for line in lines:
        found = sorted((found["box"], found["label"]) for found in json.loads(line)["detections"])
        assert [label for _, label in found] == ["bottle"] * 3
        expected = [(55, 108, 124, 316), (285, 109, 347, 315), (508, 106, 574, 317)]
        assert np.abs(np.subtract([box for box, _ in found], expected)).max() < 5
