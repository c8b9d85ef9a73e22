import numpy as np
import onnx
import pytest

from layerline.core.values import INITIALIZER
from layerline.errors import ModelError
from layerline.models.compile.shards import divide_units
from layerline.models.weights import location
from support.graphs import (
    Sketch,
    Whole,
    assert_equal_outputs,
    compiled,
    distinct_input,
    roles_ending_at,
    run_slices,
    save,
)


def edges(cut):
    names = {INITIALIZER: "initializer"} | {i: p.name for i, p in enumerate(cut.deployment.parts)}
    return {(names[edge.source], edge.tensor, names[edge.target]) for edge in cut.deployment.edges}


def graph_of(cut, part):
    path = cut.model.store.path(cut.deployment.parts[part].slice.graph)
    return onnx.load_model_from_string(path.read_bytes()).graph


def operators(cut, part):
    return [node.op_type for node in graph_of(cut, part).node]


def test_a_layer_includes_its_activation_but_a_tensor_name_cuts_exactly(small_model):
    assert operators(compiled(small_model, roles_ending_at("conv")), 0) == ["Conv", "Relu"]
    assert operators(compiled(small_model, roles_ending_at("conv_out")), 0) == ["Conv"]


def test_an_activation_of_several_nodes_is_part_of_its_layer(tmp_path):
    sketch = Sketch()
    x = sketch.add("MatMul", sketch.input("x", [1, 4]), sketch.normal(4, 4), name="dense")
    x = sketch.add("Add", x, sketch.normal(4))
    x = sketch.add("Mul", x, sketch.add("Sigmoid", x))
    path = save(sketch.model(sketch.add("Tanh", x)), tmp_path / "m.onnx")
    cut = compiled(path, roles_ending_at("dense"))
    assert [operators(cut, 0), operators(cut, 1)] == [["MatMul", "Add", "Sigmoid", "Mul"], ["Tanh"]]


@pytest.mark.parametrize("name", ["/body/block.0", "body/block.0", "block.0"])
def test_a_block_can_be_named_by_the_path_of_its_nodes(tmp_path, name):
    sketch = Sketch()
    x = sketch.input("x", [1, 4])
    for node in ("/body/block.0/a/Gemm", "/body/block.0/b/Gemm", "/body/block.1/a/Gemm"):
        x = sketch.dense(x, 4, 4, node)
    cut = compiled(save(sketch.model(x), tmp_path / "m.onnx"), roles_ending_at(name))
    assert [operators(cut, 0), operators(cut, 1)] == [["Gemm", "Gemm"], ["Gemm"]]


def test_roles_are_ordered_by_the_model_and_not_by_the_file(small_model):
    roles = dict(reversed(roles_ending_at("conv", "fc1").items()))
    parts = compiled(small_model, roles).deployment.parts
    assert [part.role for part in parts] == ["role0", "role1", "rest"]


def test_a_skip_goes_straight_to_the_part_that_uses_it(tmp_path):
    sketch = Sketch()
    a = sketch.dense(sketch.input("x", [1, 4]), 4, 4, "a")
    total = sketch.add("Add", sketch.dense(a, 4, 4, "b"), a, name="sum")
    cut = compiled(save(sketch.model(total), tmp_path / "m.onnx"), roles_ending_at("a", "b"))
    assert edges(cut) == {
        ("initializer", "x", "role0"),
        ("role0", "a_out", "role1"),
        ("role0", "a_out", "rest"),
        ("role1", "b_out", "rest"),
        ("rest", "sum_out", "initializer"),
    }


def test_a_tensor_that_is_wanted_only_for_its_shape_does_not_travel(tmp_path):
    sketch = Sketch()
    large = sketch.dense(sketch.input("x", ["n", 4]), 4, 1000, "large")
    small = sketch.dense(large, 1000, 1, "small")
    y = sketch.add("Expand", small, sketch.add("Shape", large, name="shape"))
    cut = compiled(save(sketch.model(y), tmp_path / "m.onnx"), roles_ending_at("small"))
    assert {edge.tensor for edge in cut.deployment.edges_into(1)} == {"small_out", "shape_out"}


