"""Cuts, codecs, shards, tiles and batches of an int8 model."""

import numpy as np
import pytest
from onnx import TensorProto

from layerline.core.values import INITIALIZER
from layerline.engine.ort import OrtEngine
from layerline.engine.part import PartRunner
from layerline.models.compile.codec_graphs import Coded, quantiser, restorer
from layerline.models.local_run import Slices
from layerline.proto.framing import encode, packed
from support.graphs import Sketch, assert_equal_outputs, compiled, run_slices, save
from support.lowering import encoder, relative_error, scene, tokens

WHOLE = {"whole": {"nodes": 1}}


def crossing(cut, frame):
    """The arrays that travel between nodes, each with its edge."""
    made = Slices(cut.deployment, cut.model.store).run_parts(frame, False, {})
    edges = [e for e in cut.deployment.edges if INITIALIZER not in (e.source, e.target)]
    return [(edge, made[edge.source][edge.tensor]) for edge in edges]


def sent_bytes(cut, frame):
    return sum(len(packed(encode(a), e.packed_bits).data) for e, a in crossing(cut, frame))


def around(before, layer, split, count):
    return {
        "front": {"until": before, "nodes": 1},
        "split": {"until": layer, split: count},
        "back": {"nodes": 1},
    }


@pytest.mark.parametrize("layer", ["stem", "depthwise", "pointwise", "skip", "pool"])
def test_a_cut_sends_8_bits(net, int8, layer):
    cut = compiled(net, {"front": {"until": layer, "nodes": 1}, "back": {"nodes": 1}}, **int8)
    assert {array.dtype.name for _, array in crossing(cut, scene(100))} == {"uint8"}


@pytest.mark.parametrize(
    "roles",
    [
        around("stem", "depthwise", "shards", 3),
        around("depthwise", "pointwise", "shards", [{"nodes": 1, "share": 3}, {"nodes": 1}]),
        around("skip", "grouped", "shards", 2),
        around("stem", "pool", "tiles", 3),
    ],
)
def test_shards_and_tiles_compute_the_same_in_8_bits(net, int8, roles):
    cut, whole = (compiled(net, each, **int8) for each in (roles, WHOLE))
    assert {array.dtype.name for _, array in crossing(cut, scene(100))} == {"uint8"}
    for number in range(100, 105):
        assert_equal_outputs(run_slices(cut, scene(number)), run_slices(whole, scene(number)))


def test_a_dense_layers_shards_each_hold_their_share_of_the_8_bit_weights(net, int8):
    cut = compiled(net, around("flatten", "fc1", "shards", 2), **int8)
    whole = compiled(net, WHOLE, **int8)
    assert_equal_outputs(run_slices(cut, scene(100)), run_slices(whole, scene(100)))
    for shard in cut.deployment.parts[1:3]:
        [weights] = shard.slice.weights
        assert cut.model.store.path(weights).stat().st_size == 512 * 32
        assert shard.working_bytes < 512 * 32
    assert [edge.source for edge in cut.deployment.edges_into(3)] == [1, 2]


def test_a_dense_layer_over_pixels_can_be_tiled(tmp_path):
    sketch = Sketch()
    x = sketch.input("x", [1, 64, 8, 8])
    x = sketch.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
    x = sketch.add("Transpose", x, perm=[0, 2, 3, 1])
    path = save(sketch.model(sketch.add("MatMul", x, sketch.normal(64, 64))), tmp_path / "m.onnx")
    cut, whole = (compiled(path, r, precision="int8") for r in ({"t": {"tiles": 2}}, WHOLE))
    frame = {"x": sketch.normal(1, 64, 8, 8)}
    assert_equal_outputs(run_slices(cut, frame), run_slices(whole, frame))


def test_the_frames_of_a_batch_do_not_change_each_other(net, int8, tmp_path):
    cases = [
        (net, int8, scene),
        (save(encoder(), tmp_path / "e.onnx"), {"precision": "int8"}, tokens),
    ]
    for path, keys, make in cases:
        cut = compiled(path, {"whole": {"nodes": 1, "batch": 4}}, **keys)
        [part] = cut.deployment.parts
        assert part.batch.size == 4
        runner = PartRunner(OrtEngine(cut.model.store.path(part.slice.graph)))
        frames = [make(number) for number in range(100, 104)]
        for frame, outputs in zip(frames, runner.compute(frames), strict=True):
            assert_equal_outputs(outputs, runner.compute([frame])[0])


def test_q4_and_q2_shrink_an_8_bit_cut_and_the_others_lose_nothing(net, int8):
    cuts = {
        codec: compiled(
            net, {"a": {"until": "skip", "nodes": 1, "compress": codec}, "b": {"nodes": 1}}, **int8
        )
        for codec in ("none", "fp16", "q8", "q4", "q2")
    }
    sizes = {codec: sent_bytes(cut, scene(100)) for codec, cut in cuts.items()}
    outputs = {codec: run_slices(cut, scene(100)) for codec, cut in cuts.items()}
    errors = {codec: relative_error(each, outputs["none"]) for codec, each in outputs.items()}
    assert sizes["q2"] < sizes["none"] / 4 and sizes["q4"] < sizes["none"] / 2
    assert 0 == errors["fp16"] == errors["q8"] < errors["q4"] < 0.05 < errors["q2"]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("codec", "steps"), [("q4", 15), ("q2", 3)])
@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 5, 20, 30), (2, 3)), ((1, 7, 9, 4), (1, 2)), ((33,), ()), ((0, 4), ())]
)
def test_an_8_bit_value_is_off_by_half_a_step_at_most(dtype, codec, steps, shape, axes):
    kind = TensorProto.UINT8 if dtype is np.uint8 else TensorProto.INT8
    coded = Coded("x", kind, codec, axes, len(shape))
    there, back = (OrtEngine(end([coded]).SerializeToString()) for end in (quantiser, restorer))
    for span in (0, steps, 100, 255):
        values = np.random.default_rng(span).integers(0, span + 1, shape) + np.iinfo(dtype).min
        travelling = there.run({"x": values.astype(dtype)})
        assert set(np.unique(travelling[coded.codes])) <= set(range(steps + 1))
        restored = back.run(travelling)["x"]
        assert (restored.dtype, restored.shape) == (dtype, shape)
        allowed = 0 if span <= steps else span / steps / 2 + 0.5
        assert abs(restored - values).max(initial=0) <= allowed


def test_a_mask_of_bytes_loses_nothing(tmp_path):
    sketch = Sketch()
    mask = sketch.add("Cast", sketch.input("x", [1, 64]), to=TensorProto.UINT8, name="mask")
    path = save(sketch.model(sketch.add("Cast", mask, to=TensorProto.FLOAT)), tmp_path / "m.onnx")
    cut = compiled(
        path, {"a": {"until": "mask_out", "nodes": 1, "compress": "q2"}, "b": {"nodes": 1}}
    )
    frame = {"x": np.arange(64, dtype=np.float32)[None]}
    np.testing.assert_array_equal(*run_slices(cut, frame).values(), frame["x"])
