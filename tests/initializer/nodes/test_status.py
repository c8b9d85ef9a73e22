import asyncio
import select
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from types import SimpleNamespace

import grpc
import pytest

from layerline.cli.commands.status import node_table
from layerline.cluster.load import load_config
from layerline.initializer.nodes import probe
from layerline.initializer.nodes.advice import explain, explain_links
from layerline.initializer.nodes.probe import Answer
from layerline.initializer.nodes.status import Checkup
from layerline.initializer.nodes.topology import Link, links, possible_flow
from layerline.node.measure import MAX_AT_ONCE
from layerline.proto import wire_pb2 as wire
from layerline.proto.channels import SERVICE, Stub
from layerline.proto.faults import Fault, LinkError
from layerline.proto.version import OURS
from support.processes import free_addresses, three_roles

SHELF = [f"shelf-pi-{number:02}.local" for number in range(30)]


def config_of(roles, **settings):
    return load_config({"model": "any", "insecure": True, "roles": roles, **settings})


def test_links_join_any_two_roles_but_never_lead_out_of_the_last():
    roles = {
        "last": {"nodes": "z"},
        "one": {"until": "x", "nodes": ["a", "b"]},
        "two": {"until": "y", "shards": ["b", "c"]},
    }
    config = config_of(roles)
    found = {link.source.host + link.target.host for link in links(config, possible_flow(config))}
    assert found == {"ab", "ac", "az", "ba", "bc", "bz", "ca", "cb", "cz"}


def test_a_spare_needs_the_links_of_both_ends_and_whole_replicas_need_none():
    config = config_of({"one": {"until": "x", "nodes": "a"}, "two": {"nodes": "b"}}, nodes=["s"])
    found = {link.source.host + link.target.host for link in links(config, possible_flow(config))}
    assert found == {"ab", "as", "sb"}
    config = config_of({"whole": {"nodes": ["a", "b"]}}, nodes=["s"])
    assert links(config, possible_flow(config)) == []


def test_a_sound_cluster_needs_no_model(processes, nodes):
    processes.config(three_roles("absent.onnx", nodes))
    status = processes.run("status", PYTHONPROFILEIMPORTTIME="1")
    assert "Links: 12 working." in status.stdout
    assert " grpc\n" in status.stderr
    assert "onnx" not in status.stderr


@pytest.mark.parametrize(("host", "command"), [("pi1", "ping pi1"), ("127.0.0.1", "ss -ltnp")])
def test_a_silent_node_on_this_machine_is_not_blamed_on_the_network(host, command):
    config = config_of({"whole": {"nodes": host}})
    [advice] = explain([(config.addresses[0], LinkError(Fault.SILENT))], config)
    assert advice.splitlines()[-1].strip().startswith(command)


def test_two_addresses_of_one_node_are_a_fault(processes, nodes):
    alias = nodes[0].replace("127.0.0.1", "localhost")
    processes.config({"model": "any", "roles": {"whole": {"nodes": [nodes[0], alias]}}})
    assert "all lead to one node" in processes.run("status", status=1).stderr


@pytest.fixture
def old_node():
    """Answers as protocol 1.0 does: it has Describe, with no instance, and neither new call."""
    description = wire.Description(version=wire.Version(major=1, minor=0, release="0.0.9"))
    describe = grpc.unary_unary_rpc_method_handler(lambda *_: description.SerializeToString())
    handler = grpc.method_handlers_generic_handler(SERVICE, {"Describe": describe})
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(None).wait()


def test_an_older_node_is_no_fault_and_links_to_it_are_checked(processes, nodes, old_node):
    processes.config(three_roles("resnet18", [old_node, *nodes[1:]]))
    status = processes.run("status")
    assert "Links: 9 working, 3 not checked." in status.stdout
    assert f"{old_node}: too old" in status.stderr
    assert "nodes run 0.0.9" in status.stderr


def test_reach_takes_only_addresses_and_only_so_many_at_once(nodes):
    with grpc.insecure_channel(nodes[0]) as channel:
        reach = Stub(channel).reach
        for text in ("", "unix:/nowhere/socket", "a" * 10_000):
            with pytest.raises(grpc.RpcError) as refused:
                reach(wire.Target(address=text))
            assert refused.value.code() is grpc.StatusCode.INVALID_ARGUMENT
        assert reach(wire.Target(address=free_addresses(1)[0])).fault == "NOT_LISTENING"
        with ThreadPoolExecutor(MAX_AT_ONCE + 1) as pool:
            with socket.create_server(("127.0.0.1", 0), backlog=2 * MAX_AT_ONCE) as mute:
                target = wire.Target(address=f"127.0.0.1:{mute.getsockname()[1]}")
                calls = [pool.submit(reach, target) for _ in range(MAX_AT_ONCE + 1)]
                first = next(as_completed(calls))
            assert first.exception().code() is grpc.StatusCode.RESOURCE_EXHAUSTED
            assert all(call.result().fault for call in calls if call is not first)
        assert reach(wire.Target(address=nodes[1])).instance


