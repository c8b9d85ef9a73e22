"""The end of a language model's graph: from each row of logits to a token.

It takes the largest logit after adding Gumbel noise, which gives each token its probability.
Rounding then changes the choice only at a near tie. A walk along the summed probabilities would
be thrown off whenever it ended among the many tokens that are less likely than the rounding error.
"""

import numpy as np
from onnx import NodeProto, TensorProto, helper

from ....core import sequence_names as names
from ...builder import Nodes
from ...language import SAMPLER

_FLOAT, _INT64, _UINT64 = TensorProto.FLOAT, TensorProto.INT64, TensorProto.UINT64

INPUTS = (
    helper.make_tensor_value_info(names.IS_SAMPLED, TensorProto.BOOL, [None]),
    helper.make_tensor_value_info(names.DRAWS, _UINT64, [None]),
    helper.make_tensor_value_info(names.SAMPLING, _FLOAT, [None, 4]),
    helper.make_tensor_value_info(names.PENALISED, _INT64, [None]),
    helper.make_tensor_value_info(names.PENALTIES, _FLOAT, [None, 2]),
)

_LOWEST_TEMPERATURE = 1e-5
_NOISE_BITS = 23
# SplitMix64's constants.
_STEP = 0x9E3779B97F4A7C15
_MIXING = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def sampler_nodes(logits: str, vocabulary: int) -> list[NodeProto]:
    nodes = Nodes(SAMPLER)
    logits = _penalised(nodes, logits, vocabulary)
    likeliest = nodes.add("ArgMax", logits, axis=1)
    temperature = _column(nodes, names.SAMPLING, 0)
    is_drawn = nodes.add("Greater", temperature, nodes.constant(_LOWEST_TEMPERATURE, _FLOAT))

    greedy, drawn = nodes.branch("greedy"), nodes.branch("drawn")
    divisor = drawn.add("Where", is_drawn, temperature, drawn.constant(1, _FLOAT))
    scaled = drawn.add("Div", logits, divisor)
    noisy = drawn.add("Add", scaled, _noise(drawn, vocabulary))
    allowed = _allowed(drawn, drawn.add("Softmax", scaled), vocabulary)
    noisy = drawn.add("Where", allowed, noisy, drawn.constant(-np.inf, _FLOAT))
    mixed = drawn.add("Where", is_drawn, drawn.add("ArgMax", noisy, axis=1), likeliest)
    drawn_rows = nodes.add("ReduceSum", nodes.add("Cast", is_drawn, to=_FLOAT), keepdims=0)
    chosen = nodes.choose(
        nodes.add("Greater", drawn_rows, nodes.constant(0, _FLOAT)),
        drawn.giving((mixed, _INT64)),
        greedy.giving((greedy.add("Identity", likeliest), _INT64)),
    )

    flat, none = nodes.constant([-1], _INT64), nodes.constant(-1, _INT64)
    places = nodes.add("Reshape", nodes.add("NonZero", names.IS_SAMPLED), flat)
    blank = nodes.add("Expand", none, nodes.add("Shape", names.IS_SAMPLED))
    nodes.add("ScatterElements", blank, places, nodes.add("Reshape", chosen, flat))
    nodes.all[-1].output[0] = names.SAMPLED
    return nodes.all


def _column(nodes: Nodes, tensor: str, index: int) -> str:
    """[rows, 1]"""
    return nodes.add("Gather", tensor, nodes.constant([index], _INT64), axis=1)


def _count(nodes: Nodes, size: str) -> str:
    return nodes.add("Range", nodes.constant(0, _INT64), size, nodes.constant(1, _INT64))


