import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layerline
from layerline.core.values import INITIALIZER
from layerline.errors import FrameError
from layerline.models.compile.tiles.windows import divide_rows
from layerline.models.graph import Graph
from layerline.models.local_run import Uncut
from support.graphs import Sketch, Whole, assert_equal_outputs, compiled, run_slices, save
from support.random_convs import RandomConvs

CHANNELS, WIDTH = 4, 6


def conv(sketch, x, name=None, size=3, stride=1, group=1):
    kernel = sketch.normal(CHANNELS, CHANNELS // group, size, size, fan_in=CHANNELS * size**2)
    pads, strides = [size // 2] * 4, [stride] * 2
    return sketch.add("Conv", x, kernel, name=name, pads=pads, strides=strides, group=group)


def picture(height=24):
    sketch = Sketch()
    return sketch, sketch.input("x", ["n", CHANNELS, height, WIDTH])


def frame(height=24):
    return {"x": Sketch(1).normal(1, CHANNELS, height, WIDTH)}


@pytest.fixture
def chain(tmp_path):
    """Four 3x3 convolutions on 24 rows, named a to d."""
    sketch, x = picture()
    for name in "abcd":
        x = sketch.add("Relu", conv(sketch, x, name))
    return save(sketch.model(x), tmp_path / "chain.onnx")


def graph_of(cut, part):
    path = cut.model.store.path(cut.deployment.parts[part].slice.graph)
    return Graph.of(onnx.load_model_from_string(path.read_bytes()))


def operators(cut, part):
    return [node.op_type for node in graph_of(cut, part).nodes]


def rows_sent(cut):
    return {
        (edge.source, edge.target): graph_of(cut, edge.target).shape(edge.tensor)[2]
        for edge in cut.deployment.edges
        if INITIALIZER not in (edge.source, edge.target)
    }


def checked(path, roles, inputs, **settings):
    cut = compiled(path, roles, **settings)
    assert_equal_outputs(run_slices(cut, inputs), Whole(path)(inputs), atol=1e-4)
    return cut


@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_random_convolutions_in_random_tiles_equal_the_uncut_model(tmp_path, random):
    graph = RandomConvs(random)
    checked(save(graph.model, tmp_path / "m.onnx"), graph.roles(), graph.feed(random.randint(1, 2)))


@pytest.mark.slow
@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_many_more_do(tmp_path, random):
    graph = RandomConvs(random)
    checked(save(graph.model, tmp_path / "m.onnx"), graph.roles(), graph.feed(random.randint(1, 2)))


def test_only_border_rows_cross_between_neighbours(chain):
    cut = checked(chain, {"one": {"until": "b", "tiles": 3}, "two": {"tiles": 3}}, frame())
    own, borders = {(0, 3): 8, (1, 4): 8, (2, 5): 8}, [(0, 4), (1, 3), (1, 5), (2, 4)]
    assert rows_sent(cut) == own | dict.fromkeys(borders, 2)


def test_roles_may_differ_in_their_counts_and_shares(chain):
    unequal = [{"nodes": 1, "share": 3}, {"nodes": 1, "share": 1}]
    cut = checked(chain, {"one": {"until": "c", "tiles": 3}, "two": {"tiles": unequal}}, frame())
    assert rows_sent(cut) == {(0, 3): 8, (1, 3): 8, (2, 3): 3, (2, 4): 7}


@pytest.mark.parametrize(("where", "senders"), [({"nodes": 1}, 1), ({"shards": 2}, 2)])
def test_a_role_before_tiles_sends_each_only_its_rows(chain, where, senders):
    cut = checked(chain, {"one": {"until": "a", **where}, "two": {"tiles": 3}}, frame())
    assert rows_sent(cut) == {
        (source, senders + tile): rows
        for source in range(senders)
        for tile, rows in enumerate([11, 14, 11])
    }


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ({"tiles": 2}, [12, 2, 2, 12]),
        ({"nodes": 1}, [14, 14]),
        ({"shards": 2}, [14, 14, 14, 14]),
    ],
)
def test_rows_that_a_block_and_its_shortcut_both_read_travel_once(tmp_path, where, rows):
    sketch, x = picture()
    x = conv(sketch, x, "a")
    y = conv(sketch, sketch.add("Add", x, conv(sketch, x)))
    path = save(sketch.model(y), tmp_path / "m.onnx")
    cut = checked(path, {"one": {"until": "a", **where}, "two": {"tiles": 2}}, frame())
    edges = [e for e in cut.deployment.edges if INITIALIZER not in (e.source, e.target)]
    assert [graph_of(cut, e.target).shape(e.tensor)[2] for e in edges] == rows


