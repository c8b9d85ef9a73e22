"""Whether a run that watches cameras grows, goes stale or shows a password. It takes an hour.

An argument gives another number of minutes.
"""

import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from statistics import median, quantiles

import psutil

from reporting import Row, report
from support.broker import Listener, Mosquitto
from support.detectors import detector, scene
from support.graphs import save
from support.processes import Command, Processes
from support.streams import MjpegServer, RtspServer

SECRET = "s3cr3t"
PASSWORD = f"{SECRET} @/#"
SIZE = (128, 96)
CAMERA_FPS, FPS = 5, 2
VISIT_S = 20
"""A red patch is there for the first half of each such time."""
COLUMNS, ROWS, STEP = 28, 12, 4
KEEP = 4 * 10**6


class Clock:
    """A scene whose blue patch tells, by its place, when the picture was sent.

    A result's own `time` would not show what waits in buffers before the frame is read.
    """

    def __init__(self) -> None:
        self.sent: dict[int, list[float]] = {}

    def __call__(self, number: int):
        place = number % (COLUMNS * ROWS)
        self.sent.setdefault(place, []).append(time.monotonic())
        left, top = place % COLUMNS * STEP, place // COLUMNS * STEP
        is_visited = number / CAMERA_FPS % VISIT_S < VISIT_S / 2
        return scene(
            SIZE, (40, 72, 80, 92) if is_visited else None, (left, top, left + 12, top + 12)
        )

    def age(self, result: dict, at: float) -> float:
        [(left, top, *_)] = (d["box"] for d in result["detections"] if d["label"] == "blue patch")
        place = round(top / STEP) * COLUMNS + round(left / STEP)
        return at - max(sent for sent in self.sent[place] if sent < at)


def sample(run: Command, seconds: float) -> tuple[list[dict], float]:
    """A hundred looks at the initializer and its nodes, and the share of a core that they took."""
    initializer = psutil.Process(run.process.pid)
    named = {"initializer": initializer}
    named |= {f"node {n}": node for n, node in enumerate(initializer.children(), 1)}

    def cpu() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in named.values())

    samples, start, cpu_before = [], time.monotonic(), cpu()
    for number in range(1, 101):
        time.sleep(max(0, start + seconds * number / 100 - time.monotonic()))
        samples.append(
            {n: (p.memory_info().rss / 1e6, p.num_threads(), p.num_fds()) for n, p in named.items()}
        )
        if number % 10 == 0:
            memory = ", ".join(f"{name} {rss:.1f} MB" for name, (rss, *_) in samples[-1].items())
            print(f"{number}%: {len(run.out.lines):,} results, {memory}", flush=True)
    return samples, (cpu() - cpu_before) / seconds


def flatness(samples: list[dict]) -> list[Row]:
    """The second tenth of the time, which is past the warm-up, against the last."""
    rows = []
    for name in samples[0]:
        early, late = (
            [median(column) for column in zip(*(look[name] for look in part), strict=True)]
            for part in (samples[10:20], samples[90:])
        )
        figure = f"{early[0]:.1f} MB, {late[0]:.1f} MB"
        rows.append(Row(f"{name}: RSS early, late", figure, "+3%", late[0] <= 1.03 * early[0]))
        figure = f"{early[1]:.0f}, {late[1]:.0f}; {early[2]:.0f}, {late[2]:.0f}"
        holds = late[1] <= early[1] + 4 and late[2] <= early[2] + 4
        rows.append(Row(f"{name}: threads; open files", figure, "+4", holds))
    return rows


def freshness(name: str, ages: list[float], expected: float) -> list[Row]:
    tenth = len(ages) // 10
    early, late, p99 = median(ages[:tenth]), median(ages[-tenth:]), quantiles(ages, n=100)[-1]
    return [
        Row(f"{name}: results", f"{len(ages):,}", "90% of --fps", len(ages) >= 0.9 * expected),
        Row(
            f"{name}: median age early, late",
            f"{early * 1000:.0f} ms, {late * 1000:.0f} ms",
            f"+{1000 / CAMERA_FPS:.0f} ms",
            late <= early + 1 / CAMERA_FPS,
        ),
        Row(f"{name}: age, p99 and worst", f"{p99:.2f} s, {max(ages):.2f} s", "p99 1 s", p99 <= 1),
    ]