def slices(**vitals):
    config = config_of(
        {"block234": {"until": "x", "nodes": SHELF[:20]}, "fc1": {"nodes": SHELF[20:]}}
    )
    description = wire.Description(version=OURS, parts=["x"], rss=312_000_000, frames=10**7)
    answer = Answer(description, 12.3, wire.Vitals(free_memory=3_210_000_000, **vitals))
    return Checkup(config, dict.fromkeys(config.addresses, answer), {})


def test_thirty_nodes_fit_eighty_columns():
    lines = node_table(slices(celsius=71.4), 80).splitlines()
    assert len(lines) == 31
    assert max(map(len, lines)) <= 80
    assert lines[0].split() == [
        "Node",
        "Role",
        "State",
        "Version",
        "Ping",
        "Memory",
        "Free",
        "Temp",
    ]
    assert lines[1].endswith("12.3 ms  312 MB  3.21 GB  71 C")


@pytest.mark.parametrize(
    ("vitals", "state", "remedy"),
    [
        ({"throttled": True}, "throttled", "a fan"),
        ({"throttled": True, "under_voltage": True}, "low power", "stronger supply"),
    ],
)
def test_a_slowed_board_gets_the_remedy_for_its_cause(vitals, state, remedy):
    checkup = slices(**vitals)
    [paragraph] = checkup.faults()
    assert remedy in paragraph
    assert state in node_table(checkup, 80)


def test_a_host_that_is_cut_off_takes_one_line():
    first, *others = slices().config.addresses
    [paragraph] = explain_links({Link(first, other): Fault.UNREACHABLE for other in others})
    assert paragraph.count("From ") == 1


def test_health_needs_the_key_and_loads_little(processes):
    for name in ("ours", "other"):
        processes.run("keygen", name)
    [address] = free_addresses(1)
    assert "nothing is listening" in processes.run("health", address, status=1).stderr
    command = [sys.executable, "-PX", "importtime", "-m", "layerline", "health", address]
    with subprocess.Popen(
        [*command, "--key", processes.folder / "ours", "--wait", "60"],
        stderr=subprocess.PIPE,
        text=True,
    ) as waiting:
        processes.node("--key", "ours", listen=address)
        loaded = {line.split()[-1] for line in waiting.stderr}
    assert waiting.returncode == 0
    assert "grpc" in loaded
    assert loaded.isdisjoint({"numpy", "onnxruntime", "yaml", "rich", "cryptography", "psutil"})
    assert "another key" in processes.run("health", address, "--key", "other", status=1).stderr
    assert "not an address" in processes.run("health", "a b", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("model", ["resnet18", "vgg16", "keras:VGG16", "hf:some/repo/m.onnx"])
def test_a_model_that_was_never_cut_is_not_fetched_to_judge_a_link(tmp_path, model):
    code = (
        "import sys; from layerline.cluster.load import load_config;"
        "from layerline.initializer.nodes.known_flow import known_flow;"
        "print(known_flow(load_config({'model': sys.argv[1], 'roles': {'all': {'nodes': 1}}})))"
    )
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {"HOME": tmp_path, "LAYERLINE_CACHE": tmp_path, "https_proxy": url}
        said = subprocess.check_output([sys.executable, "-Pc", code, model], env=env, text=True)
        assert said == "None\n"
        assert not select.select([proxy], [], [], 0)[0]
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_a_remote_node_that_is_down_is_given_its_systemd_unit():
    config = config_of({"whole": {"nodes": "pi1.local:7000"}})
    checkup = Checkup(config, {config.addresses[0]: LinkError(Fault.NOT_LISTENING)}, {})
    assert checkup.faults()[0].endswith("sudo systemctl status layerline-node-7000")


def test_the_links_of_thirty_nodes_are_tried_a_few_at_a_time(monkeypatch):
    under_way = [0]

    async def reach(target, **_):
        under_way.append(under_way[-1] + 1)
        await asyncio.sleep(0)
        under_way.append(under_way[-1] - 1)
        return wire.Reached(round_trip_ms=1)

    monkeypatch.setattr(probe, "calling", lambda *_: nullcontext(SimpleNamespace(reach=reach)))
    checkup = slices()
    needed = links(checkup.config, possible_flow(checkup.config))
    outcomes = asyncio.run(probe.probe_links(needed, checkup.answers, None))
    assert list(outcomes.values()) == [1] * 200
    assert max(under_way) == probe.LINKS_AT_ONCE
