"""Real nodes that are killed, frozen and stopped while frames flow."""

import json
import re
import signal
from itertools import count

import numpy as np
import psutil
import pytest

import layerline
from support.checked import eventually
from support.graphs import Sketch, Whole, assert_equal_outputs, distinct_input, looping_model, save
from support.processes import PATIENCE_S, free_addresses, replicated_roles, three_roles

MAX_FRAMES = 100_000


class Checked:
    """An endless run of distinct frames, each result of which is checked as it is read."""

    def __init__(self, cluster, model):
        self._results = cluster.map(map(distinct_input, count()))
        self._whole = Whole(model)
        self.frames = 0

    def read(self):
        result = next(self._results)
        assert (result.frame, result.error) == (self.frames, None)
        assert_equal_outputs(result.outputs, self._whole(distinct_input(self.frames)))
        self.frames += 1
        assert self.frames < MAX_FRAMES
        return {hop.address for hop in result.hops}

    def read_many(self, frames):
        """The addresses that the later half of them passed."""
        return set().union(*[self.read() for _ in range(frames)][frames // 2 :])

    def read_until_it_uses(self, address):
        while address not in self.read():
            pass


def test_a_replica_of_each_role_is_killed_frozen_and_restarted_and_no_frame_is_lost(
    processes, small_model
):
    addresses = free_addresses(8)
    nodes = {address: processes.node(listen=address) for address in addresses}
    with layerline.connect(replicated_roles(small_model, addresses)) as cluster:
        run = Checked(cluster, small_model)
        for address in (addresses[0], addresses[2], addresses[6]):
            run.read_many(100)
            nodes[address].process.kill()
            assert address not in run.read_many(200)
            nodes[address] = processes.node(listen=address)
            run.read_until_it_uses(address)

            replayed = cluster.stats()["replayed"]
            nodes[address].process.send_signal(signal.SIGSTOP)
            assert address not in run.read_many(200)
            nodes[address].process.send_signal(signal.SIGCONT)
            assert cluster.stats()["replayed"] > replayed
            run.read_until_it_uses(address)
            run.read_many(200)
    assert run.frames > 2000


def test_a_node_that_is_stopped_in_mid_run_ends_cleanly_and_loses_nothing(
    processes, small_model, nodes
):
    leaving = processes.node()
    with layerline.connect(three_roles(small_model, [leaving.address, *nodes[1:]])) as cluster:
        run = Checked(cluster, small_model)
        run.read_until_it_uses(leaving.address)
        leaving.process.terminate()
        while leaving.process.poll() is None:
            run.read()
        leaving.finish(0)
        assert leaving.address not in run.read_many(100)


def test_a_spare_steps_in_and_is_free_again_once_the_node_is_back(processes, small_model, nodes):
    shard, last, spare = processes.nodes(3)
    addresses = [*nodes[:3], shard.address, last.address]
    with layerline.connect(three_roles(small_model, addresses, nodes=[spare.address])) as cluster:
        run = Checked(cluster, small_model)
        assert spare.address not in run.read_many(50)
        shard.process.kill()
        assert spare.address in run.read_many(100)
        processes.node(listen=shard.address)
        run.read_until_it_uses(shard.address)
        last.process.kill()
        # A replica that a busy machine has slowed may get no frames for a while.
        assert run.read_many(100) - set(addresses[:2]) == {*addresses[2:4], spare.address}
    assert spare.log.wait_for(r"Ready to run (.*) \(") == ["as a spare", "fc1 2/2", "fc2"]


def test_a_spare_stands_in_for_a_node_that_never_started(small_model, nodes):
    config = three_roles(small_model, [*nodes[:4], *free_addresses(1)], nodes=[nodes[4]])
    with layerline.connect(config, wait=0) as cluster:
        assert nodes[4] in Checked(cluster, small_model).read()


def test_with_no_replica_left_a_run_waits_then_fails_and_can_be_resumed(
    processes, small_model, nodes
):
    last = processes.node()
    processes.config(three_roles(small_model, [*nodes[:4], last.address]))
    arguments = ("initializer", "synthetic", "--output", "out.jsonl", "--resume", "--debug")
    patient = processes.start(*arguments)
    patient.log.wait_for("Frame 20:")
    last.process.kill()
    patient.log.wait_for(rf"Waiting up to \d+ s for {last.address} \(fc2\)")
    done = len(patient.log.wait_for(r"Frame \d+:"))
    last = processes.node(listen=last.address)
    patient.log.wait_for(f"Frame {done + 20}:")
    patient.process.kill()
    patient.process.wait()

    hasty = processes.start(*arguments, "--wait", 1)
    hasty.log.wait_for(r"Frame \d+:", times=20)
    last.process.kill()
    assert (
        f"gave up after 1 s (--wait). {last.address}: nothing is listening"
        in hasty.finish(1).stderr
    )
    lines = [json.loads(line) for line in (processes.folder / "out.jsonl").read_text().splitlines()]
    assert len(lines) > done + 20
    assert [(line["frame"], line["source"], "top" in line) for line in lines] == [
        (number, re.sub(r"\d+$", str(number), lines[0]["source"]), True)
        for number in range(len(lines))
    ]


def test_a_cluster_that_gave_up_works_again_when_its_node_returns(processes, small_model, nodes):
    last = processes.node()
    with layerline.connect(three_roles(small_model, [*nodes[:4], last.address]), wait=0) as cluster:
        last.process.kill()
        with pytest.raises(layerline.ClusterError, match=last.address):
            cluster.infer(distinct_input(0))
        before = len(processes.node(listen=last.address).log.wait_for("Ready to run"))
        for _ in range(MAX_FRAMES):
            future = cluster.submit(distinct_input(before))
            if future.exception() is None:
                break
        assert_equal_outputs(future.result().outputs, Whole(small_model)(distinct_input(before)))


def test_a_frame_that_crashes_nodes_is_given_up_after_three_and_its_neighbours_are_not(
    processes, tmp_path
):
    # A node's limit on CPU time makes an endless loop fatal.
    path = save(looping_model(), tmp_path / "loop.onnx")
    limited = ["sh", "-c", 'ulimit -t 3; exec "$@"', "sh"]
    nodes = [processes.start("node", "--listen", "127.0.0.1:0", prefix=limited) for _ in range(4)]

    frames = [{"turns": np.array(2**60 if n == 5 else n), "x": np.ones(1, "f4")} for n in range(30)]
    config = {"model": str(path), "roles": {"all": {"nodes": [node.address for node in nodes]}}}
    with layerline.connect(config) as cluster:
        results = list(cluster.map(frames))
    assert "nodes crashed three times" in results.pop(5).error
    for result in results:
        assert_equal_outputs(result.outputs, Whole(path)(frames[result.frame]))


def test_launch_starts_a_node_of_its_own_again(small_model, caplog):
    before = set(psutil.Process().children())
    with layerline.launch({"model": str(small_model), "roles": {"all": {"nodes": 1}}}) as cluster:
        run = Checked(cluster, small_model)
        run.read_many(10)
        [node] = set(psutil.Process().children()) - before
        node.kill()
        run.read_many(100)
    assert set(psutil.Process().children()) == before
    assert "Starting it again" in caplog.text


def test_replicas_that_die_together_are_not_held_against_a_frame(processes, small_model):
    *doomed, last = processes.nodes(6)
    roles = {"all": {"nodes": [node.address for node in (*doomed, last)]}}
    with layerline.connect({"model": str(small_model), "roles": roles}, window=1) as cluster:
        run = Checked(cluster, small_model)
        run.read_many(10)
        for node in doomed:
            node.process.kill()
        assert run.read_many(30) == {last.address}


def test_work_stops_when_its_initializer_leaves(processes, tmp_path, small_model):
    roles = {"all": {"nodes": (node := processes.node("--debug")).address}}
    endless = save(looping_model(), tmp_path / "loop.onnx")
    with layerline.connect({"model": str(endless), "roles": roles}) as cluster:
        for turns in (1, 2**60):
            cluster.submit({"turns": np.array(turns), "x": np.ones(1, "f4")})
        node.log.wait_for("Frame 0")
    with layerline.connect({"model": str(small_model), "roles": roles}) as cluster:
        Checked(cluster, small_model).read()


def test_a_batch_stops_when_all_its_frames_are_abandoned(processes, tmp_path, small_model):
    sketch = Sketch()
    x = sketch.add("MatMul", sketch.input("x", ["n", "rows", 128]), np.eye(128, dtype="f4"))
    for _ in range(3000):
        x = sketch.add("MatMul", x, sketch.weights[0].name)
    node, batch = processes.node("--threads", "1"), {"size": 2, "wait_ms": 10_000}
    config = {"model": str(save(sketch.model(x), tmp_path / "long.onnx"))}
    process = psutil.Process(node.process.pid)
    with layerline.connect(
        config | {"roles": {"all": {"nodes": node.address, "batch": batch}}}
    ) as cluster:
        idle_s = process.cpu_times().user
        for _ in range(2):  # Together they would take minutes.
            cluster.submit({"x": np.ones((1, 60_000, 128), "f4")})
        eventually(lambda: process.cpu_times().user > idle_s + 0.5)
    with layerline.connect(
        {"model": str(small_model), "roles": {"all": {"nodes": node.address}}}
    ) as cluster:
        assert cluster.submit(distinct_input(0)).result(PATIENCE_S).error is None
    assert "run apart" not in "".join(node.log.lines)
