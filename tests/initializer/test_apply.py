"""`cluster.apply` on real nodes, under load."""

import asyncio
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import layerline
from layerline.initializer.nodes import group
from layerline.initializer.nodes.connection import NodeConnection
from layerline.results.sinks.trace import TraceFile
from support.checked import Load, described, eventually
from support.graphs import distinct_input
from support.processes import PATIENCE_S, free_addresses


def whole(model, nodes, **settings):
    return {"model": str(model), "roles": {"whole": {"nodes": nodes}}, **settings}


def halves(model, front, back, until="flatten", **settings):
    roles = {"front": {"until": until, "nodes": front}, "back": {"nodes": back}}
    return {"model": str(model), "roles": roles, **settings}


def test_changes_side_by_side_lose_and_replay_nothing(nodes, small_model):
    a, b, c, d, e = nodes
    sharded = halves(small_model, [a, b], [c])
    sharded["roles"]["back"] = {"until": "fc1", "shards": [c, d]}
    sharded["roles"]["last"] = {"nodes": [e], "batch": 4}
    with (
        layerline.connect(whole(small_model, [a])) as cluster,
        Load(cluster, small_model) as load,
    ):
        cluster.apply(halves(small_model, [b], [a]))
        load.wait_for_route(front=b, back=a)
        cluster.apply(sharded)
        load.wait_for_use_of(e)
        cluster.apply(halves(small_model, [c], [b], until="fc1"))
        load.wait_for_route(front=c, back=b)
        load.go_on()
        stats = cluster.stats()
        eventually(lambda: [described(at).pipelines for at in nodes] == [0, 1, 1, 0, 0])
    assert (stats["changes"], stats["replayed"], stats["errors"]) == (3, 0, 0)
    assert [(node["role"], node["address"]) for node in stats["nodes"]] == [
        ("front", c),
        ("back", b),
    ]
    assert 0 < stats["nodes"][0]["frames"] < stats["frames"]


def test_a_trace_names_each_frames_own_parts(nodes, small_model, tmp_path):
    trace = TraceFile(tmp_path / "trace.json", "refuse")
    with layerline.connect(whole(small_model, nodes[:1])) as cluster:
        before = cluster.infer(distinct_input(0))
        cluster.apply(halves(small_model, nodes[:1], nodes[1:2]))
        after = cluster.infer(distinct_input(1))
    trace.begin(before.deployment)
    trace.write(before)
    trace.write(after)
    trace.close()
    names = {event["name"] for event in json.loads((tmp_path / "trace.json").read_text())}
    assert {name for name in names if ":" in name} == {
        "frame 0: whole",
        "frame 1: front",
        "frame 1: back",
    }


def test_a_change_that_cannot_be_made_leaves_the_cluster_running(nodes, small_model):
    a, b = nodes[:2]
    refusals = [
        (whole("resnet18", [a]), layerline.ConfigError, "`model` is resnet18, but"),
        (whole(small_model, [a], input={"scale": 2}), layerline.ConfigError, "`input` is not"),
        (whole(small_model, [a], decode="yolox"), layerline.ConfigError, "`decode` is not"),
        (whole(small_model, 2), layerline.ConfigError, "a count of nodes"),
        (halves(small_model, [a], [b], until="fc9"), layerline.ConfigError, "no such layer"),
        (halves(small_model, [a], free_addresses(1)), layerline.ClusterError, "nothing is listen"),
        (
            whole(small_model, [b], hosts={"default": {"memory": "40MB"}}),
            layerline.ClusterError,
            "`memory` is 40 MB",
        ),
    ]
    with (
        layerline.connect(whole(small_model, [a]), wait=0) as cluster,
        Load(cluster, small_model) as load,
    ):
        for config, error, message in refusals:
            with pytest.raises(error, match=message):
                cluster.apply(config)
        load.go_on()
        load.wait_for_route(whole=a)
        assert (cluster.stats()["changes"], cluster.stats()["replayed"]) == (0, 0)
        eventually(lambda: (described(a).pipelines, described(b).pipelines) == (1, 0))
    with pytest.raises(layerline.ClusterError, match="closed"):
        cluster.apply(whole(small_model, [b]))


def test_the_old_roles_come_back_if_the_new_ones_fail_after_a_pause(nodes, small_model, caplog):
    too_small = whole(small_model, nodes[:1], hosts={"default": {"memory": "40MB"}})
    with (
        layerline.connect(halves(small_model, nodes[:1], nodes[1:2])) as cluster,
        Load(cluster, small_model) as load,
    ):
        with pytest.raises(layerline.ClusterError, match="`memory` is 40 MB"):
            cluster.apply(too_small)
        assert "Going back" in caplog.text
        load.go_on()
        load.wait_for_route(front=nodes[0], back=nodes[1])


