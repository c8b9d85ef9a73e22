"""What `ray=` decides before it starts any part of Ray."""

import sys
from collections import Counter
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerline
from layerline.launchers.ray.placement import room, spread
from support.processes import free_addresses

COUNTED = {"model": "resnet18", "roles": {"whole": {"nodes": 2}}}


@pytest.fixture
def nobody():
    return free_addresses(1)[0]


@pytest.mark.parametrize("address", ["", "auto", "local", "127.0.0.1", "ray://127.0.0.1:10001"])
def test_only_a_host_and_port_are_taken(address):
    with pytest.raises(layerline.ConfigError, match="takes the HOST:PORT of Ray's head"):
        layerline.launch(COUNTED, ray=address)


def test_listed_addresses_are_refused_with_the_count_to_write(nobody):
    roles = {"conv": {"until": "flatten", "nodes": 1}, "rest": {"nodes": free_addresses(2)}}
    with pytest.raises(layerline.ConfigError, match=r"role 'rest' lists addresses.*`nodes: 2`"):
        layerline.launch(COUNTED | {"roles": roles}, ray=nobody)


def test_spares_are_refused(nobody):
    with pytest.raises(layerline.ConfigError, match="is a spare"):
        layerline.launch(COUNTED | {"nodes": [nobody]}, ray=nobody)


def test_a_missing_extra_gives_the_command(monkeypatch, nobody):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(layerline.ConfigError, match='pip install "ray'):
        layerline.launch(COUNTED, ray=nobody)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")
def test_an_address_where_nothing_listens_is_refused(nobody):
    with pytest.raises(layerline.ClusterError, match=f"no Ray answers at {nobody}"):
        layerline.launch(COUNTED, ray=nobody)


def test_the_scarcest_resource_sets_the_room():
    assert room({"CPU": 7.0, "memory": 9e9}, {"CPU": 2, "memory": 1e9}) == 3
    assert room({"CPU": 7.0, "memory": 2e9}, {"CPU": 2, "memory": 1e9}) == 2
    assert room({"memory": 2e9}, {"CPU": 1}) == 0


def test_replicas_get_hosts_of_their_own_before_single_nodes_fill_them():
    hosts = spread([1, 1, 3], {"a": 1, "b": 1, "c": 3, "head": 0})
    assert hosts[:2] == ["c", "c"] and sorted(hosts[2:]) == ["a", "b", "c"]


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(1, 6))
def test_equal_hosts_share_the_nodes_and_each_parts_replicas(counts, host_count):
    rooms = dict.fromkeys("abcdef"[:host_count], 20)
    hosts = spread(counts, rooms)
    loads = [Counter(hosts)[host] for host in rooms]
    assert sum(loads) == sum(counts) and max(loads) - min(loads) <= 1
    for count in counts:
        replicas, hosts = hosts[:count], hosts[count:]
        assert len(set(replicas)) == min(count, host_count)