def test_each_shard_holds_only_its_share_of_the_trained_weights(small_model):
    shards = [{"nodes": 1, "share": 3}, {"nodes": 1, "share": 1}]
    cut = compiled(small_model, roles_ending_at("flatten", ("fc1", shards)))
    trained = next(w for w in onnx.load(small_model).graph.initializer if w.dims == [196, 128])
    for part, columns in ((1, slice(0, 96)), (2, slice(96, 128))):
        [file] = cut.deployment.parts[part].slice.weights
        assert cut.model.store.path(file).read_bytes() == (
            onnx.numpy_helper.to_array(trained)[:, columns].tobytes()
        )
        assert operators(cut, part) == ["Gemm", "Relu"]
    assert operators(cut, 3) == ["Concat", "Gemm", "Softmax"]
    assert cut.deployment.parts[3].slice.weights == ()


def test_the_initializer_joins_a_last_role_that_is_sharded_and_then_runs_the_softmax(small_model):
    cut = compiled(small_model, {"front": {"until": "fc1", "nodes": 1}, "last": {"shards": 3}})
    assert [operators(cut, part) for part in (1, 2, 3)] == [["Gemm"]] * 3
    inputs = distinct_input(0)
    assert_equal_outputs(run_slices(cut, inputs), Whole(small_model)(inputs))


@pytest.mark.parametrize("until", ["fc2", "softmax"])
def test_a_last_role_may_be_only_the_join_and_the_softmax(small_model, until):
    cut = compiled(small_model, roles_ending_at("fc1", (until, 2)))
    assert operators(cut, 3) == ["Concat", "Softmax"]
    assert cut.deployment.assembler is None


@pytest.mark.parametrize(
    ("units", "shares", "sizes"),
    [(10, [1, 1, 1], [3, 4, 3]), (4, [100, 1, 1], [2, 1, 1]), (3, [1, 1, 100], [1, 1, 1])],
)
def test_every_shard_gets_at_least_one_unit(units, shares, sizes):
    runs = divide_units(units, shares)
    assert [run.stop - run.start for run in runs] == sizes
    assert [unit for run in runs for unit in range(units)[run]] == list(range(units))


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        (roles_ending_at("fc_1"), "ends at 'fc_1', but .* no such layer. Did you mean 'fc1'"),
        (roles_ending_at("fc1", "fc1"), "role 'role1' has nothing to run"),
        (roles_ending_at("softmax"), "role 'rest' has nothing to run"),
        ({"a": {"until": "fc1", "nodes": 1}}, "no role runs 'fc2'.* Remove `until` from role 'a'"),
        (roles_ending_at(("fc1", 2)), "holds 2, from 'conv' to 'fc1'.* ends at 'flatten'"),
        (roles_ending_at("conv", ("flatten", 2)), "no dense or conv layer to split"),
        (roles_ending_at("fc1", ("fc2", 11)), "11 shards, but its layer has only 10 outputs"),
    ],
)
def test_roles_that_cannot_work_are_refused_with_a_remedy(small_model, roles, message):
    with pytest.raises(ModelError, match=message):
        compiled(small_model, roles)


def test_a_damaged_file_in_the_cache_is_made_again(small_model):
    roles = roles_ending_at("flatten", ("fc1", 2))
    first = compiled(small_model, roles)
    weights = [location(w) for w in first.model.graph.weights.values() if location(w)]
    for file in (*weights, *first.deployment.parts[1].files):
        path = first.model.store.path(file)
        path.write_bytes(np.zeros(path.stat().st_size, np.uint8).tobytes())
    inputs = distinct_input(0)
    assert_equal_outputs(
        run_slices(compiled(small_model, roles), inputs), Whole(small_model)(inputs)
    )