def with_login(url: str, password: str) -> str:
    return url.replace("://", f"://admin:{password}@")


def main(minutes: float) -> int:
    clock, login, seconds = Clock(), f"admin:{PASSWORD}", minutes * 60
    clip = [scene(SIZE, (n // 4, 20, n // 4 + 30, 60) if n < 250 else None) for n in range(500)]
    with (
        tempfile.TemporaryDirectory() as name,
        Processes(Path(name)) as processes,
        MjpegServer(CAMERA_FPS, login=login, show=clock) as mjpeg,
        RtspServer(login=login, pictures=clip) as rtsp,
        Mosquitto(Path(name), login=("admin", PASSWORD)) as broker,
        Listener(broker) as heard,
    ):
        folder, os.environ["LAYERLINE_CACHE"] = Path(name), name
        roles = {"front": {"until": "lit", "nodes": 1}, "back": {"nodes": 1}}
        processes.config({"model": str(save(detector(), folder / "patches.onnx")), "roles": roles})
        run = processes.start(
            *("layerline", "run", *(with_login(c.url, PASSWORD) for c in (mjpeg, rtsp))),
            *(
                "--fps",
                FPS,
                "--output",
                "-",
                "--annotate",
                "pictures",
                "--keep",
                f"{KEEP // 1000}kB",
            ),
            *("--stats", "stats.json", "--mqtt", f"mqtt://admin@127.0.0.1:{broker.port}/home"),
            LAYERLINE_MQTT_PASSWORD=PASSWORD,
        )
        run.out.wait_for_count(10)
        samples, cpu = sample(run, seconds)
        run.process.send_signal(signal.SIGINT)
        run.finish(130)
        heard.wait_for("home/status", b"offline")

        files = [file for file in folder.rglob("*") if file.is_file()]
        texts = [run.stdout.encode(), run.stderr.encode(), "".join(broker.log.lines).encode()]
        texts += [m.topic.encode() + m.payload for m in heard.messages]
        texts += [bytes(file) + file.read_bytes() for file in files]
        kept = sum(file.stat().st_size for file in files if file.parent.name == "pictures")

    steady = with_login(mjpeg.url, "***")
    results = list(zip(run.out.times, map(json.loads, run.out.lines), strict=True))
    failed = sum("error" in result for _, result in results)
    results = [(at, result) for at, result in results if "error" not in result]
    wall = time.time() - time.monotonic()
    sent_ages = [clock.age(r, at) for at, r in results if r["source"] == steady]
    read_ages = [
        at + wall - datetime.fromisoformat(r["time"]).timestamp()
        for at, r in results
        if r["source"] != steady
    ]
    told = Counter(
        e["event"] for e in heard.events if e["source"] == steady and e["label"] == "red"
    )
    visits = mjpeg.sent / CAMERA_FPS / VISIT_S
    leaks = sum(SECRET.encode() in text for text in texts)
    other_lines = [line for line in run.log.lines if "frames/s" not in line]
    status = report(
        [
            Row("Minutes; share of a core", f"{minutes:g}; {cpu:.1%}"),
            Row("Frames that failed", str(failed), "0", not failed),
            *flatness(samples),
            *freshness("MJPEG, from sending", sent_ages, FPS * seconds),
            *freshness("RTSP, from reading", read_ages, FPS * seconds),
            Row(
                "Visits; appeared, left",
                f"{visits:.1f}; {told['appeared']}, {told['left']}",
                "within 1",
                all(abs(told[way] - visits) <= 1 for way in ("appeared", "left")),
            ),
            Row("Pictures kept", f"{kept / 1e6:.1f} MB", f"{KEEP / 1e6:g} MB", 0 < kept <= KEEP),
            Row("Log lines, but for progress", str(len(other_lines)), "40", len(other_lines) <= 40),
            Row(f"Passwords in {len(texts):,} logs, files, messages", str(leaks), "0", not leaks),
        ]
    )
    print("\nSome bars are MISSED." if status else "\nAll bars hold.")
    return status


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 60))
