"""Graphs that ONNX Runtime runs, in the forms that have tripped up other cutters."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from layerline.errors import ModelError
from layerline.models.inspect import survey
from support.graphs import (
    Sketch,
    Whole,
    assert_equal_outputs,
    compiled,
    roles_ending_at,
    run_slices,
    save,
)

X = {"x": np.random.default_rng(1).standard_normal((2, 8), np.float32)}


@pytest.fixture
def sketch():
    made = Sketch()
    made.input("x", ["n", 8])
    return made


@pytest.fixture
def check(tmp_path):
    """Cuts a model, and compares it with the uncut one."""

    def run(model, *ends, inputs=X, reference=None):
        cut = compiled(save(model, tmp_path / "model.onnx"), roles_ending_at(*ends))
        whole = Whole(save(reference or model, tmp_path / "reference.onnx"))
        assert_equal_outputs(run_slices(cut, inputs), whole(inputs))
        return cut

    return run


def two_layers(sketch, **options):
    return sketch.model(sketch.dense(sketch.dense("x", 8, 900, "a"), 900, 6, "b"), **options)


def test_an_old_file_that_lists_weights_as_inputs_and_names_no_nodes(sketch, check):
    model = two_layers(sketch, opset=7)
    model.ir_version = 3
    for weight in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(weight.name, 1, weight.dims))
    for node in model.graph.node:
        node.name = ""
    cut = check(model, "a_out", ("b_out", 2))
    assert [kind.name for kind in cut.deployment.inputs] == ["x"]


def test_an_ir_version_that_the_runtime_refuses(sketch, check):
    model, stamped = two_layers(sketch), onnx.ModelProto()
    stamped.CopyFrom(model)
    stamped.ir_version = 99
    check(stamped, "a", reference=model)


def test_nodes_out_of_order_dead_nodes_and_stale_shapes(sketch, check):
    sketch.add("Neg", "x", name="dead")
    model, messy = two_layers(sketch), onnx.ModelProto()
    messy.CopyFrom(model)
    messy.graph.node.reverse()
    messy.graph.value_info.append(helper.make_tensor_value_info("a_out", 1, [1, 7]))
    check(messy, "a", reference=model)


def test_a_cycle_is_refused(sketch, tmp_path):
    model = sketch.model(sketch.add("Relu", sketch.add("Relu", sketch.input("x", [1, 4]))))
    model.graph.node[0].input[0] = model.graph.node[1].output[0]
    with pytest.raises(ModelError, match="form a cycle"):
        compiled(save(model, tmp_path / "m.onnx"), roles_ending_at())


def test_weights_in_constant_nodes_and_in_typed_fields(sketch, check):
    value = helper.make_tensor("w", TensorProto.FLOAT, [8, 900], sketch.normal(8 * 900))
    a = sketch.add("MatMul", "x", sketch.add("Constant", value=value), name="a")
    check(sketch.model(sketch.add("Mul", a, sketch.add("Constant", value_float=2.0))), ("a", 3))


def test_outputs_that_are_an_input_a_constant_and_an_inner_tensor(sketch, check):
    a = sketch.dense("x", 8, 8, "a")
    outputs = (sketch.dense(a, 8, 8, "b"), "x", sketch.add("Neg", sketch.normal(3)), a)
    check(sketch.model(*outputs), "a")


def test_an_operator_that_only_the_runtime_knows(sketch, check):
    y = sketch.add("Gelu", "x", name="gelu", domain="com.microsoft")
    y = sketch.dense(sketch.add("Neg", y, name="neg"), 8, 6, "dense")
    check(sketch.model(y, domains=["com.microsoft"]), "gelu_out", "neg", ("dense", 2))


def test_an_operator_that_nobody_knows_is_named(sketch, tmp_path):
    model = sketch.model(sketch.add("Magic", "x", domain="mine"), domains=["mine"])
    with pytest.raises(ModelError, match=r"ONNX Runtime cannot run .*Magic"):
        compiled(save(model, tmp_path / "m.onnx"), {"all": {"nodes": 1}})


def test_a_cut_inside_a_local_function(sketch, check):
    body = [
        helper.make_node("Sin", ["in"], ["mid"], "sin"),
        helper.make_node("Cos", ["mid"], ["out"]),
    ]
    model = sketch.model(sketch.add("Wave", "x", domain="mine"), domains=["mine"])
    opsets = [helper.make_opsetid("", 17)]
    model.functions.append(helper.make_function("mine", "Wave", ["in"], ["out"], body, opsets))
    first = check(model, inputs=X).model.layers.all[0].name
    assert len(check(model, first).deployment.parts) == 2


def test_a_loop_whose_body_reads_an_outer_tensor_and_has_weights_of_its_own(sketch, check):
    outer, inner = sketch.dense("x", 8, 100, "outer"), Sketch()
    inner.input("turn", [], np.int64)
    going = inner.add("Identity", inner.input("going", [], bool), name="still")
    product = inner.add("MatMul", inner.input("state", None), inner.normal(100, 100, fan_in=100))
    body = inner.model(going, inner.add("Add", product, outer, name="next")).graph
    body.initializer[0].name = body.node[1].input[1] = "inner_weight"
    start = sketch.dense("x", 8, 100, "start")
    y = sketch.add("Loop", np.array(3), np.array(True), start, body=body, name="loop")
    cut = check(sketch.model(sketch.add("Sin", y)), "outer", "start", "loop")
    assert {edge.tensor for edge in cut.deployment.edges_into(2)} == {"outer_out", "start_out"}
    assert len(cut.deployment.parts[2].slice.weights) == 1


def test_a_pool_whose_size_shape_inference_gets_wrong(check):
    sketch = Sketch()
    pool = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    y = sketch.add("MaxPool", sketch.input("x", [1, 1, 5, 5]), name="pool", **pool)
    check(sketch.model(sketch.add("Sin", y)), "pool", inputs={"x": sketch.normal(1, 1, 5, 5)})


@pytest.mark.parametrize("until", ["a", "a_out", "relu_out", "q1_out", "dq1_out"])
def test_a_cut_in_a_quantised_group_falls_on_its_integer_tensor(sketch, check, until):
    def quantised(x, name):
        scale, zero = np.float32(0.05), np.uint8(128)
        q = sketch.add("QuantizeLinear", x, scale, zero, name=f"q{name}")
        return sketch.add("DequantizeLinear", q, scale, zero, name=f"dq{name}")

    def dense(x, name):
        integers = sketch.random.integers(-50, 50, (8, 8), np.int8)
        kernel = sketch.add("DequantizeLinear", integers, np.float32(0.01), np.int8(0))
        return sketch.add("MatMul", x, kernel, name=name)

    x = quantised(sketch.add("Relu", dense(quantised("x", 0), "a"), name="relu"), 1)
    cut = check(sketch.model(quantised(dense(x, "b"), 2)), until)
    assert [edge.tensor for edge in cut.deployment.edges_into(1)] == ["q1_out"]


def test_a_cut_through_a_sequence_is_refused_with_the_nearest_that_work(sketch, check):
    pieces = sketch.add("SplitToSequence", sketch.dense("x", 8, 8, "before"), name="split", axis=1)
    joined = sketch.add("ConcatFromSequence", pieces, name="join", axis=0)
    model = sketch.model(sketch.add("Sin", joined))
    with pytest.raises(ModelError, match=r"is a sequence.* End the role at 'before' or 'join'"):
        check(model, "split")
    check(model, "before", "join")


def test_a_classifier_from_scikit_learn_gives_its_probabilities_as_a_tensor(sketch, check):
    probabilities = sketch.add("Softmax", sketch.dense("x", 8, 3, "a"))
    plain = sketch.model(sketch.add("Identity", probabilities, name="y"))
    sketch.nodes.pop()
    y = sketch.add(
        "ZipMap", probabilities, name="y", domain="ai.onnx.ml", classlabels_int64s=[4, 5, 6]
    )
    check(sketch.model(y, domains=["ai.onnx.ml"]), "a", reference=plain)


def test_external_data_is_read_and_watched_for_changes(sketch, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        two_layers(sketch), path, save_as_external_data=True, location="data", size_threshold=0
    )
    for _ in range(2):
        assert_equal_outputs(run_slices(compiled(path, roles_ending_at("a")), X), Whole(path)(X))
        data = np.fromfile(tmp_path / "data", np.float32)
        (data / 2).tofile(tmp_path / "data")
    (tmp_path / "data").unlink()
    with pytest.raises(ModelError, match="keeps weights in 'data', which is not in"):
        compiled(path, roles_ending_at("a"))


def test_inner_layers_come_back_under_the_names_asked_for(sketch, tmp_path):
    hidden = sketch.add("Relu", sketch.dense("x", 8, 6, "hidden"))
    y = sketch.dense(hidden, 6, 3, "last")
    roles = roles_ending_at(("hidden", 2))
    cut = compiled(
        save(sketch.model(y), tmp_path / "m.onnx"), roles, outputs=["hidden", "hidden_out"]
    )
    expected = Whole(save(sketch.model(y, hidden, "hidden_out"), tmp_path / "all.onnx"))(X)
    expected = dict(zip(["last_out", "hidden", "hidden_out"], expected.values(), strict=True))
    assert_equal_outputs(run_slices(cut, X), expected)


def test_a_graph_of_ten_thousand_nodes(sketch, check):
    x = "x"
    for number in range(2500):
        x = sketch.add(
            "Tanh",
            sketch.add("Add", x, sketch.add("Sin", sketch.dense(x, 8, 8))),
            name=f"t{number}",
        )
        x = x if number % 8 else sketch.add("Mul", x, np.float32(0.01))
    cut = check(sketch.model(x), "t800", "t1600")
    assert len(survey(cut.model)) > 7000


def test_outputs_that_joining_the_last_shards_needs_too(sketch, tmp_path):
    b, constant = sketch.add("Cos", "x"), sketch.add("Neg", sketch.normal(8))
    y = sketch.add("Sum", sketch.dense(b, 8, 8), b, constant, "x", sketch.normal(8))
    path = save(sketch.model(y, b, constant, sketch.weights[-1].name), tmp_path / "m.onnx")
    assert_equal_outputs(run_slices(compiled(path, {"all": {"shards": 2}}), X), Whole(path)(X))


def test_sizes_are_known_behind_the_shape_arithmetic_of_old_exporters(sketch, tmp_path):
    x = "x"
    for width in (4, 2):
        batch = sketch.add(
            "Unsqueeze", sketch.add("Gather", sketch.add("Shape", x), np.array(0)), axes=[0]
        )
        x = sketch.add("Reshape", x, sketch.add("Concat", batch, np.array([-1, width]), axis=0))
    path = save(sketch.model(x, opset=9), tmp_path / "m.onnx")
    last = survey(compiled(path, {"all": {"nodes": 1}}).model)[-1]
    assert (last.shape, last.cut_bytes) == ((1, 4, 2), 32)