def test_closing_ends_a_change_that_waits_for_a_node(nodes, small_model, caplog):
    with ThreadPoolExecutor() as pool:
        with layerline.connect(whole(small_model, nodes[:1]), wait=1e6) as cluster:
            change = pool.submit(cluster.apply, whole(small_model, free_addresses(1)))
            eventually(lambda: "Waiting" in caplog.text)
        with pytest.raises(layerline.ClusterError, match="closed"):
            change.result(PATIENCE_S)


def test_a_replica_that_is_slow_to_take_its_slice_joins_later(nodes, small_model, monkeypatch):
    quick, slow = nodes[:2]
    prepare, has_arrived = NodeConnection._prepare, threading.Event()

    async def over_a_slow_link(node, link):
        if node.address == slow:
            await asyncio.to_thread(has_arrived.wait, PATIENCE_S)
        return await prepare(node, link)

    monkeypatch.setattr(NodeConnection, "_prepare", over_a_slow_link)
    monkeypatch.setattr(group, "SPARE_REPLICA_WAIT_S", 0.1)
    with (
        layerline.connect(whole(small_model, [quick, slow])) as cluster,
        Load(cluster, small_model) as load,
    ):
        assert [node["frames"] > 0 for node in cluster.stats()["nodes"]] == [True, False]
        has_arrived.set()
        load.wait_for_use_of(slow)


def test_a_change_rescues_frames_whose_only_node_is_gone(processes, nodes, small_model):
    doomed = processes.node()
    with (
        layerline.connect(whole(small_model, [doomed.address]), wait=1e6) as cluster,
        Load(cluster, small_model) as load,
    ):
        doomed.process.kill()
        cluster.apply(whole(small_model, nodes[:1]))
        load.wait_for_route(whole=nodes[0])


@pytest.mark.slow
def test_where_both_do_not_fit_it_pauses_and_no_node_passes_its_limit(
    processes, heavy_model, caplog
):
    caplog.set_level(logging.INFO, "layerline")
    a, b = (node.address for node in processes.nodes(2))
    limit = described(a).rss + 135e6  # For half of the model, and not for all of it.
    hosts = {"default": {"memory": f"{limit / 1e6:.0f}MB"}}
    with (
        layerline.connect(halves(heavy_model, [a], [b], "fc2", hosts=hosts)) as cluster,
        Load(cluster, heavy_model) as load,
    ):
        for front, back in [(b, a), (a, b), (b, a)]:
            cluster.apply(halves(heavy_model, [front], [back], "fc2", hosts=hosts))
            load.wait_for_route(front=front, back=back)
            load.go_on()
        stats = cluster.stats()
    assert caplog.text.count("Pausing") == 3
    assert all(node["peak_rss_mb"] * 1e6 < limit for node in stats["nodes"]), stats


@pytest.mark.slow
def test_the_memory_of_old_slices_comes_back(processes, heavy_model):
    a, b = (node.address for node in processes.nodes(2))
    idle = described(a).rss
    with (
        layerline.connect(whole(heavy_model, [a])) as cluster,
        Load(cluster, heavy_model) as load,
    ):
        assert described(a).rss > idle + 140e6
        cluster.apply(halves(heavy_model, [a], [b], "flatten"))
        load.wait_for_route(front=a, back=b)
        eventually(lambda: described(a).rss < idle + 50e6)


@pytest.mark.slow
def test_a_launched_cluster_starts_the_nodes_that_it_needs_and_stops_the_rest(
    processes, small_model
):
    def node_count():
        children = set(psutil.Process().children()) - earlier
        return sum("--attached" in child.cmdline() for child in children)

    earlier, [listed] = set(psutil.Process().children()), free_addresses(1)
    with layerline.launch(whole(small_model, 1)) as cluster, Load(cluster, small_model) as load:
        cluster.apply(processes.config(halves(small_model, 2, [listed])))
        load.wait_for_use_of(listed)
        assert node_count() == 3
        with pytest.raises(layerline.ClusterError, match="`memory`"):
            cluster.apply(whole(small_model, 4, hosts={"default": {"memory": "40MB"}}))
        assert node_count() == 3
        cluster.apply(whole(small_model, 1))
        assert node_count() == 1
        load.go_on()
    assert node_count() == 0


@pytest.mark.slow
def test_nodes_that_are_killed_during_changes_lose_no_frame(processes, nodes, small_model):
    a, b = nodes[:2]
    [flaky] = free_addresses(1)
    layouts = [halves(small_model, [a, flaky], [b]), halves(small_model, [b], [flaky, a], "fc1")]
    node = processes.node(listen=flaky)
    with layerline.connect(layouts[0]) as cluster, Load(cluster, small_model) as load:
        for turn, delay in enumerate([0, 0.02, 0.1, 0.5], 1):
            load.wait_for_use_of(flaky)
            killing = threading.Timer(delay, node.process.kill)
            killing.start()
            with ThreadPoolExecutor() as pool:
                change = pool.submit(cluster.apply, layouts[turn % 2])
                killing.join()
                node.process.wait()
                node = processes.node(listen=flaky)
                change.result(PATIENCE_S)
            load.go_on()
