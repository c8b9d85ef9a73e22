import json
import time
from collections import defaultdict
from dataclasses import replace
from itertools import combinations

import pytest

from layerline.core.values import INITIALIZER, Address, Deployment, Edge, Hop, Part, Slice
from layerline.errors import ConfigError
from layerline.results.sinks.open import open_sinks

PARTS = (Part("conv", Slice("")), *(Part("fc", Slice(""), number, 2) for number in range(2)))
LINKS = [(INITIALIZER, 0), (0, 1), (0, 2), (1, INITIALIZER), (2, INITIALIZER)]
DEPLOYMENT = Deployment("", PARTS, tuple(Edge("x", *link) for link in LINKS), (), {})


def hop(part, transfer, arrived, queue, codec, compute):
    address = Address(f"127.0.0.1:{7101 + part}")
    return Hop(part, address, queue, compute, 64, codec, transfer, 1, PARTS[part].role, arrived)


HOPS = (hop(0, 1, 1, 9, 2, 18), hop(1, 2, 32, 0, 0, 3), hop(2, 3, 33, 1, 0.5, 4.5))


def test_json_lines_give_each_hop_and_the_way_back(make_result, tmp_path):
    with open_sinks(str(tmp_path / "out.jsonl"), None, top_k=1, timings=True) as sinks:
        sinks.write(make_result(0, hops=HOPS))
        sinks.write(make_result(1, error="broken"))
    good, bad = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert good["hops"][2] == {
        "role": "fc",
        "node": "127.0.0.1:7103",
        "transfer_ms": 3,
        "queue_ms": 1,
        "codec_ms": 0.5,
        "compute_ms": 4.5,
        "batch": 1,
        "bytes_out": 64,
    }
    assert good["return_ms"] == 2.23
    assert "hops" not in bad


@pytest.mark.parametrize(("timings", "lines"), [(True, 5), (False, 1)])
def test_text_has_a_line_for_each_hop_only_if_asked(make_result, capsys, timings, lines):
    open_sinks(None, None, top_k=1, timings=timings).write(make_result(hops=HOPS))
    text = capsys.readouterr().out
    assert len(text.splitlines()) == lines
    conv = "conv at 127.0.0.1:7101 transfer 1.0 queue 9.0 codec 2.0 compute 18.0 ms"
    assert (conv in " ".join(text.split())) == timings


def test_csv_refuses_timings(tmp_path):
    with pytest.raises(ConfigError, match=r"Use --output .*out\.jsonl"):
        open_sinks(str(tmp_path / "out.csv"), None, top_k=1, timings=True)


def test_a_trace_is_whole_after_every_frame_and_its_slices_nest(make_result, tmp_path):
    path = tmp_path / "trace.json"
    with open_sinks(None, None, top_k=1, trace=path) as sinks:
        sinks.begin(DEPLOYMENT)
        start = time.perf_counter()
        for frame in range(30):
            outcome = {"error": "broken"} if frame == 7 else {"hops": HOPS}
            sinks.write(make_result(frame, sent_s=start + frame * 0.0110003, **outcome))
            events = json.loads(path.read_text())
    lanes, arrows = defaultdict(list), defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[event["tid"]].append((event["ts"], event["ts"] + event["dur"], event["name"]))
    for slices in lanes.values():
        for (a, b, _), (c, d, _) in combinations(slices, 2):
            assert b <= c or d <= a or a <= c <= d <= b
    assert len(lanes) == 4 + 3 + 1 + 1  # As many as there are frames at each place at once.
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    for event in events:
        if event["ph"] in "sf":
            *_, inside = (name for a, b, name in lanes[event["tid"]] if a <= event["ts"] < b)
            arrows[event["id"]].append(f"{names[event['pid']].partition(' at')[0]}: {inside}")
    assert len(arrows) == 29 * len(LINKS)
    assert set(map(tuple, arrows.values())) == {
        ("initializer: sent", "conv: queue"),
        ("conv: compute", "fc 1/2: compute"),
        ("conv: compute", "fc 2/2: queue"),
        ("fc 1/2: compute", "initializer: way back"),
        ("fc 2/2: compute", "initializer: way back"),
    }
    assert [e["args"]["error"] for e in events if e["name"] == "frame 7 failed"] == ["broken"]


def test_a_trace_tells_apart_the_parts_of_one_node(make_result, tmp_path):
    hops = (HOPS[0], replace(HOPS[1], address=HOPS[0].address), HOPS[2])
    with open_sinks(None, None, top_k=1, trace=tmp_path / "t.json") as sinks:
        sinks.begin(DEPLOYMENT)
        sinks.write(make_result(0, hops=hops))
    events = json.loads((tmp_path / "t.json").read_text())
    nodes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert {e["name"]: nodes[e["pid"]] for e in events if e["name"].startswith("frame")} == {
        "frame 0": "initializer",
        "frame 0: conv": "conv, fc 1/2 at 127.0.0.1:7101",
        "frame 0: fc 1/2": "conv, fc 1/2 at 127.0.0.1:7101",
        "frame 0: fc 2/2": "fc 2/2 at 127.0.0.1:7103",
    }


def test_a_file_is_replaced_only_if_asked_and_only_by_a_result(tmp_path):
    path = tmp_path / "trace.json"
    path.write_text("mine")
    for existing in ("refuse", "resume", "append"):
        with pytest.raises(ConfigError, match=r"trace\.json"):
            open_sinks(None, None, top_k=1, trace=path, existing=existing)
    with open_sinks(None, None, top_k=1, trace=path, existing="overwrite") as sinks:
        sinks.begin(DEPLOYMENT)
    assert path.read_text() == "mine"
    with pytest.raises(ConfigError, match=r"ends in \.json"):
        open_sinks(None, None, top_k=1, trace=tmp_path / "cat.jpg", existing="overwrite")
