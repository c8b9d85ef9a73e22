"""Each command on a config that names only a model and nodes, with the real planner."""

import json

import pytest
import yaml

import layerline
from layerline.cluster.load import load_config
from support.checked import Load, described
from support.processes import free_addresses


def unplanned(model, nodes, **settings):
    return {"model": str(model), "input": {"scale": "1/255"}, "nodes": list(nodes), **settings}


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_only_holder_of_a_part_is_killed_and_later_used_again(processes, heavy_model):
    nodes = {node.address: node for node in processes.nodes(3)}
    first = next(iter(nodes))
    limit = described(first).rss + 150e6  # For half of the model, and not for all of it.
    hosts = {"default": {"memory": f"{limit / 1e6:.0f}MB"}}
    with (
        layerline.connect(unplanned(heavy_model, nodes, hosts=hosts)) as cluster,
        Load(cluster, heavy_model) as load,
    ):
        roles = cluster._pipeline.config.roles
        alone = [part.addresses[0] for r in roles for part in r.parts if len(part.addresses) == 1]
        victim = alone[0]
        nodes[victim].process.kill()
        nodes[victim].process.wait()
        load.go_on(200)
        assert victim not in [node["address"] for node in cluster.stats()["nodes"]]

        processes.node(listen=victim)
        load.wait_for_use_of(victim)
        load.go_on(200)
    assert all(described(address).peak_rss < limit for address in nodes)


@pytest.mark.slow
def test_run_plans_by_itself(processes, small_model):
    processes.config(unplanned(small_model, free_addresses(2)))
    run = processes.run("run", "synthetic", "--frames", 30, "--output", "-")
    assert [json.loads(line)["frame"] for line in run.stdout.splitlines()] == list(range(30))


@pytest.mark.slow
def test_nodes_take_the_listed_addresses_and_status_checks_every_link(processes, small_model):
    addresses = free_addresses(2)
    processes.config(unplanned(small_model, addresses))
    assert [processes.start("node", "--config", "cluster.yaml").address for _ in "ab"] == addresses
    status = processes.run("status").stdout
    assert "Links: 2 working" in status and "spare" not in status
    assert "Leave out --role" in processes.run("node", "--role", "whole", status=2).stderr


@pytest.mark.slow
def test_commands_that_need_a_fixed_cut_say_how_to_get_one(processes, small_model):
    processes.config(unplanned(small_model, free_addresses(2)))
    for command in (["push"], ["verify"], ["verify", "--live"]):
        assert "layerline plan --config cluster.yaml" in processes.run(*command, status=2).stderr
    assert "flatten" in processes.run("verify", "--cuts", "flatten").stdout


def test_ray_needs_roles(small_model):
    with pytest.raises(layerline.ConfigError, match="`roles` that give counts"):
        layerline.launch(unplanned(small_model, free_addresses(1)), ray="127.0.0.1:1")


@pytest.mark.slow
@pytest.mark.parametrize("command", [["compose"], ["kubernetes", "--image", "example/layerline"]])
def test_containers_get_a_node_each_and_a_config_without_roles(processes, small_model, command):
    processes.config(unplanned(small_model, free_addresses(2), hosts={"default": {"threads": 1}}))
    processes.run("deploy", *command, "--output", "out")
    inner = processes.folder / "out/cluster.yaml"
    assert "roles" not in yaml.safe_load(inner.read_text())
    assert load_config(inner).spares == ("node-1:12345", "node-2:12345")
