from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import ml_dtypes
import numpy as np
import psutil
import pytest
from PIL import Image

import layerline
from layerline.node.host import cores
from support.graphs import (
    Sketch,
    Whole,
    assert_equal_outputs,
    distinct_input,
    roles_ending_at,
    save,
)
from support.processes import three_roles


@pytest.fixture
def cluster(small_model, nodes):
    with layerline.connect(three_roles(small_model, nodes)) as connected:
        yield connected


def test_a_path_an_image_an_array_and_the_models_own_input_agree(cluster, small_model, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "noise.png")
    own = {"input": pixels.transpose(2, 0, 1)[None] / np.float32(255)}
    expected = Whole(small_model)(own)
    for frame in (tmp_path / "noise.png", Image.fromarray(pixels), pixels, own):
        result = cluster.infer(frame)
        assert_equal_outputs(result.outputs, expected)
        assert result.top(1)[0].class_id == expected["softmax_out"].argmax()


def test_two_initializers_share_the_nodes_and_no_frames_mix(small_model, nodes):
    def run(first):
        frames = [distinct_input(number) for number in range(first, first + 400)]
        with layerline.connect(three_roles(small_model, nodes), window=16) as cluster:
            return frames, list(cluster.map(frames))

    whole = Whole(small_model)
    with ThreadPoolExecutor(2) as pool:
        for frames, results in pool.map(run, [0, 1000]):
            assert [result.frame for result in results] == list(range(400))
            for inputs, result in zip(frames, results, strict=True):
                assert_equal_outputs(result.outputs, whole(inputs))


def test_replicas_alternate_exactly_with_one_frame_in_flight(small_model, nodes):
    with layerline.connect(three_roles(small_model, nodes), window=1) as cluster:
        results = list(cluster.map(map(distinct_input, range(40))))
    assert [result.hops[0].address for result in results] == nodes[:2] * 20


def test_a_bad_frame_gets_an_error_and_its_neighbours_get_results(cluster):
    good = distinct_input(0)
    frames = [good, {"input": np.zeros((1, 3, 9, 9), "f4")}, {"input": good["input"].astype("f8")}]
    frames += [{"inptu": good["input"]}, "absent.jpg", 42, good]
    errors = [result.error for result in cluster.map(frames)]
    assert errors[0] is errors[-1] is None
    assert (
        "role 'conv' takes 'input' as float32 [?, 3, 16, 16], "
        "but this frame has float32 [1, 3, 9, 9]" in errors[1]
    )
    assert "has float64" in errors[2]
    assert "Did you mean 'input'?" in errors[3]
    assert all(errors[4:6])
    with pytest.raises(layerline.FrameError, match=r"absent\.jpg"):
        cluster.infer("absent.jpg")


def test_an_operator_that_fails_names_its_role_and_node(tmp_path, nodes):
    sketch = Sketch()
    index = sketch.add("Abs", sketch.input("index", [1], np.int64), name="abs")
    path = save(sketch.model(sketch.add("Gather", np.arange(5.0), index)), tmp_path / "m.onnx")
    roles = {"front": {"until": "abs", "nodes": nodes[0]}, "lookup": {"nodes": nodes[1]}}
    with layerline.connect({"model": str(path), "roles": roles}) as cluster:
        before, bad, after = cluster.map({"index": np.array([i])} for i in (1, 99, 3))
    assert bad.error.startswith(f"role 'lookup' on {nodes[1]}: failure in Gather node")
    assert "out of data bounds" in bad.error
    assert [before.outputs["gather1_out"], after.outputs["gather1_out"]] == [1, 3]


def test_a_buffer_may_be_reused_as_soon_as_it_is_submitted(cluster, small_model):
    buffer, futures = np.empty((1, 3, 16, 16), np.float32), []
    for number in range(50):
        buffer[:] = distinct_input(number)["input"]
        futures.append(cluster.submit({"input": buffer}))
    whole = Whole(small_model)
    for number, future in enumerate(futures):
        assert_equal_outputs(future.result().outputs, whole(distinct_input(number)))


def test_map_reads_only_a_little_ahead_and_passes_on_the_sources_exception(cluster):
    numbers = count()
    assert len(list(islice(cluster.map(map(distinct_input, numbers)), 5))) == 5
    assert next(numbers) < 50

    def breaking():
        yield distinct_input(0)
        raise OSError("unplugged")

    results = cluster.map(breaking())
    assert next(results).error is None
    with pytest.raises(OSError, match="unplugged"):
        next(results)


@pytest.mark.parametrize(
    "array",
    [
        np.random.default_rng(0).random((5, 1000, 1000)),
        np.array([["naïve", ""], ["猫", "a b"]], object),
        np.array(True),
        np.zeros((0, 3), np.uint16),
        np.array([1.5, -3e30], ml_dtypes.bfloat16),
        np.array([1.5, -2], ml_dtypes.float8_e4m3fn),
    ],
    ids=["40 MB", "strings", "scalar", "empty", "bfloat16", "float8"],
)
def test_tensors_of_any_type_and_size_cross_every_link(tmp_path, nodes, array):
    sketch = Sketch()
    x = sketch.add("Identity", sketch.input("x", None, array.dtype), name="a")
    path = save(sketch.model(sketch.add("Identity", x, name="b"), opset=21), tmp_path / "m.onnx")
    roles = {"a": {"until": "a_out", "nodes": nodes[0]}, "b": {"nodes": nodes[1]}}
    with layerline.connect({"model": str(path), "roles": roles}) as cluster:
        np.testing.assert_array_equal(
            cluster.infer({"x": array}).outputs["b_out"], array, strict=True
        )


def test_launch_starts_counted_nodes_and_leaves_none_behind(small_model):
    before = set(psutil.Process().children())
    roles = roles_ending_at("flatten", "fc1") | {"rest": {"shards": 2}}
    with layerline.launch({"roles": roles}, model=small_model) as cluster:
        assert len(set(psutil.Process().children()) - before) == 4
        inputs = distinct_input(0)
        assert_equal_outputs(cluster.infer(inputs).outputs, Whole(small_model)(inputs))
        with pytest.raises(layerline.ConfigError, match="what pixel values it expects"):
            cluster.infer(Image.new("RGB", (8, 8)))
    assert set(psutil.Process().children()) == before
    with pytest.raises(layerline.ClusterError, match="closed"):
        cluster.infer(inputs)


def test_nodes_that_share_a_host_divide_its_cores_unless_told_otherwise(small_model, nodes):
    def threads(config):
        with layerline.connect(config) as cluster:
            return [node["threads"] for node in cluster.stats()["nodes"]]

    assert threads({"model": str(small_model), "roles": {"all": {"nodes": nodes[0]}}}) == [cores()]
    shared = max(cores() // 5, 1)
    config = three_roles(small_model, nodes, hosts={nodes[1]: {"threads": 3}})
    assert threads(config) == [shared, 3, shared, shared, shared]


def test_text_that_is_not_utf8_is_one_frames_error(tmp_path, nodes):
    sketch = Sketch()
    path = save(
        sketch.model(sketch.add("Identity", sketch.input("x", [1], object))), tmp_path / "m.onnx"
    )
    frames = [{"x": np.array([text])} for text in ("caf\udce9", b"caf\xe9", "café")]
    with layerline.connect({"model": str(path), "roles": {"all": {"nodes": nodes[0]}}}) as cluster:
        errors = [result.error for result in cluster.map(frames)]
    assert [error and "must hold UTF-8 text" in error for error in errors] == [True, True, None]
