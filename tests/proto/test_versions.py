import numpy as np
import pytest

import layerline
from layerline.proto import link
from layerline.proto import wire_pb2 as wire
from layerline.proto.framing import Decoder
from layerline.proto.version import OURS
from support.graphs import Sketch, distinct_input, save
from support.processes import three_roles


def test_a_later_minor_version_works_with_these_nodes(monkeypatch, small_model, nodes):
    monkeypatch.setattr(link, "OURS", wire.Version(major=OURS.major, minor=OURS.minor + 1))
    with layerline.connect(three_roles(small_model, nodes)) as cluster:
        assert len(cluster.infer(distinct_input(0)).top(3)) == 3


@pytest.mark.parametrize(("minor", "gets_bundles"), [(1, False), (2, True)])
def test_only_a_caller_that_reads_bundles_gets_them(
    monkeypatch, tmp_path, nodes, minor, gets_bundles
):
    sketch, payloads, read = Sketch(), [], Decoder.read
    x = sketch.input("x", [1, 4])
    model = save(sketch.model(sketch.add("Neg", x), sketch.add("Abs", x)), tmp_path / "m.onnx")
    monkeypatch.setattr(link, "OURS", wire.Version(major=1, minor=minor))
    monkeypatch.setattr(Decoder, "read", lambda self, p: payloads.append(p) or read(self, p))
    with layerline.connect({"model": str(model), "roles": {"all": {"nodes": nodes[0]}}}) as cluster:
        outputs = cluster.infer({"x": np.ones((1, 4), np.float32)}).outputs
    assert sorted(array.sum() for array in outputs.values()) == [-4, 4]
    assert any(wire.Message.FromString(p).HasField("bundle") for p in payloads) == gets_bundles


def test_another_major_version_is_refused_by_name(monkeypatch, small_model, nodes):
    monkeypatch.setattr(link, "OURS", wire.Version(major=2))
    with pytest.raises(
        layerline.ClusterError, match=r"(?s)protocol 1, but .* protocol 2.*same release"
    ):
        layerline.connect(three_roles(small_model, nodes))
