"""The real command, between real cameras and a real broker."""

import json
import signal
from contextlib import ExitStack
from io import BytesIO

import pytest
from PIL import Image

from layerline.results.mqtt.topics import Topics
from support.broker import Listener, Mosquitto
from support.detectors import detector, scene
from support.graphs import save
from support.media import write_video
from support.streams import MjpegServer, RtspServer

pytestmark = pytest.mark.slow

SIZE, PATCH = (256, 192), (64, 48, 160, 128)
EMPTY, RED, BLUE = scene(SIZE), scene(SIZE, red=PATCH), scene(SIZE, blue=PATCH)
LOGIN = ("shelf", "s3cret of the broker@/#")


@pytest.fixture(autouse=True)
def config(processes):
    roles = {"front": {"until": "lit", "nodes": 1}, "back": {"nodes": 1}}
    model = save(detector(), processes.folder / "patches.onnx")
    processes.config({"model": str(model), "roles": roles})


def with_login(url, password):
    return url.replace("://", f"://admin:{password}@")


def test_one_event_each_way_while_a_camera_and_the_broker_restart(processes, tmp_path):
    door = MjpegServer(fps=20, login="admin:s3cret door", show=lambda _: EMPTY)
    yard = RtspServer(login="admin:s3cret/yard", pictures=[BLUE] * 500)
    broker = Mosquitto(tmp_path, login=LOGIN)
    with door, ExitStack() as yard_on, ExitStack() as broker_on:
        yard_on.enter_context(yard)
        broker_on.enter_context(broker)
        at_door, in_yard = (Topics("home", with_login(c.url, "***")) for c in (door, yard))

        def results_go_on(camera):
            so_far = len(run.out.lines)
            run.out.wait_until(lambda: "".join(run.out.lines[so_far:]).count(camera.source) >= 10)

        def visit(heard):
            before = heard.changes
            # The model misses it now and then, as real ones do.
            door.show = lambda number: RED if number % 7 else EMPTY
            heard.wait_for(at_door.state("red"), b"ON")
            results_go_on(at_door)
            door.show = lambda _: EMPTY
            heard.wait_until(lambda: ("red", "left") in heard.changes[len(before) :])
            results_go_on(at_door)
            assert heard.changes == [*before, ("red", "appeared"), ("red", "left")]

        with Listener(broker) as first:
            run = processes.start(
                *("layerline", "run", "--output", "-", "--fps", "10"),
                *(with_login(door.url, "s3cret door"), with_login(yard.url, "s3cret/yard")),
                *("--mqtt", f"mqtt://shelf@127.0.0.1:{broker.port}/home"),
                LAYERLINE_MQTT_PASSWORD=LOGIN[1],
            )
            first.wait_until(lambda: first.changes == [("blue patch", "appeared")])
            first.wait_for(at_door.status, b"online")
            visit(first)
            appeared = first.events[1]
            assert (appeared["source"], appeared["score"]) == (at_door.source, pytest.approx(0.9))
            assert appeared["box"] == pytest.approx(PATCH, abs=4)
            snapshot = Image.open(BytesIO(first.latest[at_door.snapshot]))
            assert snapshot.getpixel((snapshot.width // 2, snapshot.height // 2))[0] > 200

            yard_on.close()
            first.wait_for(in_yard.status, b"offline")
            results_go_on(at_door)
            assert first.latest[at_door.status] == b"online"
            yard_on.enter_context(yard)
            first.wait_for(in_yard.status, b"online")
            results_go_on(in_yard)
            assert len(first.events) == 3

        broker_on.close()
        run.log.wait_for("The broker .* is lost")
        results_go_on(at_door)
        results_go_on(in_yard)
        broker_on.enter_context(broker)
        with Listener(broker) as second:
            kept = {t: value for t, value in first.latest.items() if not t.endswith("/events")}
            second.wait_until(lambda: second.latest == kept)
            assert kept[in_yard.state("blue_patch")] == b"ON"
            broker.freeze()
            results_go_on(at_door)
            broker.thaw()
            visit(second)
            assert len(second.events) == 2

            run.process.send_signal(signal.SIGINT)
            run.finish(130)
            for topic in ("home/status", at_door.status, in_yard.status):
                second.wait_for(topic, b"offline")

    frames = [json.loads(line)["frame"] for line in run.stdout.splitlines()]
    assert frames == list(range(len(frames)))
    assert f"{in_yard.source} is back" in run.stderr
    assert f"{at_door.source} is lost" not in run.stderr
    messages = [m.topic.encode() + m.payload for m in (*first.messages, *second.messages)]
    assert b"s3cret" not in b"".join([run.stdout.encode(), run.stderr.encode(), *messages])


def test_a_killed_run_shows_as_offline_and_the_next_takes_over_its_labels(processes, tmp_path):
    camera = MjpegServer(fps=20, show=lambda _: scene(SIZE, red=PATCH, blue=(0, 0, 40, 40)))
    with camera, Mosquitto(tmp_path) as broker, Listener(broker) as heard:
        arguments = ("layerline", "run", camera.url, "--mqtt", f"{broker.url}/home")
        run = processes.start(*arguments)
        heard.wait_until(lambda: len(heard.events) == 2)
        assert heard.latest["home/status"] == b"online"
        run.process.kill()
        heard.wait_for("home/status", b"offline")
        topics = set(heard.latest)

        camera.show = lambda _: BLUE
        processes.start(*arguments)
        heard.wait_until(lambda: ("red", "left") in heard.changes)
        assert heard.changes[2:] == [("red", "left")]
        assert set(heard.latest) == topics


def test_a_video_gives_its_events_by_its_own_time(processes, tmp_path):
    write_video(tmp_path / "a+b #1.mp4", [RED] * 25 + [EMPTY] * 100 + [RED] * 5 + [BLUE] * 25)
    with Mosquitto(tmp_path) as broker, Listener(broker) as heard:
        processes.run("run", "a+b #1.mp4", "--mqtt", f"{broker.url}/home")
        heard.wait_until(lambda: len(heard.events) >= 4)
    assert [(e["source"], e["label"], e["event"], e["frame"]) for e in heard.events] == [
        ("a+b #1.mp4", "red", "appeared", 13),
        ("a+b #1.mp4", "red", "left", pytest.approx(100, abs=1)),
        ("a+b #1.mp4", "blue patch", "appeared", 143),
        ("a+b #1.mp4", "blue patch", "left", 154),
    ]
