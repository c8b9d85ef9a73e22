"""MQTT topics and payloads. Home Assistant's entities and their history hang on these names."""

import hashlib
import json

from support.broker import Listener, Mosquitto
from support.detectors import scene
from support.media import write_video
from support.streams import MjpegServer

from .comparison import assert_kept, types_of

SEEN = scene((128, 96), red=(16, 16, 64, 48), blue=(80, 48, 112, 80))


def payload(message):
    if message.payload.startswith(b"\xff\xd8"):
        return "<JPEG>"
    if message.payload.startswith(b"{"):
        return types_of(json.loads(message.payload), {"sw_version", "time", "box", "frame"})
    return message.payload.decode()


def test_a_video_gives_the_same_messages(stored, feed):
    # Only a state's latest value is sent, so ON must last for many of the sender's turns.
    write_video(stored / "a+b #1.mp4", [SEEN] * 600)
    with Mosquitto(stored) as broker, Listener(broker) as heard:
        feed("boxes.yaml", "a+b #1.mp4", "--mqtt", f"{broker.url}/home")
        heard.wait_until(lambda: len(heard.events) == 4)
        heard.wait_for("home/status", b"offline")
        with Listener(broker) as late:
            # What is retained comes before this.
            late.client.publish("end", b"end", 1)
            late.wait_for("end", b"end")
    found = {}
    for message in (each for each in heard.messages if each.topic != "end"):
        facts = {"retained": message.topic in late.latest, "qos": message.qos}
        facts = found.setdefault(message.topic, facts)
        content = payload(message)
        if isinstance(content, str):
            facts.setdefault("payloads", set()).add(content)
        else:
            name = f"{content['label']} {content['event']}" if "event" in content else "payload"
            facts[name] = content
    assert_kept("mqtt", found)


def test_a_camera_keeps_its_topic_and_the_time_in_its_results(stored, feed):
    broker = Mosquitto(stored, login=("user", "secret"))
    with MjpegServer(fps=20, show=lambda _: SEEN) as camera, broker, Listener(broker) as heard:
        run = feed(
            *("boxes.yaml", camera.url, "--frames", 1, "--output", "-"),
            *("--mqtt", f"mqtt://user@127.0.0.1:{broker.port}/home"),
            LAYERLINE_MQTT_PASSWORD="secret",
        )
        heard.wait_for("home/status", b"offline")
    words = camera.url.removeprefix("http://").translate(str.maketrans(".:/", "___")).strip("_")
    digest = hashlib.sha256(json.dumps([camera.url]).encode()).hexdigest()[:8]
    assert f"home/{words}-{digest}/status" in heard.latest
    varying = {"source", "time", "latency_ms", "box"}
    assert_kept("camera_line", types_of(json.loads(run.stdout), varying))
