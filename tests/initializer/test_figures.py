import re

import pytest

from layerline.initializer.meter import Meter
from layerline.initializer.stats import NodeStats, Stats
from layerline.results.result import Result
from layerline.values import Address, Hop, Part, Slice


def test_fps_leaves_out_the_warm_up_and_latency_is_each_frames_own():
    meter, hop = Meter(warm_up=4), Hop(0, Address("pi1:1"), 0, compute_ms=50, bytes_out=7)
    meter.sent(now=100)
    for number in range(100):
        result = Result(number, "", {}, latency_ms=400 + number, hops=(hop,))
        meter.record(result, now=110.1 + number / 10)  # The first takes ten seconds to come.
    meter.record(Result(100, "", {}, latency_ms=0, error="broken"), now=500)
    assert meter.fps == pytest.approx(10)
    assert meter.latency_ms(0.5) == pytest.approx(449, rel=0.005)
    assert meter.latency_ms(0.99) == pytest.approx(498, rel=0.005)
    assert meter.share_of_time(meter.loads[0, "pi1:1"].compute_s) == pytest.approx(0.25)
    assert (meter.frames, meter.errors) == (101, 1)


@pytest.mark.parametrize(
    ("busy", "window_full", "words"),
    [
        (
            (0.3, 0.95),
            1,
            "role 'back', whose nodes compute 95% of the time. Give 'back' more nodes",
        ),
        ((0.3, 0.2), 0.1, "the source."),
        ((0.3, 0.2), 1, "the network or the window.* pi0:1 sends the most, 80.0 Mbit/s"),
    ],
)
def test_the_bottleneck_is_named(busy, window_full, words):
    nodes = tuple(
        NodeStats(Address(f"pi{n}:1"), Part(role, Slice("")), 1, 100, busy[n], sent, None)
        for n, (role, sent) in enumerate([("front", 10**8), ("back", 4000)])
    )
    stats = Stats(100, 0, 0, 10, 1, 1, window=3, window_full=window_full, nodes=nodes)
    assert re.match(f"Bottleneck: {words}", stats.bottleneck())
