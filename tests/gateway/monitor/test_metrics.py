"""`/metrics`, read back by Prometheus' own parser."""

import asyncio
import re
from pathlib import Path

import psutil
import pytest

import layerline
from layerline.initializer import blocking
from support.checked import eventually
from support.graphs import distinct_input
from support.monitored import monitoring
from support.processes import three_roles

ODD_ROLE = 'a "b" \\ {c}'


def by(label, family):
    return {sample.labels[label]: sample.value for sample in family.samples}


def test_the_metrics_are_the_figures_of_the_results(processes, nodes, small_model):
    doomed = processes.node()
    config = three_roles(small_model, [doomed.address, *nodes[1:]])
    config["roles"][ODD_ROLE] = config["roles"].pop("fc2")
    with layerline.connect(config) as cluster, monitoring(cluster) as monitor:
        results = list(cluster.map([*map(distinct_input, range(20)), {"wrong": 1}]))[:-1]
        metrics, replayed = monitor.metrics(), cluster.stats()["replayed"]
        doomed.process.kill()
        eventually(lambda: not by("node", monitor.metrics()["layerline_node_up"])[doomed.address])
        after = monitor.metrics()

    for name, value in {"frames": 21, "frame_errors": 1, "replays": replayed}.items():
        assert by("model", metrics[f"layerline_{name}"]) == {"small": value}

    *buckets, count, total = metrics["layerline_frame_latency_seconds"].samples
    seconds = [result.latency_ms / 1000 for result in results]
    assert (count.value, total.value) == (20, pytest.approx(sum(seconds)))
    for bucket in buckets:
        bound = float(bucket.labels["le"])
        fewest, most = (sum(s <= bound * slack for s in seconds) for slack in (0.995, 1.005))
        assert fewest <= bucket.value <= most

    hops = [hop for result in results for hop in result.hops]
    for name, share in {
        "frames": lambda hop: 1,
        "busy_seconds": lambda hop: (hop.compute_ms + hop.codec_ms) / 1000,
        "queue_seconds": lambda hop: hop.queue_ms / 1000,
        "sent_bytes": lambda hop: hop.bytes_out,
    }.items():
        family = metrics[f"layerline_node_{name}"]
        expected = {
            address: sum(share(hop) for hop in hops if hop.address == address)
            for address in (doomed.address, *nodes[1:])
        }
        assert (family.type, by("node", family)) == ("counter", pytest.approx(expected))
    assert by("role", metrics["layerline_node_frames"])[ODD_ROLE] == 20

    memory = "layerline_node_resident_memory_bytes"
    assert 10e6 < by("node", metrics[memory])[doomed.address] < 1e9
    assert doomed.address not in by("node", after[memory])

    manual = (Path(__file__).parents[3] / "docs/monitor.md").read_text()
    manual = manual.partition("A language model has these too")[0]
    served = {name + "_total" * (family.type == "counter") for name, family in metrics.items()}
    documented = set(re.findall(r"^\| `(layerline_\w+)`", manual, re.MULTILINE))
    assert documented == served | {"layerline_cache_hits_total"}


def test_a_link_that_ends_does_not_cancel_whoever_asks_for_memory(processes, small_model):
    started = processes.node()

    async def ask_and_end_the_link(node):
        asking = asyncio.create_task(node.measure_memory())
        await asyncio.sleep(0)
        node.reassign(node.assignment)
        await asyncio.wait([asking])
        return asking

    config = {"model": str(small_model), "roles": {"whole": {"nodes": [started.address]}}}
    with layerline.connect(config) as cluster:
        [node] = cluster._pipeline.group.nodes.values()
        psutil.Process(started.process.pid).suspend()
        assert not blocking.run(ask_and_end_the_link(node)).cancelled()