def test_nothing_comes_between_the_layers_of_a_chain(chain):
    """A crop there would undo the runtime's fusing and its blocked layout."""
    cut = compiled(chain, {"all": {"tiles": 3}})
    assert operators(cut, 1) == ["Slice", *["Conv", "Relu"] * 4]


def test_an_inner_layer_can_be_an_output(chain):
    cut = compiled(chain, {"one": {"until": "c", "tiles": 4}, "two": {"nodes": 1}}, outputs=["a"])
    outputs = run_slices(cut, frame())
    assert outputs["a"].shape == (1, CHANNELS, 24, WIDTH)
    assert_equal_outputs(outputs, Uncut(cut.model, cut.deployment).run(frame()))


@pytest.mark.parametrize("end", ["down", "expand", "depthwise", "sum", "gate"])
def test_residual_and_depthwise_blocks_may_be_cut_anywhere(tmp_path, end):
    sketch, x = picture(45)
    x = sketch.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    y = conv(sketch, sketch.add("Relu", conv(sketch, x, "down", stride=2)))
    x = sketch.add("Relu", sketch.add("Add", y, conv(sketch, x, size=1, stride=2)))
    y = sketch.add("Clip", conv(sketch, x, "expand", size=1), np.float32(0), np.float32(6))
    y = sketch.add("HardSwish", conv(sketch, y, "depthwise", size=5, group=CHANNELS))
    x = sketch.add("Add", x, conv(sketch, y, size=1), name="sum")
    x = sketch.add("Mul", x, sketch.add("Sigmoid", conv(sketch, x)), name="gate")
    path = save(sketch.model(conv(sketch, x)), tmp_path / "m.onnx")
    checked(path, {"one": {"until": end, "tiles": 4}, "two": {"tiles": 3}}, frame(45))


def test_tiles_may_apply_a_gate_that_an_earlier_role_took_from_the_whole_picture(tmp_path):
    sketch, x = picture()
    gate = conv(sketch, sketch.add("GlobalAveragePool", x), "squeeze", size=1)
    path = save(sketch.model(conv(sketch, sketch.add("Mul", x, gate))), tmp_path / "m.onnx")
    checked(path, {"one": {"until": "squeeze", "nodes": 1}, "two": {"tiles": 3}}, frame())


@pytest.mark.parametrize("end", ["planes0", "conv0", "pixels0"])
def test_rows_are_followed_through_transposes(tmp_path, end):
    sketch = Sketch()
    x = sketch.add("Tanh", sketch.input("x", [1, 24, 2, CHANNELS]))
    for number in range(2):
        x = sketch.add("Transpose", x, perm=[0, 3, 1, 2], name=f"planes{number}")
        x = conv(sketch, x, f"conv{number}")
        x = sketch.add("Transpose", x, perm=[0, 2, 3, 1], name=f"pixels{number}")
    path, inputs = save(sketch.model(x), tmp_path / "m.onnx"), {"x": sketch.normal(1, 24, 2, 4)}
    checked(path, {"one": {"until": end, "tiles": 3}, "two": {"tiles": 3}}, inputs)


def test_upsampling_to_a_stated_size_and_layers_that_mix_only_channels(tmp_path):
    sketch, x = picture(7)
    x = sketch.add("Resize", x, "", "", np.array([1, CHANNELS, 21, WIDTH]), name="up")
    x = sketch.add("Transpose", sketch.add("LRN", conv(sketch, x), size=3), perm=[0, 2, 3, 1])
    x = sketch.add("LayerNormalization", x, sketch.normal(CHANNELS))
    x = sketch.add("MatMul", x, sketch.normal(CHANNELS, 5))
    checked(save(sketch.model(x), tmp_path / "m.onnx"), {"all": {"tiles": 4}}, frame(7))


