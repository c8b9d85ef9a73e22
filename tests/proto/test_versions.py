import pytest

import layerline
from layerline.proto import link
from layerline.proto import wire_pb2 as wire
from layerline.proto.version import OURS
from support.graphs import distinct_input
from support.processes import three_roles


def test_a_later_minor_version_works_with_these_nodes(monkeypatch, small_model, nodes):
    monkeypatch.setattr(link, "OURS", wire.Version(major=OURS.major, minor=OURS.minor + 1))
    with layerline.connect(three_roles(small_model, nodes)) as cluster:
        assert len(cluster.infer(distinct_input(0)).top(3)) == 3


def test_another_major_version_is_refused_by_name(monkeypatch, small_model, nodes):
    monkeypatch.setattr(link, "OURS", wire.Version(major=2))
    with pytest.raises(
        layerline.ClusterError, match=r"(?s)protocol 1, but .* protocol 2.*same release"
    ):
        layerline.connect(three_roles(small_model, nodes))
