import numpy as np
import pytest

import layerline
from layerline.errors import ClusterError
from support.graphs import (
    Sketch,
    Whole,
    assert_equal_outputs,
    compiled,
    distinct_input,
    run_slices,
    save,
)
from support.processes import three_roles


def compressed(model, addresses, codec, **settings):
    config = three_roles(model, addresses)
    for role in config["roles"].values():
        role |= {"compress": codec, **settings}
    return config


def test_each_codec_sends_less_and_nodes_compute_what_verify_does(nodes, small_model):
    frame, sent = distinct_input(0), []
    for codec in ("none", "lossless", "fp16", "q8", "q4", "q2"):
        config = compressed(small_model, nodes, codec)
        with layerline.connect(config) as cluster:
            result = cluster.infer(frame)
        cut = compiled(small_model, config["roles"])
        assert_equal_outputs(result.outputs, run_slices(cut, frame))
        if codec == "lossless":
            assert_equal_outputs(result.outputs, Whole(small_model)(frame))
        sent.append(result.hops[0].bytes_out)
    assert sent == sorted(set(sent), reverse=True)


def test_a_result_does_not_depend_on_the_frames_that_share_its_batch(nodes, small_model):
    frames = [distinct_input(number) for number in range(4)]
    frames[1]["input"] *= 1000
    frames[2]["input"][0, 0, 0, 0] = np.inf
    config = compressed(small_model, nodes, "q4")
    alone = compiled(small_model, config["roles"])
    config["roles"]["conv"] |= {"nodes": nodes[0], "batch": {"size": 4, "wait_ms": 10_000}}
    with layerline.connect(config) as cluster:
        results = list(cluster.map(frames))
    for frame, result in zip(frames, results, strict=True):
        assert_equal_outputs(result.outputs, run_slices(alone, frame))
        assert result.hops[0].batch == 4
    assert [np.isnan(result.outputs["softmax_out"]).any() for result in results] == [0, 0, 1, 0]


def test_large_results_come_back_packed_exact_and_writable(nodes, tmp_path, caplog):
    sketch = Sketch()
    path = save(sketch.model(sketch.add("Relu", sketch.input("x", ["n"]))), tmp_path / "m.onnx")
    config = {"model": str(path), "roles": {"all": {"nodes": nodes[0], "compress": "q2"}}}
    with layerline.connect(config) as cluster:
        for x in (sketch.normal(3), sketch.normal(900_000)):
            result = cluster.infer({"x": x})
            [output] = result.outputs.values()
            assert output.flags.writeable and np.array_equal(output, np.maximum(x, 0))
    assert result.hops[0].bytes_out < 0.7 * x.nbytes
    assert "q2 acts as lossless there" in caplog.text


def test_the_times_of_the_hops_follow_each_other_within_the_latency(nodes, small_model):
    with layerline.connect(three_roles(small_model, nodes)) as cluster:
        result = cluster.infer(distinct_input(0))
    conv, *shards, last = result.hops
    assert [hop.role for hop in result.hops] == ["conv", "fc1", "fc1", "fc2"]
    assert all(
        hop.arrived_ms == pytest.approx(conv.finished_ms + hop.transfer_ms) for hop in shards
    )
    assert max(hop.finished_ms for hop in shards) <= last.arrived_ms < result.latency_ms


def test_a_gpu_that_a_node_lacks_is_an_error(nodes, small_model):
    config = three_roles(small_model, nodes, hosts={nodes[2]: {"device": "gpu:99"}})
    with pytest.raises(ClusterError, match=rf"(?s){nodes[2]}.*gpu"):
        layerline.connect(config)
