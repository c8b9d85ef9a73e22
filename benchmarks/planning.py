"""The planner's speed, and its plans on emulated boards: `make bench BENCH=planning`, as root.

CASES and PHOTOS are as for speed.py. It exits with 1 if a bar is missed.
"""

import sys
import time
from random import Random
from unittest.mock import patch

from boards.plans import MIXED, Case, latency, poor_boards, vit
from boards.scaling import Outcome, Setting
from boards.suite import run_cases
from layerline.planner.costs.facts import BATCH
from layerline.planner.costs.forecast import forecast
from layerline.planner.costs.parts import Costs
from layerline.planner.search import throughput
from layerline.planner.search.search import EXACT_CODECS, SearchOptions, search
from reporting import Row
from support.fleets import MB, random_chain, random_fleet


def growth(_: Setting) -> Outcome:
    """No two nodes are alike, and none holds a fifth of the model."""
    out = Outcome()
    for nodes in (8, 32, 64, 128, 256):
        random, seconds = Random(nodes), []
        chain = random_chain(random, 500, max_weights=min(nodes, 32) * MB // 3)
        fleet = random_fleet(random, chain, nodes, rooms=(100 * MB, 300 * MB))
        for options in (
            SearchOptions(),
            SearchOptions(lossy=True),
            SearchOptions("latency", lossy=True),
        ):
            started = time.perf_counter()
            if search(chain, fleet, options) is None:
                sys.exit(f"No plan was found for {nodes} nodes.")
            seconds.append(time.perf_counter() - started)
        what = f"Search, 500 layers, {nodes} different nodes: exact codecs, lossy, latency"
        figure = ", ".join(f"{each:.1f}" for each in seconds) + " s"
        bar = ("under 10 s", max(seconds) < 10) if nodes == 32 else ()
        out.rows.append(Row(what, figure, *bar))
    return out


def heuristic(_: Setting) -> Outcome:
    out, shares = Outcome(), []
    for seed in range(30):
        random = Random(seed)
        chain = random_chain(random, 24)
        costs = Costs(chain, random_fleet(random, chain, 8))
        exact = throughput.pipeline(costs, EXACT_CODECS, (1, BATCH))
        with patch.object(throughput, "_MAX_MOVES", 0):
            rough = throughput.pipeline(costs, EXACT_CODECS, (1, BATCH))
        if exact:
            shares.append(forecast(costs, rough).fps / forecast(costs, exact).fps if rough else 0)
    what = f"Heuristic search against exact search, on {len(shares)} cases of 8 nodes: mean, worst"
    out.rows.append(Row(what, f"{sum(shares) / len(shares):.0%}, {min(shares):.0%}"))
    return out


CASES = {
    "growth": growth,
    "heuristic": heuristic,
    "resnet": Case("ResNet-50, mixed boards", "resnet", MIXED, share_of_sum=0.9),
    "resnet-tight": Case(
        "ResNet-50, mixed boards of 190 MB, `--lossy`", "resnet", MIXED, 100, 190, True, 0.7
    ),
    "resnet-20": Case("ResNet-50, 5 boards of 190 MB, 20 Mbit/s", "resnet", [0.2] * 5, 20, 190),
    "vgg-6": Case("VGG16, 6 boards of 300 MB", "vgg", [0.2] * 6, memory=300, seconds=15, warm_up=2),
    "vgg-10": Case(
        "VGG16, 10 boards of 350 MB", "vgg", [0.15] * 10, memory=350, seconds=15, warm_up=2
    ),
    "mobilenet-20": Case("MobileNetV2, 4 boards, 20 Mbit/s", "mobilenet", [0.3] * 4, 20, seconds=5),
    "mobilenet": Case(
        "MobileNetV2, mixed boards, 1,000 Mbit/s", "mobilenet", MIXED, 1000, seconds=5
    ),
    "minilm": Case("MiniLM, 5 boards, 1,000 Mbit/s", "minilm", [0.2] * 5, 1000, seconds=5),
    "minilm-tight": Case("MiniLM, mixed boards of 170 MB", "minilm", MIXED, memory=170, seconds=6),
    "vit": vit,
    "poor": poor_boards,
    "latency": latency,
}

if __name__ == "__main__":
    sys.exit(run_cases("planning", CASES))
