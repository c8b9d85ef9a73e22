"""Hosts in network namespaces, whose cables are pulled and whose packets vanish."""

import json
import signal

import numpy as np
import pytest

from support.graphs import Whole, distinct_input
from support.network import Network, needs_namespaces
from support.processes import Processes, replicated_roles

pytestmark = needs_namespaces

FRAMES = 2000


@pytest.fixture
def network():
    with Network() as made:
        yield made


@pytest.mark.slow
def test_links_are_cut_and_mended_and_no_frame_is_lost(network, tmp_path, small_model):
    for number in range(FRAMES):
        np.savez(tmp_path / f"{number:04}.npz", **distinct_input(number))
    laptop, *boards = (network.host() for _ in range(9))
    with Processes(tmp_path) as processes:
        processes.run("keygen", "cluster.key")
        processes.config(
            replicated_roles(small_model, [board.ip for board in boards], key="cluster.key")
        )
        for board, role in zip(boards, ["conv"] * 2 + ["fc1"] * 4 + ["fc2"] * 2, strict=True):
            processes.start("node", "--role", role, prefix=board.prefix)
        options = ("--loop", "--output", "-", "--top-k", 10, "--stats", "stats.json")
        run = processes.start("initializer", "*.npz", *options, prefix=laptop.prefix)

        def results_go_on():
            run.out.wait_for_count(len(run.out.lines) + 200)

        def named(board):
            return rf"{board.ip}:12345 \([^)]*\)"

        results_go_on()
        for source, target in ((boards[0], boards[2]), (boards[4], boards[6])):
            link = rf"link from {named(source)} to {named(target)} is"
            source.lose_packets_to(target)
            run.log.wait_for(f"{link} down")
            results_go_on()
            source.reach(target)
            run.log.wait_for(f"{link} up")
        assert "".join(run.log.lines).count(" is down") == 2  # The links, and no node.
        for board in (boards[1], boards[3], boards[7]):
            board.unplug()
            run.log.wait_for(rf"\d {named(board)} is down")
            results_go_on()
            board.plug_in()
            run.log.wait_for(f"{named(board)} is ready")
        run.out.wait_for_count(FRAMES)
        run.process.send_signal(signal.SIGINT)
        lines = run.finish(130).stdout.splitlines()

    whole = Whole(small_model)
    expected = [whole(distinct_input(number))["softmax_out"][0] for number in range(FRAMES)]
    for number, line in enumerate(map(json.loads, lines)):
        assert (line["frame"], line["source"]) == (number, f"{number % FRAMES:04}.npz")
        scores = [item["score"] for item in sorted(line["top"], key=lambda item: item["class"])]
        np.testing.assert_allclose(scores, expected[number % FRAMES], rtol=1e-4, atol=1e-5)
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert (stats["frames"], stats["errors"]) == (len(lines), 0)
    assert stats["replayed"] >= 5


def test_a_node_with_a_named_address_listens_on_every_interface(network, processes):
    """Its own name may stand for 127.0.1.1 there, and for its real address everywhere else."""
    laptop, board = network.host(), network.host()
    hosts = processes.folder / "hosts"
    hosts.write_text("127.0.1.1 pi1.local\n")
    (processes.folder / "laptop hosts").write_text(f"{board.ip} pi1.local\n")

    def with_hosts(host, file):
        return (*host.prefix, "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', file)

    processes.config(
        {"model": "resnet18", "insecure": True, "roles": {"all": {"nodes": "pi1.local"}}}
    )
    assert processes.start("node", "--role", "all", prefix=with_hosts(board, "hosts")).address
    status = processes.start("layerline", "status", prefix=with_hosts(laptop, "laptop hosts"))
    assert "idle" in status.finish().stdout


def test_an_address_that_leads_a_node_to_itself_is_named(network, processes, small_model):
    laptop, board = network.host(), network.host()
    roles = {"front": {"until": "flatten", "nodes": board.ip}, "back": {"nodes": "localhost"}}
    processes.config({"model": str(small_model), "insecure": True, "roles": roles})
    for host in (laptop, board):
        assert processes.start(
            "node", "--listen", "0.0.0.0", "--insecure", prefix=host.prefix
        ).address
    run = processes.start("initializer", "synthetic", "--wait", 0, prefix=laptop.prefix).finish(1)
    assert "is not the one that the initializer reaches" in run.stderr
    assert "A loopback address will not do" in run.stderr
