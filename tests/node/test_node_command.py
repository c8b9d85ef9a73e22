import os
import signal
import subprocess
import sys

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import layerline
from layerline.cli.commands.node import node as node_command
from layerline.cli.main import NODE_OPTIONS
from support.graphs import looping_model, save
from support.processes import BIN, free_addresses, three_roles


def test_nodes_of_a_role_take_its_addresses_in_turn(processes):
    addresses = free_addresses(5)
    processes.config(three_roles("no such file is needed.onnx", addresses))
    nodes = [processes.start("node", "--role", "fc1", "--config", "cluster.yaml") for _ in range(2)]
    assert {node.address for node in nodes} == set(addresses[2:4])
    third = processes.start("node", "--role", "fc1").finish(1)
    assert f"{addresses[2]} and {addresses[3]} are already in use" in third.stderr


def test_a_node_answers_the_standard_health_check_and_stops_cleanly_on_sigterm(processes):
    node = processes.node()
    with grpc.insecure_channel(node.address) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    node.process.send_signal(signal.SIGTERM)
    assert node.finish(0).stderr.endswith("Stopped\n")


def test_without_a_key_a_node_listens_on_loopback_only(processes):
    refused = processes.node(listen="0.0.0.0:0").finish(2)
    assert "layerline keygen" in refused.stderr
    assert "--insecure" in refused.stderr
    node = processes.node(listen="localhost:0")
    port = int(node.address.rpartition(":")[2])
    sockets = psutil.Process(node.process.pid).net_connections()
    assert [(s.laddr.ip.removeprefix("::ffff:"), s.laddr.port) for s in sockets] == [
        ("127.0.0.1", port)
    ]


def test_a_node_loads_nothing_that_only_an_initializer_needs():
    code = "import sys, layerline.cli.main, layerline.cli.commands.node; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-Pc", code], text=True).split()
    assert "onnxruntime" in modules
    heavy = {"tensorflow", "onnx", "PIL", "av", "rich", "cryptography", "pydantic", "ml_dtypes"}
    assert heavy.isdisjoint(modules)


@pytest.fixture
def path_with_nodejs(tmp_path):
    """Ours first, then a shim that calls ours again, and only then the other `node`."""
    scripts = {"shim": f'exec {BIN / "node"} "$@"', "nodejs": 'echo "Node.js got $*"; exit 7'}
    for name, script in scripts.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "node").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name / "node").chmod(0o755)
    return os.pathsep.join([str(BIN), *(str(tmp_path / name) for name in scripts)])


@pytest.mark.parametrize("arguments", [[], ["--version"], ["app.js", "--role", "x"]])
def test_calls_that_are_not_ours_go_to_nodejs(processes, path_with_nodejs, arguments):
    handed = processes.start("node", *arguments, PATH=path_with_nodejs).finish(7)
    assert handed.stdout == f"Node.js got {' '.join(arguments)}\n"


def test_our_own_options_stay_with_us(processes, path_with_nodejs):
    assert processes.start("node", "--listen=127.0.0.1:0", PATH=path_with_nodejs).address
    options = {name for parameter in node_command.params for name in parameter.opts}
    assert options | {"-h", "--help"} == NODE_OPTIONS


def test_sigterm_in_the_middle_of_a_frame_is_clean_too(processes, tmp_path):
    node = processes.node("--debug")
    endless = save(looping_model(), tmp_path / "loop.onnx")
    with layerline.connect(
        {"model": str(endless), "roles": {"a": {"nodes": node.address}}}
    ) as cluster:
        for turns in (1, 2**60):
            cluster.submit({"turns": np.array(turns), "x": np.ones(1, "f4")})
        node.log.wait_for("Frame 0")
        node.process.terminate()
        assert node.finish(0).stderr.endswith("Stopped\n")
