"""Whether anything grows or goes stale over a long run. It takes a little over 10 minutes."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from statistics import median

import psutil

import layerline
from reporting import Row, report
from support.graphs import Whole, assert_equal_outputs, classifier, distinct_input, save
from support.processes import Command, Processes, three_roles
from support.streams import MjpegServer

FRAMES, WARM_UP_FRAMES = 200_000, 10_000
KILLS, WARM_UP_KILLS = 100, 10
IDLE_S = 600
STREAM_S = 30
REST_S = 45
"""For links to close, and for gRPC's own pool of threads to settle."""

Usage = dict[tuple[int, str], int]


def usage(pids: Iterable[int]) -> Usage:
    figures = {}
    for pid in pids:
        process = psutil.Process(pid)
        status = Path(f"/proc/{pid}/status").read_text()
        figures[pid, "peak RSS"] = int(status.partition("VmHWM:")[2].split()[0])
        figures[pid, "threads"] = process.num_threads()
        figures[pid, "open files"] = process.num_fds()
    return figures


def forget_peaks(pids: Iterable[int]) -> None:
    """So that a peak from starting up cannot hide growth below it."""
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def growth(after: str, warm: Usage, end: Usage) -> list[Row]:
    """Of each figure, in the process where it grew most."""
    rows = []
    for what in ("peak RSS", "threads", "open files"):
        most = max(end[key] / warm[key] - 1 for key in warm if key[1] == what)
        rows.append(Row(f"After {after}: {what}", f"{most:+.1%}", "at most +10%", most <= 0.1))
    return rows


def long_run(config: Path, model: Path, nodes: list[Command]) -> list[Row]:
    """This process is the initializer. It checks every result, and stalls now and then."""
    pids, whole = [os.getpid(), *(node.process.pid for node in nodes)], Whole(model)
    with layerline.connect(config) as cluster:
        for number, result in enumerate(cluster.map(map(distinct_input, range(FRAMES)))):
            assert_equal_outputs(result.outputs, whole(distinct_input(number)))
            if number % 1000 == 0:
                time.sleep(0.25)
            if number == WARM_UP_FRAMES // 2:
                forget_peaks(pids)
            if number == WARM_UP_FRAMES:
                warm = usage(pids)
        assert number == FRAMES - 1
        return growth(f"{FRAMES:,} frames", warm, usage(pids))


def killed_initializers(processes: Processes, nodes: list[Command]) -> list[Row]:
    def at_rest() -> Usage:
        for node in nodes:
            node.log.wait_for("left", times=len(node.log.wait_for("came from")))
        time.sleep(REST_S)
        return usage(node.process.pid for node in nodes)

    for number in range(WARM_UP_KILLS + KILLS):
        if number == WARM_UP_KILLS // 2:
            forget_peaks(node.process.pid for node in nodes)
        if number == WARM_UP_KILLS:
            warm = at_rest()
        run = processes.start("initializer", "synthetic")
        run.out.wait_for_count(50)
        run.process.kill()
        run.process.wait()
    return growth(f"{KILLS} killed initializers", warm, at_rest())


def freshness(processes: Processes) -> list[Row]:
    """ResNet-50 on one thread is much slower than the stream."""
    hosts = {"default": {"threads": 1}}
    config = processes.config(
        {"model": "resnet50", "roles": {"all": {"nodes": 1}}, "hosts": hosts}, "live.yaml"
    )
    with MjpegServer(fps=100, size=(640, 360)) as camera:
        options = ("--config", config, "--output", "-", "--stats", "stats.json")
        run = processes.start("layerline", "run", camera.url, *options)
        run.out.wait_for_count(1)
        run.out.wait_until(lambda: run.out.times[-1] - run.out.times[0] > STREAM_S + 5)
        run.process.terminate()
        run.finish(130)
    clock, first = time.time() - time.monotonic(), run.out.times[0]
    ages = {
        at - first: at + clock - datetime.fromisoformat(json.loads(line)["time"]).timestamp()
        for at, line in zip(run.out.times, run.out.lines, strict=True)
    }
    early = median(age for at, age in ages.items() if at < 5)
    late = median(age for at, age in ages.items() if at > STREAM_S)
    stats = json.loads((processes.folder / "stats.json").read_text())
    return [
        Row("A fast stream: results, dropped", f"{stats['frames']:,}, {stats['dropped']:,}"),
        Row(
            f"their age at first, and after {STREAM_S} s",
            f"{early * 1000:.0f} ms, {late * 1000:.0f} ms",
        ),
        Row("later against earlier", f"{late / early:.2f}", "under 1.25", late < 1.25 * early),
    ]


def main() -> int:
    with tempfile.TemporaryDirectory() as name, Processes(Path(name)) as processes:
        os.environ["LAYERLINE_CACHE"] = name
        model = save(classifier(), processes.folder / "small.onnx")
        processes.run("keygen", "cluster.key")

        def start_cluster(file: str) -> tuple[Path, list[Command]]:
            nodes = processes.nodes(5, "--key", "cluster.key")
            settings = three_roles(model, [node.address for node in nodes], key="cluster.key")
            return processes.config(settings, file), nodes

        idle_config, idle_nodes = start_cluster("idle.yaml")
        config, nodes = start_cluster("cluster.yaml")
        with layerline.connect(idle_config, wait=0) as idle:
            idle.infer(distinct_input(0))
            idle_since = time.monotonic()
            rows = long_run(config, model, nodes) + killed_initializers(processes, nodes)
            rows += freshness(processes)
            time.sleep(max(idle_since + IDLE_S - time.monotonic(), 0))
            assert_equal_outputs(
                idle.infer(distinct_input(1)).outputs, Whole(model)(distinct_input(1))
            )
            log = "".join(line for node in idle_nodes for line in node.log.lines)
        breaks = log.count(" left") + log.count(" is down")
        minutes = (time.monotonic() - idle_since) / 60
        return report(
            [
                *rows,
                Row(
                    f"Links that broke in {minutes:.0f} idle minutes", str(breaks), "0", not breaks
                ),
            ]
        )


if __name__ == "__main__":
    sys.exit(main())
