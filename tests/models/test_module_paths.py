"""Layers of ONNX files that PyTorch exported, in the forms of both of its exporters."""

import numpy as np
import pytest

from layerline.models.module_paths import SCOPES_KEY
from support.graphs import Sketch, Whole, assert_equal_outputs, compiled, run_slices, save

WHOLE = {"all": {"nodes": 1}}


def exported(path, is_torchscript):
    sketch = Sketch()
    x = sketch.input("x", [1, 2, 4, 4])

    def add(op, *inputs, module):
        scopes = {"blocks.0": "/blocks/blocks.0", "blocks.1": "/blocks/blocks.1"}
        block, inner = module[:8], module[9:]
        name = f"{scopes[block]}{'/' * bool(inner)}{inner}/{op}"
        made = sketch.add(op, *inputs, name=name if is_torchscript else f"node_{len(sketch.nodes)}")
        if not is_torchscript:
            sketch.nodes[-1].metadata_props.add(
                key=SCOPES_KEY, value=repr(["", block, module, "op"])
            )
            sketch.nodes[-1].metadata_props.add(key="pkg.torch.onnx.stack_trace", value="a trace")
        return made

    for block in ("blocks.0", "blocks.1"):
        y = add("Conv", x, sketch.normal(2, 2, 1, 1), module=f"{block}.bn")
        sketch.weights[-1].name = sketch.nodes[-1].input[1] = f"{block}.conv.weight"
        x = add("Add", add("Relu", y, module=f"{block}.act"), x, module=block)
    return save(sketch.model(x), path)


@pytest.mark.parametrize("is_torchscript", [False, True])
def test_layers_go_by_their_modules_and_by_their_old_names(tmp_path, is_torchscript):
    path = exported(tmp_path / "model.onnx", is_torchscript)
    model = compiled(path, WHOLE).model
    layers = model.layers
    assert [layer.name for layer in layers.all] == [
        f"blocks.{number}.{name}" for number in (0, 1) for name in ("conv", "add")
    ]
    assert layers.blocks()["blocks.0.add"] == ["blocks.0"]
    old = "/blocks/blocks.0/bn/Conv" if is_torchscript else "node_0"
    for name in (old, "blocks.0.conv", "blocks.0.bn", "blocks.0.act"):
        assert layers.find(name) == layers.all[0].outputs
    assert b"a trace" not in model.proto.SerializeToString()
    cut = compiled(path, {"a": {"until": "blocks.0", "nodes": 1}, "b": {"nodes": 1}})
    assert [e.tensor for e in cut.deployment.edges_into(1)] == [*layers.all[1].outputs]
    inputs = {"x": np.random.default_rng(0).random((1, 2, 4, 4), np.float32)}
    assert_equal_outputs(run_slices(cut, inputs), Whole(path)(inputs))


def test_a_name_that_the_graph_has_keeps_its_meaning(tmp_path):
    sketch = Sketch()
    x = sketch.input("x", [1, 4])
    for name, module in (("linear", "first"), ("other", "linear")):
        x = sketch.dense(x, 4, 4, name)
        sketch.nodes[-1].metadata_props.add(key=SCOPES_KEY, value=repr(["", module, "op"]))
    layers = compiled(save(sketch.model(x), tmp_path / "model.onnx"), WHOLE).model.layers
    assert layers.find("linear") == ("linear_out",)
    assert [layer.name for layer in layers.all] == ["first", "linear.gemm"]
    assert layers.find("linear.gemm") == ("other_out",)