def test_quantised_tiles_swap_integers_and_give_the_very_same_result(tmp_path):
    sketch, x = picture()

    def rounded(x):
        scale = (np.float32(0.03), np.uint8(120))
        return sketch.add("DequantizeLinear", sketch.add("QuantizeLinear", x, *scale), *scale)

    x = rounded(x)
    for name in "ab":
        kernel = sketch.random.integers(-60, 60, (CHANNELS, CHANNELS, 3, 3), np.int8)
        kernel = sketch.add("DequantizeLinear", kernel, np.float32(0.005), np.int8(0))
        x = rounded(sketch.add("Conv", x, kernel, name=name, pads=[1] * 4))
    path = save(sketch.model(x), tmp_path / "m.onnx")
    cut = compiled(path, {"one": {"until": "a", "tiles": 3}, "two": {"tiles": 3}})
    assert_equal_outputs(run_slices(cut, frame()), Whole(path)(frame()), rtol=0, atol=0)
    graph = graph_of(cut, 4)
    assert [graph.tensor_type(name).dtype for name in graph.inputs] == ["uint8"] * 3
    assert "Concat DequantizeLinear Conv QuantizeLinear" in " ".join(operators(cut, 4))


@pytest.mark.parametrize("height", range(9, 15))
def test_a_pool_that_rounds_up_may_drop_its_last_window(tmp_path, height):
    sketch, x = picture(height)
    shape = {"kernel_shape": [2, 1], "strides": [3, 1], "pads": [1, 0, 1, 0]}
    x = sketch.add("AveragePool", x, name="pool", ceil_mode=1, count_include_pad=1, **shape)
    path = save(sketch.model(conv(sketch, x)), tmp_path / "m.onnx")
    for first in ({"nodes": 1}, {"tiles": 2}):
        checked(path, {"one": {"until": "pool", **first}, "two": {"tiles": 2}}, frame(height))


@pytest.mark.parametrize(
    ("height", "shares", "counts"),
    [
        (14, [1] * 4, [4, 3, 3, 4]),
        (10, [1] * 4, [3, 2, 2, 3]),
        (7, [1] * 4, [2, 2, 1, 2]),
        (12, [1, 2], [4, 8]),
        (3, [1, 1, 100], [1, 1, 1]),
    ],
)
def test_rows_follow_the_shares_and_spare_ones_go_to_the_outer_tiles(height, shares, counts):
    runs = divide_rows(height, shares)
    assert [len(run) for run in runs] == counts
    assert [row for run in runs for row in run] == list(range(height))


def test_on_real_nodes_a_frame_of_another_size_fails_alone(tmp_path, nodes):
    sketch = Sketch()
    x = sketch.input("x", ["n", 3, "height", "width"])
    x = sketch.add("Conv", x, sketch.normal(CHANNELS, 3, 3, 3, fan_in=27), name="a")
    x = sketch.add("GlobalAveragePool", conv(sketch, conv(sketch, x), "b"))
    x = sketch.dense(sketch.add("Flatten", x), CHANNELS, 6)
    path, three = save(sketch.model(x), tmp_path / "m.onnx"), nodes[:3]
    roles = {
        "one": {"until": "a", "tiles": three},
        "two": {"until": "b", "tiles": three},
        "dense": {"shards": three},
    }
    config = {"model": str(path), "roles": roles, "input": {"size": [20, 8], "scale": 1}}
    right, taller = ({"x": sketch.normal(1, 3, height, 8)} for height in (20, 21))
    with layerline.connect(config) as cluster:
        with pytest.raises(FrameError, match=r"'one.*(21.*20|20.*21)"):
            cluster.infer(taller)
        assert_equal_outputs(cluster.infer(right).outputs, Whole(path)(right))


@pytest.mark.slow
def test_vgg16_as_tiles_and_shards():
    ends = ["block2_pool", "block3_pool", "block4_pool", "block5_conv2", "block5_pool"]
    roles = {end: {"until": end, "tiles": 4} for end in ends}
    roles |= {"fc1": {"until": "fc1", "shards": 4}, "rest": {"nodes": 1}}
    cut = compiled("vgg16", roles, weights="random", outputs=["block5_pool"])
    inputs = {"input": Sketch().normal(1, 224, 224, 3)}
    assert_equal_outputs(run_slices(cut, inputs), Uncut(cut.model, cut.deployment).run(inputs))
