import re

import pytest

from layerline.core.values import Address, Hop, Part, Slice
from layerline.initializer.meter import Meter
from layerline.initializer.stats import NodeStats, Stats
from layerline.results.result import Result


def test_fps_leaves_out_the_warm_up_and_latency_is_each_frames_own():
    meter, hop = Meter(warm_up=4), Hop(0, Address("pi1:1"), 0, compute_ms=50, bytes_out=7)
    meter.sent(size=0, now=100)
    for number in range(100):
        result = Result(number, "", {}, latency_ms=400 + number, hops=(hop,))
        meter.record(result, now=110.1 + number / 10)  # The first takes ten seconds to come.
    meter.record(Result(100, "", {}, latency_ms=0, error="broken"), now=500)
    assert meter.fps == pytest.approx(10)
    assert meter.latency_ms(0.5) == pytest.approx(449, rel=0.005)
    assert meter.latency_ms(0.99) == pytest.approx(498, rel=0.005)
    assert meter.share_of_time(meter.loads[0, "pi1:1"].compute_s) == pytest.approx(0.25)
    assert (meter.frames, meter.errors) == (101, 1)


def node(host, role, busy=0.2, sent=4000, **part):
    return NodeStats(Address(f"{host}:1"), Part(role, Slice(""), **part), 1, 100, busy, sent, None)


FRONT, BACK = node("pi0", "front", sent=10**8), node("pi1", "back")
HERE = (node("localhost", "front"), node("127.0.0.1", "back"))


@pytest.mark.parametrize(
    ("nodes", "figures", "words"),
    [
        (
            (FRONT, node("pi1", "back", busy=0.95)),
            {},
            "role 'back', whose nodes compute 95% of the time. Give 'back' more nodes",
        ),
        ((FRONT, BACK), {"window_full": 0.1}, "the source"),
        ((FRONT, BACK), {}, "the network.* pi0:1 sends the most, 80.0 Mbit/s.*q8` on 'front'"),
        (
            (node("pi0", "front", sent=10**8, quantiser=Slice("")), BACK),
            {},
            "the network.* give 'front' a `compress` of fewer bits",
        ),
        ((FRONT, node("pi1", "back", sent=10**9)), {}, "the network.*lossless` on 'back'"),
        (
            (FRONT, node("pi1", "a", sent=6 * 10**7), node("pi1", "b", sent=7 * 10**7), BACK),
            {},
            "the network.* pi1:1 sends the most, 104.0 Mbit/s.* on 'b'",
        ),
        ((FRONT, BACK), {"bytes_in": 10**9}, "the network.* the initializer sends the most, 800"),
        ((FRONT, BACK), {"window_is_fixed": True}, "the network or the window.*above 3.*compress"),
        (HERE, {}, "this machine's cores"),
        (HERE, {"window_is_fixed": True}, "the window.*above 3"),
    ],
)
def test_the_bottleneck_is_named(nodes, figures, words):
    stats = Stats(100, 0, 0, 10, 1, 1, window=3, nodes=nodes, **{"window_full": 1} | figures)
    assert re.match(f"Bottleneck: {words}", stats.bottleneck())
    assert stats.limiting_role == ("back" if words.startswith("role") else None)
    assert ("--window" in stats.bottleneck()) == stats.window_is_fixed
