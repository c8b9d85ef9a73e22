"""A bug in Layerline's own code fails frames with its name. It hangs nobody, and blames no node."""

import asyncio

import pytest

import layerline
from layerline.core.values import Address
from layerline.initializer import blocking
from layerline.initializer.job import Job
from layerline.initializer.schedule.dispatcher import Dispatcher
from layerline.proto import wire_pb2 as wire
from layerline.proto.faults import Fault, LinkError
from layerline.proto.link import open_link
from support.graphs import Whole, assert_equal_outputs, distinct_input
from support.processes import PATIENCE_S

BUG = r"a bug in Layerline \(RuntimeError: planted\)"

FAILING_ONCE = """
from layerline.node.schedule.forwarding import Forwarder
from layerline.node.schedule.join import JoinBuffer
from layerline.node.slices import LoadedSlices
real = {method}
def once(*arguments):
    {method} = real
    raise RuntimeError("planted")
{method} = once
"""


def whole(model, address):
    return {"model": str(model), "roles": {"all": {"nodes": address}}}


def assert_works(cluster, model):
    frame = distinct_input(1)
    assert_equal_outputs(cluster.submit(frame).result(PATIENCE_S).outputs, Whole(model)(frame))
    assert cluster.stats()["replayed"] == 0


@pytest.mark.parametrize(
    ("owner", "method"),
    [(Job, "__init__"), (Dispatcher, "admit"), (Dispatcher, "finished"), (Job, "result")],
)
def test_in_the_initializer(nodes, small_model, monkeypatch, caplog, owner, method):
    def fail(*_):
        raise RuntimeError("planted")

    with layerline.connect(whole(small_model, nodes[0])) as cluster:
        with monkeypatch.context() as patch, pytest.raises(layerline.ClusterError, match=BUG):
            patch.setattr(owner, method, fail)
            cluster.submit(distinct_input(0)).result(PATIENCE_S)
        assert_works(cluster, small_model)
    assert "Traceback" in caplog.text
    assert "is down" not in caplog.text


@pytest.mark.parametrize("method", ["JoinBuffer.add", "JoinBuffer.ran"])
def test_in_a_node(processes, small_model, caplog, method):
    node = processes.patched_node(FAILING_ONCE.format(method=method))
    with layerline.connect(whole(small_model, node.address)) as cluster:
        with pytest.raises(layerline.FrameError, match=f"{node.address}: {BUG}"):
            cluster.submit(distinct_input(0)).result(PATIENCE_S)
        assert_works(cluster, small_model)
    node.log.wait_for("Traceback")
    assert "is down" not in caplog.text


def test_in_a_node_that_is_told_of_abandoned_frames(processes, small_model, caplog):
    node = processes.patched_node(FAILING_ONCE.format(method="Forwarder.abandon"))
    with layerline.connect(whole(small_model, node.address)) as cluster:
        node.log.wait_for("RuntimeError: planted")  # A node is told when it comes up.
        assert_works(cluster, small_model)
    assert "is down" not in caplog.text


def test_in_a_node_that_takes_its_slice(processes, small_model):
    node = processes.patched_node(FAILING_ONCE.format(method="LoadedSlices.must_be_lean"))
    with pytest.raises(layerline.ClusterError, match=BUG):
        layerline.connect(whole(small_model, node.address))


@pytest.mark.parametrize("error", [RuntimeError, asyncio.InvalidStateError])
def test_in_the_handler_of_a_link(nodes, error):
    def receive(_):
        raise error

    async def call():
        async with open_link(Address(nodes[0]), None, "pipeline", from_initializer=True) as link:
            link.outbox.send(wire.Message(assignment=wire.Assignment()))
            await link.run(receive)

    with pytest.raises(LinkError) as caught:
        blocking.run(call())
    assert caught.value.fault is not Fault.CLOSED
    assert f"a bug in Layerline ({error.__name__}" in str(caught.value)