def _penalised(nodes: Nodes, logits: str, vocabulary: int) -> str:
    add, any_length = nodes.add, nodes.constant([-1], _INT64)
    counts = add("Cast", _column(nodes, names.SAMPLING, 3), to=_INT64)
    ends = add("CumSum", counts, nodes.constant(0, _INT64))
    is_later = add("GreaterOrEqual", _count(nodes, add("Size", names.PENALISED)), ends)
    rows = add("ReduceSum", add("Cast", is_later, to=_INT64), nodes.constant([0], _INT64))
    starts = add("Mul", add("Reshape", rows, any_length), nodes.constant(vocabulary, _INT64))
    places, flat = add("Add", starts, names.PENALISED), add("Reshape", logits, any_length)

    factors, offsets = (
        add("Gather", names.PENALTIES, nodes.constant(column, _INT64), axis=1) for column in (0, 1)
    )
    old = add("Gather", flat, places)
    is_negative = add("Less", old, nodes.constant(0, _FLOAT))
    new = add("Where", is_negative, add("Mul", old, factors), add("Div", old, factors))
    flat = add("ScatterElements", flat, places, add("Sub", new, offsets))
    return add("Reshape", flat, add("Shape", logits), allowzero=1)


def _noise(nodes: Nodes, vocabulary: int) -> str:
    """For each row and token, from a hash of the row's draw and the token's id."""
    add = nodes.add

    def shifted(tensor: str, bits: int) -> str:
        return add("BitShift", tensor, nodes.constant(bits, _UINT64), direction="RIGHT")

    ids = _count(nodes, nodes.constant(vocabulary, _INT64))
    steps = add("Mul", nodes.cast(ids, _INT64, _UINT64), nodes.constant(_STEP, _UINT64))
    mixed = add("Add", add("Unsqueeze", names.DRAWS, nodes.constant([1], _INT64)), steps)
    for bits, factor in _MIXING:
        mixed = add("BitwiseXor", mixed, shifted(mixed, bits))
        mixed = add("Mul", mixed, nodes.constant(factor, _UINT64))
    whole = nodes.cast(shifted(mixed, 64 - _NOISE_BITS), _UINT64, _FLOAT)
    middle = add("Add", whole, nodes.constant(0.5, _FLOAT))
    uniform = add("Mul", middle, nodes.constant(2.0**-_NOISE_BITS, _FLOAT))
    return add("Neg", add("Log", add("Neg", add("Log", uniform))))


def _allowed(nodes: Nodes, chances: str, vocabulary: int) -> str:
    """The `top_k` likeliest tokens, and of those the fewest that hold `top_p` of their chance."""
    add = nodes.add
    zero, one, size = (nodes.constant(value, _FLOAT) for value in (0, 1, vocabulary))
    top_k, top_p = (_column(nodes, names.SAMPLING, index) for index in (1, 2))
    has_k, has_p = add("Greater", top_k, zero), add("Less", top_p, one)
    rows, axis = nodes.constant([1], _INT64), nodes.constant(1, _INT64)

    # Sorting them all is slow, and those under this floor hold less than 1 - top_p together.
    floor = add("Where", has_p, add("Div", add("Sub", one, top_p), size), one)
    above = add("Cast", add("GreaterOrEqual", chances, floor), to=_FLOAT)
    counts = add("Where", has_k, top_k, add("ReduceSum", above, rows))
    counts = add("Cast", add("Clip", counts, one, size), to=_INT64)
    most = add("ReduceMax", counts, keepdims=0)
    best = add("TopK", chances, add("Reshape", most, rows))
    nodes.all[-1].output.append(f"{best} ids")
    is_own = add("Less", _count(nodes, most), counts)  # Another row may have asked for more.

    total = add("Where", has_k, add("ReduceSum", add("Where", is_own, best, zero), rows), one)
    is_kept = add("LessOrEqual", add("CumSum", best, axis, exclusive=1), add("Mul", top_p, total))
    least = add("ReduceMin", add("Where", add("And", is_own, is_kept), best, one), rows)
    return add("GreaterOrEqual", chances, add("Where", add("Or", has_k, has_p), least, zero))
