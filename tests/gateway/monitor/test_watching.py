"""What the page is told, and what it costs when there is no page."""

import gc
import itertools
import json
import weakref
from collections import Counter

import pytest
from PIL import Image

import layerline
from layerline.gateway.monitor import watch
from layerline.gateway.monitor.rates import Rates
from layerline.initializer.nodes.connection import NodeConnection
from layerline.initializer.schedule.traffic import FrameTraffic
from layerline.sources.frame import MonitorSample
from support.checked import Load, eventually
from support.graphs import distinct_input
from support.monitored import Monitor, monitoring, png
from support.processes import three_roles
from support.streams import MjpegServer

PICTURE = Image.linear_gradient("L").resize((1600, 800)).convert("RGB")
TOKEN = "a-token-of-some-length"


def layout(state):
    return {
        role["name"]: [[node["address"] for node in part["nodes"]] for part in role["parts"]]
        for role in state["pipeline"]["roles"]
    }


def nodes_in(state):
    return [n for role in state["pipeline"]["roles"] for p in role["parts"] for n in p["nodes"]]


def test_it_costs_nothing_while_nobody_watches(nodes, small_model, monkeypatch):
    costs, kept = Counter(), []

    def count(owner, method, cost, size):
        real = getattr(owner, method)

        def counting(*arguments):
            costs[cost] += size(*arguments)
            return real(*arguments)

        monkeypatch.setattr(owner, method, counting)

    def note(sample, _):
        kept.append(weakref.ref(sample))
        return 1

    def all_are_let_go():
        gc.collect()
        return not any(reference() for reference in kept)

    def run_frames():
        assert not any(result.error for result in cluster.map([small] * 10))
        return +costs

    small = PICTURE.resize((16, 16))
    monkeypatch.setattr(watch, "LINGER_S", 1.0)
    count(MonitorSample, "keep", "pictures", note)
    count(NodeConnection, "measure_memory", "calls to nodes", lambda node: node.address in nodes)
    count(
        FrameTraffic,
        "_collect",
        "sketches",
        lambda _, __, out: sum(len(h.sketches) for h in out.head.hops),
    )
    with layerline.connect(three_roles(small_model, nodes)) as cluster, monitoring(cluster) as page:
        eventually(lambda: costs["calls to nodes"] >= len(nodes))  # Each is asked at its start.
        costs.clear()
        page.call("").read()
        assert not run_frames()

        page.state_when(lambda state: len(run_frames()) == 3 and state["latest"])

        eventually(lambda: cluster._pipeline.frame_hook is None)
        eventually(all_are_let_go)
        costs.clear()
        assert not run_frames()


def test_it_tells_the_load_and_follows_a_change_of_deployment(nodes, small_model):
    config = three_roles(small_model, nodes)
    halves = {"front": {"until": "conv", "tiles": nodes[:2]}, "back": {"nodes": nodes[2:3]}}
    with (
        layerline.connect(config) as cluster,
        monitoring(cluster) as monitor,
        Load(cluster, small_model),
    ):
        figures = ("busy", "fps", "bytes_per_s", "round_trip_ms", "memory")
        state = monitor.state_when(
            lambda state: all(node.get(key) for node in nodes_in(state) for key in figures)
        )
        assert layout(state) == {
            "conv": [nodes[:2]],
            "fc1": [nodes[2:3], nodes[3:4]],
            "fc2": [nodes[4:]],
        }
        pipeline, last = state["pipeline"], nodes_in(state)[-1]
        assert pipeline["flows"] == [["in", 0], [0, 1], [0, 2], [1, 3], [2, 3], [3, "out"]]
        assert last["fps"] == pytest.approx(pipeline["fps"])
        assert last["bytes_per_s"] == pytest.approx(10 * 4 * pipeline["fps"])

        cluster.apply({**config, "roles": halves})
        state = monitor.state_when(
            lambda state: state["latest"] and state["latest"]["heat"],
            cut=state["cuts"][1]["tensor"],
        )
        assert layout(state) == {"front": [nodes[:1], nodes[1:2]], "back": [nodes[2:3]]}
        assert state["pipeline"]["roles"][0]["split"] == "tile"
        assert state["latest"]["heat"]["shape"] == [1, 4, 7, 7]


