"""Whether a slice can run several frames at once, and the graph with which it does.

A node joins the inputs of equal-shaped frames along axis 0, runs once, and splits the outputs.
That is right if every output is stacked, where each tensor is proved to be one of these:

    stacked     what the frames would give one by one, joined along axis 0
    shared      the same for any count of frames: weights, a picture's width
    counting    a list of sizes, of which some grow in step with the count of frames

The proof reads no large weight and runs nothing. What it cannot prove, it refuses.
"""

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ....errors import ModelError
from ...graph import Graph, is_random
from .rules import RULES, MixesFrames, Step, need
from .sizes import Sizes


class CannotBatch(ModelError):
    """One frame's result could depend on another's."""

    def __init__(self, node: str, reason: str) -> None:
        """`node` is the first output of the node at fault."""
        super().__init__(reason)
        self.node = node


def for_batches(whole: ModelProto, piece: ModelProto) -> ModelProto:
    """A piece of `whole`, made to take frames that are joined along axis 0 of every input.

    Nothing is assumed of sizes that the model leaves open, since a frame may have any.
    """
    graph = Graph.of(piece)
    sizes = _with_input_shapes(graph, Graph.of(whole))
    stacked = set(graph.inputs)
    batched = ModelProto()
    batched.CopyFrom(piece)
    del batched.graph.node[:], batched.graph.value_info[:]
    for node, names in zip(graph.nodes, graph.reads, strict=True):
        step = Step(node, sizes, stacked)
        try:
            stacked.update(_stacked_outputs(step, names))
        except MixesFrames as reason:
            raise CannotBatch(node.output[0], f"{node.op_type} {reason}") from None
        if step.fixed_target is None:
            batched.graph.node.append(node)
        else:
            nodes, weights = _with_growing_target(step, step.fixed_target)
            batched.graph.node.extend(nodes)
            batched.graph.initializer.extend(weights)
    for name in graph.outputs:
        if name not in stacked:
            raise CannotBatch(
                name, "a shape or a constant leaves the role, with no axis for frames"
            )
    for value in (*batched.graph.input, *batched.graph.output):
        for rows in value.type.tensor_type.shape.dim[:1]:
            rows.Clear()
    return batched


def _with_input_shapes(piece: Graph, whole: Graph) -> Sizes:
    """The layers before a piece can tell more about its inputs than it states."""
    earlier, sizes = Sizes(whole), Sizes(piece)
    for index in sorted(whole.ancestors(piece.inputs)):
        earlier.follow(whole.nodes[index])
    for name in piece.inputs:
        stated, found = piece.shape(name), earlier.shape(name)
        shape = found if stated is None else stated
        if stated and found and len(stated) == len(found):
            shape = tuple(a or b for a, b in zip(stated, found, strict=True))
        if not shape:
            kind = "of unknown rank" if shape is None else "a scalar"
            reader = next((piece.nodes[n].output[0] for n in piece.consumers[name]), name)
            raise CannotBatch(reader, f"the input '{name}' is {kind}, with no axis for frames")
        sizes.set_shape(name, shape)
    return sizes


def _stacked_outputs(step: Step, reads: tuple[str, ...]) -> list[str]:
    node, sizes = step.node, step.sizes
    need(not is_random(node), "draws random numbers")
    reads_frames = any(name in step.stacked for name in reads)
    sizes.follow(node, step.stacked)
    if not reads_frames and not any(map(sizes.counts_frames, reads)):
        return []
    if sizes.is_followed(node.output[0]) and (node.op_type == "Shape" or not reads_frames):
        return []
    if node.domain or node.op_type not in RULES:
        step.allow(step.given())
        raise MixesFrames("is not known to keep frames apart")
    RULES[node.op_type](step)
    graph = sizes.graph
    outputs = [name for name in node.output if graph.consumers[name] or name in graph.outputs]
    need(all(map(sizes.shape, outputs)), "gives a tensor of unknown rank")
    return outputs


def _with_growing_target(step: Step, position: int) -> tuple[list[NodeProto], list[TensorProto]]:
    """For a shape that was written for one frame, such as [1, -1]: its first size must grow."""
    node = NodeProto()
    node.CopyFrom(step.node)

    def own(word: str) -> str:
        return f"{node.output[0]}.batch.{word}"

    constants = {
        "first": [0],
        "each": step.shape()[:1],
        "ones": [1] * len(step.target(position)[1:]),
    }
    nodes = [
        helper.make_node("Shape", [node.input[0]], [own("shape")]),
        helper.make_node("Gather", [own("shape"), own("first")], [own("rows")]),
        helper.make_node("Div", [own("rows"), own("each")], [own("frames")]),
        helper.make_node("Concat", [own("frames"), own("ones")], [own("factors")], axis=0),
        helper.make_node("Mul", [node.input[position], own("factors")], [own("target")]),
    ]
    node.input[position] = own("target")
    weights = [numpy_helper.from_array(np.array(v, np.int64), own(w)) for w, v in constants.items()]
    return [*nodes, node], weights
