"""A cluster runs through a launcher that the product has never heard of."""

from contextlib import ExitStack

import pytest

from layerline.cluster.load import load_config
from layerline.core.values import Address
from layerline.errors import ConfigError
from layerline.launchers.base import Launcher
from layerline.launchers.local import with_addresses
from layerline.launchers.running import RunningCluster
from layerline.sources.items import as_frame
from support.graphs import Whole, assert_equal_outputs, distinct_input


class Pool(Launcher):
    """Lends nodes that run already."""

    default_wait_s = 77.0

    def __init__(self, nodes):
        self.nodes, self.lent, self.pipeline, self.is_closed = nodes, set(), None, False

    def accept(self, config):
        if config.counted > len(self.nodes):
            raise ConfigError("the pool is too small.")
        return config

    def provide(self, config):
        placed = with_addresses(config, self.nodes)
        self.lent.update(placed.addresses)
        return placed

    def attach(self, pipeline):
        self.pipeline = pipeline

    def keep_only(self, addresses):
        self.lent.intersection_update(addresses)

    def close(self):
        self.is_closed = True


def test_a_cluster_starts_changes_and_ends_through_any_launcher(nodes, small_model):
    def config(**roles):
        return load_config({"model": str(small_model), "roles": roles})

    def route():
        result = cluster.pipeline.submit(as_frame(distinct_input(1))).result(60)
        assert_equal_outputs(result.outputs, Whole(small_model)(distinct_input(1)))
        return [hop.address for hop in result.hops]

    a, b, *_ = map(Address, nodes)
    pool, cut = Pool([a, b]), config(front={"until": "flatten", "nodes": 1}, back={"nodes": 1})
    with ExitStack() as resources:
        cluster = RunningCluster(resources, cut, None, pool)
        assert pool.pipeline is cluster.pipeline
        assert pool.pipeline.group.wait == 77
        with pytest.raises(ConfigError, match="too small"):
            cluster.apply(config(whole={"nodes": 3}))
        assert (route(), pool.lent) == ([a, b], {a, b})
        cluster.apply(config(whole={"nodes": 1}))
        assert (route(), pool.lent) == ([a], {a})
        assert not pool.is_closed
    assert pool.is_closed