def test_rates_follow_a_slow_flow_and_fall_to_nothing_when_it_stops(nodes, small_model):
    rates, clock = Rates(), itertools.count()

    def fps_each_second(frames):
        for count in frames:
            list(cluster.map(map(distinct_input, range(count))))
            recent = rates.read(cluster._pipeline, next(clock))
            yield recent and recent.stats.fps

    with layerline.connect(three_roles(small_model, nodes), window=2) as cluster:
        assert list(fps_each_second([0, 5, 5, 5, 5, 5])) == [None, 5, 5, 5, 5, 5]
        assert list(fps_each_second([0] * 5))[-2:] == [0, 0]
        slow = list(fps_each_second([1, 0, 0, 0, 0, 0] * 10))
    assert slow[30:] == pytest.approx([1 / 6] * 30, rel=0.3)


def test_a_dropped_picture_leaves_no_line_and_no_gap(processes, nodes, small_model):
    config = processes.config(three_roles(small_model, nodes))
    run = processes.start("initializer", "synthetic", "--output", "-", "--monitor", "127.0.0.1:0")
    monitor = Monitor.of(run)
    latest = monitor.state_when(lambda state: state["latest"])["latest"]
    assert latest["picture"].startswith("data:image/jpeg;base64,")

    seen = monitor.drop(png(PICTURE), name="ramp.png")
    assert "not a picture" in monitor.drop(b"text", name="notes.txt")["result"]["error"]
    last = monitor.drop(png(PICTURE))["result"]["frame"]
    run.out.wait_for_count(last + 5)
    run.process.terminate()
    lines = [json.loads(line) for line in run.finish(130).stdout.splitlines()]

    assert [(line["frame"], line["source"]) for line in lines] == [
        (number, f"synthetic#{number}") for number in range(len(lines))
    ]
    assert "failed" not in run.stderr
    assert (seen["result"]["source"], seen["size"]) == ("ramp.png", [1600, 800])
    with layerline.connect(config) as cluster:
        expected = [best.label for best in cluster.infer(PICTURE).top()]
    assert [best["label"] for best in seen["result"]["top"]] == expected


def test_a_picture_over_the_limit_is_told_of_no_option_that_a_run_lacks(nodes, small_model):
    with layerline.connect(three_roles(small_model, nodes)) as cluster, monitoring(cluster) as page:
        answer = page.call("monitor/picture", b"", {"Content-Length": 10**8})
        assert json.load(answer)["error"].endswith("64,000,000 bytes. Send less.")


@pytest.mark.slow
def test_a_cameras_dropped_frames_are_counted(processes, nodes, small_model):
    node = processes.node()
    processes.config(three_roles(small_model, [*nodes[:4], node.address]))
    with MjpegServer(fps=100) as camera:
        run = processes.start("initializer", camera.url, "--monitor", "127.0.0.1:0")
        monitor = Monitor.of(run)
        monitor.state_when(lambda state: state["pipeline"]["frames"])
        node.process.kill()  # From now on, no frame is taken.
        state = monitor.state_when(lambda state: state["pipeline"]["dropped"] > 10)
        [sample] = monitor.metrics()["layerline_frames_dropped"].samples
        assert sample.value >= state["pipeline"]["dropped"]
        run.process.terminate()
        run.finish(130)


def test_with_a_token_only_the_pages_own_files_are_open(nodes, small_model, monkeypatch):
    monkeypatch.setenv("LAYERLINE_TOKEN", TOKEN)
    with layerline.connect(three_roles(small_model, nodes)) as cluster, monitoring(cluster) as page:
        assert "default-src 'none'" in page.call("").headers["Content-Security-Policy"]
        assert page.call("monitor/page/main.js").headers.get_content_type() == "text/javascript"
        for call in (["monitor/state", None], ["metrics", None], ["monitor/picture", png(PICTURE)]):
            assert page.call(*call).status == 401
            assert page.call(*call, {"Authorization": f"Bearer {TOKEN}"}).status == 200


def test_off_loopback_it_does_not_start_without_a_token(processes, nodes, small_model):
    processes.config(three_roles(small_model, nodes))
    options = ("--monitor", "0.0.0.0:0", "--output", "out.jsonl")
    run = processes.run("initializer", "synthetic", *options, status=2, LAYERLINE_TOKEN="")
    assert "export LAYERLINE_TOKEN" in run.stderr
    assert not (processes.folder / "out.jsonl").exists()
