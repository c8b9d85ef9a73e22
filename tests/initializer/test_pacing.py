import heapq

import pytest

from layerline.initializer.pacing import Pacer
from layerline.initializer.timeline import Timeline
from layerline.proto import wire_pb2 as wire
from layerline.values import INITIALIZER, Address, Deployment, Edge, Hop, Part, Slice


def chain(length):
    parts = tuple(Part(f"role{index}", Slice("graph")) for index in range(length))
    ends = [INITIALIZER, *range(length), INITIALIZER]
    edges = tuple(Edge("x", ends[index], ends[index + 1]) for index in range(length + 1))
    return Deployment("id", parts, edges, (), {})


def simulate(stages, window=None):
    """Each stage is (replicas, transfer, compute). Gives the last frames' rate and latency."""
    placement = [[Address(f"n{p}:{r}") for r in range(s[0])] for p, s in enumerate(stages)]
    pacer, free, flying, now, ends = Pacer(chain(len(stages)), placement), {}, [], 0.0, []
    for frame in range(2000):
        while len(flying) >= (window or pacer.window):
            now, _, sent, hops = heapq.heappop(flying)
            pacer.record(hops, now - sent)
            ends.append((now, now - sent))
        time, hops = now, []
        for part, (replicas, transfer, compute) in enumerate(stages):
            node = placement[part][frame % replicas]
            arrived = free["link", node] = max(time, free.get(("link", node), 0)) + transfer
            started = max(arrived, free.get(node, 0))
            timed = {"transfer_ms": arrived - time, "arrived_ms": arrived - now}
            hops.append(Hop(part, node, started - arrived, compute, 0, role=str(part), **timed))
            time = free[node] = started + compute
        heapq.heappush(flying, (time, frame, now, hops))
    return 960 / (ends[-1][0] - ends[-961][0]), ends[-1][1]


@pytest.mark.parametrize(
    "stages",
    [
        [(8, 12, 400)],
        [(1, 30, 40)] * 8,
        [(1, 1, 100)] + [(1, 1, 2)] * 7,
        [(1, 200, 5)] + [(1, 1, 2)] * 7,
        [(6, 12, 1500), (1, 16, 90), (1, 1, 40)],
    ],
    ids=["replicas", "slow links", "one slow node", "one slow link", "vgg16"],
)
def test_the_default_window_fills_the_pipeline_and_queues_little(stages):
    rate, latency = simulate(stages)
    fastest, idle_latency = simulate(stages, window=100)[0], simulate(stages, window=1)[1]
    assert rate > 0.98 * fastest
    assert latency < 1.5 * idle_latency + 2 / fastest


@pytest.mark.parametrize(
    ("error_s", "transfers"), [(0, [10, 20]), (1, [0, 0]), (-1, [95, 0]), (None, [0, 0])]
)
def test_a_wrong_clock_never_puts_a_hop_out_of_order(error_s, transfers):
    ahead = None if error_s is None else 500 + error_s
    timed = [
        wire.Hop(part=1, arrived_s=507.035, compute_ms=1),
        wire.Hop(part=0, arrived_s=507.010, compute_ms=5),
    ]
    hops = Timeline(chain(2), lambda _: ahead).hops(timed, ("a", "b"), 7, 7, 7.1)
    assert [hop.transfer_ms for hop in hops] == pytest.approx(transfers)
