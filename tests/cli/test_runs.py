import csv
import json
import signal
from datetime import datetime

import numpy as np
import psutil
import pytest

from support import OUTSIDE_DATA, needs_outside_data
from support.graphs import Whole, assert_equal_outputs, distinct_input
from support.media import jpeg, numbered_picture
from support.processes import free_addresses, three_roles
from support.streams import MjpegServer


@pytest.fixture
def feed(processes, small_model, nodes):
    """Runs an initializer against the shared nodes."""
    processes.config(three_roles(small_model, nodes))
    return lambda *arguments, status=0: processes.run("initializer", *arguments, status=status)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_messy_folder_finishes_with_a_line_for_each_picture(feed, tmp_path):
    good = jpeg(numbered_picture(1, (400, 300)))
    files = {
        "a cat.jpg": good,
        "cut off.jpg": good[: len(good) // 2],
        "empty.png": b"",
        "notes.txt": b"no picture",
        "sub/deeper/été.JPG": good,
    }
    for name, content in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content)
    run = feed("in", "--output", "-", "--stats", "stats.json", status=1)
    assert [(line["frame"], line["source"], "error" in line) for line in records(run.stdout)] == [
        (0, "in/a cat.jpg", False),
        (1, "in/cut off.jpg", True),
        (2, "in/empty.png", True),
        (3, "in/sub/deeper/été.JPG", False),
    ]
    assert "4 frames, 2 failed, 1 file skipped" in run.stderr
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert (stats["frames"], stats["errors"], stats["skipped"]) == (4, 2, 1)


@needs_outside_data
def test_every_frame_of_a_real_video_comes_out(feed):
    lines = records(feed(OUTSIDE_DATA / "videos" / "bottle-detection.mp4", "--output", "-").stdout)
    assert [line["frame"] for line in lines if "top" in line] == list(range(1189))


def test_tensors_go_in_and_come_out_with_labels_and_figures(feed, tmp_path, small_model, nodes):
    for number in range(3):
        np.savez(tmp_path / f"{number}.npz", **distinct_input(number))
    (tmp_path / "labels.txt").write_bytes(
        "\r\n".join(f" é{n} " for n in range(10)).encode("utf-16")
    )
    options = ["--output", "out.csv", "--save-tensors", "saved", "--stats", "stats.json"]
    run = feed("*.npz", "--loop", "--frames", 40, "--top-k", 1, "--labels", "labels.txt", *options)

    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 40
    for number, row in enumerate(rows):
        expected = Whole(small_model)(distinct_input(number % 3))
        assert_equal_outputs(np.load(tmp_path / "saved" / f"{number:06}.npz"), expected)
        assert row["label"] == f"é{expected['softmax_out'].argmax()}"

    stats = json.loads((tmp_path / "stats.json").read_text())
    assert [node["address"] for node in stats["nodes"]] == nodes
    assert [node["role"] for node in stats["nodes"]] == ["conv", "conv", "fc1", "fc1", "fc2"]
    assert [node["bytes_out"] for node in stats["nodes"][2:]] == [40 * 64 * 4] * 2 + [40 * 10 * 4]
    assert sum(node["frames"] for node in stats["nodes"][:2]) == 40
    assert all(node["peak_rss_mb"] > 0 and 0 <= node["busy"] <= 1 for node in stats["nodes"])
    assert 0 < stats["latency_ms"]["p50"] <= stats["latency_ms"]["p99"]
    assert run.stdout == ""
    assert "Bottleneck: " in run.stderr


def test_a_live_stream_gives_its_newest_frames_and_never_shows_its_password(feed, tmp_path):
    with MjpegServer(fps=2000, login="me:s3cret") as server:
        url = server.url.replace("://", "://me:s3cret@") if "@" not in server.url else server.url
        run = feed(url, "--frames", 100, "--window", 1, "--output", "-", "--stats", "s.json", "-d")
    times = [datetime.fromisoformat(line["time"]) for line in records(run.stdout)]
    assert len(times) == 100
    assert times == sorted(times)
    assert json.loads((tmp_path / "s.json").read_text())["dropped"] > 0
    assert "s3cret" not in run.stdout + run.stderr


def test_the_initializer_may_start_first_and_says_for_whom_it_waits(processes, small_model):
    addresses = free_addresses(5)
    processes.config(three_roles(small_model, addresses))
    for address in addresses[:4]:
        processes.node(listen=address)
    initializer = processes.start("initializer", "synthetic", "--frames", 3)
    initializer.log.wait_for(
        rf"Waiting up to \d+ s for {addresses[4]} \(fc2\): nothing is listening"
    )
    processes.node(listen=addresses[4])
    assert len(initializer.finish().stdout.splitlines()) == 3


def test_a_replica_that_is_missing_does_not_stop_a_run(processes, small_model, nodes):
    [absent] = free_addresses(1)
    processes.config(three_roles(small_model, [absent, *nodes[1:]]))
    run = processes.run("initializer", "synthetic", "--frames", 3, "--wait", 1)
    assert f"Going on without {absent} (conv)" in run.stderr
    assert len(run.stdout.splitlines()) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_finishes_its_frames_and_stops_its_nodes(processes, small_model, number):
    processes.config(three_roles(small_model, free_addresses(5)))
    run = processes.start("layerline", "run", "synthetic", "--output", "-", "--stats", "stats.json")
    run.out.wait_for_count(50)
    nodes = psutil.Process(run.process.pid).children()
    run.process.send_signal(number)
    frames = [line["frame"] for line in records(run.finish(130).stdout) if "top" in line]
    assert frames == list(
        range(json.loads((processes.folder / "stats.json").read_text())["frames"])
    )
    assert "frames/s. Latency" in run.stderr
    assert len(nodes) == 5
    assert not any(node.is_running() for node in nodes)


def test_nodes_end_when_their_launcher_is_killed(processes, small_model):
    processes.config(
        {"model": str(small_model), "input": {"scale": 1}, "roles": {"a": {"nodes": 2}}}
    )
    run = processes.start("layerline", "run", "synthetic", "--debug")
    run.out.wait_for_count(1)
    run.process.kill()
    run.log.wait_for(r"\[node \d+\] Stopped", times=2)


@pytest.mark.slow
def test_a_killed_run_is_resumed_where_its_file_ends(feed, processes, tmp_path):
    for number in range(6):
        numbered_picture(number).save(tmp_path / f"{number}.png")
    feed("*.png", "--output", "whole.jsonl")
    whole = (tmp_path / "whole.jsonl").read_text()
    (tmp_path / "out.jsonl").write_text(whole[: whole.index('"3.png"')])

    assert "--resume" in feed("*.png", "--output", "out.jsonl", status=2).stderr
    assert "was 2.png" in feed("[1-5].png", "--output", "out.jsonl", "--resume", status=2).stderr
    for _ in range(2):
        feed("*.png", "--output", "out.jsonl", "--resume")
    feed("0.png", "--output", "out.jsonl", "--append")

    def essence(text):
        return [(line["frame"], line["source"], line["top"]) for line in records(text)]

    expected = [*essence(whole), (6, *essence(whole)[0][1:])]
    assert essence((tmp_path / "out.jsonl").read_text()) == expected
    feed("0.png", "--output", "out.jsonl", "--overwrite")
    assert essence((tmp_path / "out.jsonl").read_text()) == expected[:1]
