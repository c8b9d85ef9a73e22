"""Faults that only the nodes can see, on hosts in network namespaces."""

import pytest

from support.graphs import Sketch, save
from support.network import Network, needs_namespaces

pytestmark = [needs_namespaces, pytest.mark.slow]


@pytest.fixture
def network():
    with Network() as made:
        yield made


def start_nodes(processes, *prefixes):
    processes.run("keygen", "cluster.key")
    options = ("--listen", "0.0.0.0", "--key", "cluster.key")
    started = [processes.start("node", *options, prefix=prefix) for prefix in prefixes]
    assert all(node.address for node in started)


def status_from(processes, prefix, expected, **env):
    return processes.start("layerline", "status", prefix=prefix, **env).finish(expected)


def two_roles(processes, front, back):
    roles = {"front": {"until": "x", "nodes": front}, "back": {"nodes": back}}
    processes.config({"model": "absent.onnx", "key": "cluster.key", "roles": roles})


def with_mount(host, source, place):
    return (*host.prefix, "sh", "-c", f'mount --bind "$0" {place} && exec "$@"', source)


def test_a_link_that_loses_its_packets_is_named_and_no_other(network, processes):
    laptop, front, back, other = (network.host() for _ in range(4))
    start_nodes(processes, front.prefix, back.prefix, other.prefix)
    two_roles(processes, front.ip, [back.ip, other.ip])
    front.lose_packets_to(back)
    status = status_from(processes, laptop.prefix, 1)
    assert "Links: 1 working, 1 broken." in status.stdout
    assert f"From {front.ip}:12345 to {back.ip}:12345: it does not answer." in status.stderr
    assert f"On {front.ip}, try:\n  ping {back.ip}" in status.stderr
    front.reach(back)
    assert "Links: 2 working." in status_from(processes, laptop.prefix, 0).stdout


def test_a_loopback_address_that_leads_a_node_to_itself(network, processes):
    laptop, board = network.host(), network.host()
    start_nodes(processes, laptop.prefix, board.prefix)
    two_roles(processes, board.ip, "localhost")
    status = status_from(processes, laptop.prefix, 1)
    assert "is not the one that the initializer reaches" in status.stderr
    assert "A loopback address" in status.stderr


def test_names_that_a_node_resolves_wrongly_or_not_at_all(network, processes):
    laptop, front, two, three = (network.host() for _ in range(4))
    (processes.folder / "right").write_text(f"{two.ip} two\n{three.ip} three\n")
    (processes.folder / "wrong").write_text(f"{three.ip} two\n")
    start_nodes(processes, with_mount(front, "wrong", "/etc/hosts"), two.prefix, three.prefix)
    two_roles(processes, front.ip, ["two", "three"])
    said = status_from(processes, with_mount(laptop, "right", "/etc/hosts"), 1).stderr
    assert "to two:12345: the node that answers there is not the one" in said
    assert "to three:12345: its name cannot be resolved" in said
    assert "getent hosts two" in said


def test_a_weak_supply_reaches_the_table(network, processes):
    board, sensors = network.host(), processes.folder / "sys"
    files = {
        "hwmon/hwmon0/name": "cpu_thermal",
        "hwmon/hwmon0/temp1_input": "55400",
        "hwmon/hwmon1/name": "rpi_volt",
        "hwmon/hwmon1/in0_lcrit_alarm": "1",
    }
    for name, text in files.items():
        (sensors / name).parent.mkdir(parents=True, exist_ok=True)
        (sensors / name).write_text(text)
    start_nodes(processes, with_mount(board, sensors, "/sys/class"))
    processes.config({"model": "any", "key": "cluster.key", "roles": {"all": {"nodes": board.ip}}})
    status = status_from(processes, board.prefix, 1)
    assert "low power" in status.stdout
    assert "55 C" in status.stdout


@pytest.mark.parametrize("skips", [False, True])
def test_the_cut_model_tells_whether_a_broken_link_is_needed(network, processes, skips):
    sketch = Sketch()
    early = sketch.dense(sketch.input("x", [1, 4]), 4, 4, "early")
    last = sketch.dense(sketch.dense(early, 4, 4, "middle"), 4, 4, "late")
    save(
        sketch.model(sketch.add("Add", last, early) if skips else last), processes.folder / "m.onnx"
    )
    laptop, one, two, three = (network.host() for _ in range(4))
    start_nodes(processes, one.prefix, two.prefix, three.prefix)
    roles = {
        "three": {"nodes": three.ip},
        "two": {"until": "middle", "nodes": two.ip},
        "one": {"until": "early", "nodes": one.ip},
    }
    processes.config({"model": "m.onnx", "key": "cluster.key", "roles": roles})
    one.lose_packets_to(three)
    cache = {"LAYERLINE_CACHE": str(processes.folder / "cache")}
    assert "may not need" in status_from(processes, laptop.prefix, 1, **cache).stderr
    assert not (processes.folder / "cache").exists()
    processes.run("verify", **cache)
    status = status_from(processes, laptop.prefix, int(skips), **cache)
    assert f"Links: 2 working{', 1 broken' if skips else ''}." in status.stdout
    assert "may not need" not in status.stderr
