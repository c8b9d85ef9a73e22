"""The graph of a decoder. One run takes any number of tokens, of up to MAX_BATCH sequences.

    tokens -> embed_tokens -> layers.0 -> ... -> lm_head -> sampler -> sampled
                               ^   ^                ^          ^
                positions, spans   keys, values   is_sampled   see sampler.py

Only the hidden values, [tokens, hidden], pass between blocks. The matrix products, which read the
weights, need not know whose tokens they hold. Attention runs once for each member of the batch.

Each block works out what it needs from `positions` and `spans`, and the runtime merges those
repeats within a slice. Nothing here depends on the context, which is only the size of the buffers
that a node gives for the keys and values.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, TensorProto, helper

from ....core import sequence_names as names
from ....core.store import Store
from ....core.values import MAX_BATCH, Array, State
from ...builder import Builder
from ...language import (
    ATTENTION_INPUTS,
    EMBEDDING,
    HEAD,
    HEAD_ROWS,
    SAMPLER,
    TABLES,
    Outline,
    block_state,
    whole_state,
)
from ...model import Traits
from . import sampler
from .checkpoint import Weight
from .quantise import in_form

_RUNTIME = "com.microsoft"
OPSETS = {"": 18, _RUNTIME: 1}
_INT8_ARITHMETIC = 4
"""Each token's activations get scales of their own, so no token's rounding touches another's."""


def build_graph(outline: Outline, weights: Mapping[str, Weight], store: Store) -> ModelProto:
    shape, graph = outline.architecture, _Converter(outline, weights, store)
    hidden = graph.embed()
    layers = {EMBEDDING: (hidden,)}
    for block in range(shape.layers):
        hidden = graph.block(block, hidden)
        layers[f"layers.{block}"] = (hidden,)
    layers[HEAD] = (graph.head(hidden),)
    graph.extend(sampler.sampler_nodes(layers[HEAD][0], shape.vocabulary))
    layers[SAMPLER] = (names.SAMPLED,)

    value = helper.make_tensor_value_info
    buffer, state = [1, shape.kv_heads, None, shape.head_size], whole_state(shape, 0)
    inputs = [
        *(value(n, TensorProto.INT64, [None]) for n in (names.TOKENS, names.POSITIONS)),
        value(names.SPANS, TensorProto.INT64, [3, MAX_BATCH]),
        *sampler.INPUTS,
        *(value(name, TensorProto.FLOAT, buffer) for each in state for name in each.inputs),
    ]
    outputs = [
        value(names.SAMPLED, TensorProto.INT64, [None]),
        *(value(name, TensorProto.FLOAT, buffer) for each in state for name in each.outputs),
    ]
    model = graph.model(inputs, outputs, OPSETS)
    Traits(layers=layers).attach(model)
    return model


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


class Decoder(Builder, ABC):
    def __init__(self, outline: Outline, store: Store) -> None:
        super().__init__(store)
        self._shape = shape = outline.architecture
        self._sizes = shape.shapes()
        self._forms = outline.forms
        self._frequencies = self.weight("frequencies", np.array([shape.frequencies], np.float32))
        self._axis = [self.weight(f"axis{axis}", _ints(axis)) for axis in (0, 1)]
        self._flat = self.weight("flat", _ints(-1))
        self._one = self.weight("one", np.ones(1, np.int32))

    def embed(self) -> str:
        form, (table, *scales) = self._forms[TABLES[0]], self._weights_of(TABLES[0])
        if not scales:
            return self.add("Gather", EMBEDDING, table, names.TOKENS)
        blocks = self.add(
            "GatherBlockQuantized",
            f"{EMBEDDING}.blocks",
            table,
            names.TOKENS,
            self.add("Unsqueeze", f"{EMBEDDING}.scales", scales[0], _ints(2)),
            domain=_RUNTIME,
            bits=form.bits,
            block_size=form.group,
            quantize_axis=2,
        )
        return self.add("Flatten", EMBEDDING, blocks)

    def block(self, number: int, hidden: str) -> str:
        scope = f"layers.{number}"
        attended = self._attention(number, self._norm(f"{scope}.input_layernorm", hidden))
        hidden = self.add("Add", f"{scope}.self_attn.residual", hidden, attended)
        normed = self._norm(f"{scope}.post_attention_layernorm", hidden)
        gate = self._linear(f"{scope}.mlp.gate_proj", normed)
        gate = self.add("QuickGelu", f"{scope}.mlp.silu", gate, domain=_RUNTIME, alpha=1.0)
        up = self._linear(f"{scope}.mlp.up_proj", normed)
        gated = self.add("Mul", f"{scope}.mlp.gated", gate, up)
        down = self._linear(f"{scope}.mlp.down_proj", gated)
        return self.add("Add", f"{scope}.mlp.residual", hidden, down)

    def head(self, hidden: str) -> str:
        rows = self.add("Compress", f"{HEAD}.rows", hidden, names.IS_SAMPLED, axis=0)
        normed = self._norm("norm", rows)
        table, tokens = TABLES[0 if self._shape.is_tied else 1], range(self._shape.vocabulary)
        shares = [
            self._product(f"{HEAD}.from{start}", normed, table, tokens[start:][:HEAD_ROWS])
            for start in tokens[::HEAD_ROWS]
        ]
        return self.add("Concat", HEAD, *shares, axis=1)

    def _attention(self, number: int, normed: str) -> str:
        shape, scope = self._shape, f"layers.{number}.self_attn"
        column = self.add("Unsqueeze", f"{scope}.column", names.POSITIONS, self._axis[1])
        column = self.add("Cast", f"{scope}.positions", column, to=TensorProto.FLOAT)
        angles = self.add("Mul", f"{scope}.angles", column, self._frequencies)
        turns = [self.add(op, f"{scope}.{op.lower()}", angles) for op in ("Cos", "Sin")]

        batched = self.add("Unsqueeze", f"{scope}.batched", normed, self._axis[0])
        q, k, v = (f"layers.{number}.{name}" for name in ATTENTION_INPUTS)
        packed = self.add(
            "Concat",
            f"{scope}.packed",
            self._rotate(q, self._linear(q, batched), shape.heads, turns),
            self._rotate(k, self._linear(k, batched), shape.kv_heads, turns),
            self._linear(v, batched),
            axis=2,
        )
        members = self._attention_of_members(scope, packed, block_state(shape, number, 0))
        attended = self.add("Concat", f"{scope}.members", *members, axis=1)
        # Missing members come last.
        count = self.add("Shape", f"{scope}.count", names.POSITIONS)
        attended = self.add("Slice", f"{scope}.real", attended, self._axis[0], count, self._axis[1])
        attended = self.add("Squeeze", f"{scope}.unbatched", attended, self._axis[0])
        return self._linear(f"{scope}.o_proj", attended)

    def _attention_of_members(self, scope: str, packed: str, state: list[State]) -> list[str]:
        def split(name: str, values: str, count: int) -> list[str]:
            others = [f"{scope}.{name}:{n}" for n in range(1, count)]
            first = self.add("Split", f"{scope}.{name}", values, also=others, num_outputs=count)
            return [first, *others]

        spans = self.add("Cast", f"{scope}.int32", names.SPANS, to=TensorProto.INT32)
        spans = self.add("Reshape", f"{scope}.flat", spans, self._flat)
        starts, stops, lengths = split("spans", spans, 3)
        lasts = self.add("Sub", f"{scope}.last", lengths, self._one)
        columns = {"starts": starts, "stops": stops, "lasts": lasts, "lengths": lengths}
        members = zip(*(split(*column, MAX_BATCH) for column in columns.items()), strict=True)
        return [
            self.add(
                "GroupQueryAttention",
                f"{scope}.attention{n}",
                self.add("Slice", f"{scope}.member{n}", packed, start, stop, self._one),
                "",
                "",
                *(each.inputs[n] for each in state),
                *counts,
                also=[each.outputs[n] for each in state],
                domain=_RUNTIME,
                num_heads=self._shape.heads,
                kv_num_heads=self._shape.kv_heads,
            )
            for n, (start, stop, *counts) in enumerate(members)
        ]

    def _rotate(self, name: str, values: str, heads: int, turns: list[str]) -> str:
        if self._shape.has_head_norms:
            values = self.add("Reshape", f"{name}.heads", values, _ints(0, 0, heads, -1))
            values = self._norm(name.replace("_proj", "_norm"), values)
            values = self.add("Reshape", f"{name}.joined", values, _ints(0, 0, -1))
        # The tables hold only these tokens' angles, so they are read from row 0.
        return self.add(
            "RotaryEmbedding",
            f"{name}.rotary",
            values,
            self._axis[0],
            *turns,
            domain=_RUNTIME,
            interleaved=int(self._shape.is_interleaved),
        )

    def _norm(self, name: str, values: str) -> str:
        gain, epsilon = self._weights_of(f"{name}.weight"), self._shape.norm_epsilon
        return self.add("SimplifiedLayerNormalization", name, values, *gain, epsilon=epsilon)

    def _linear(self, name: str, values: str) -> str:
        weight = f"{name}.weight"
        product = self._product(name, values, weight, range(self._sizes[weight][0]))
        if f"{name}.bias" not in self._sizes:
            return product
        return self.add("Add", f"{name}.biased", product, *self._weights_of(f"{name}.bias"))

    def _product(self, name: str, values: str, weight: str, rows: range) -> str:
        form, arrays = self._forms[weight], self._add_weights(f"{name}.weight", weight, rows)
        if not form.group:
            return self.add("FusedMatMul", name, values, *arrays, domain=_RUNTIME, transB=1)
        return self.add(
            "MatMulNBits",
            name,
            values,
            *arrays,
            domain=_RUNTIME,
            N=len(rows),
            K=self._sizes[weight][1],
            bits=form.bits,
            block_size=form.group,
            accuracy_level=_INT8_ARITHMETIC,
        )

    def _weights_of(self, name: str) -> list[str]:
        return self._add_weights(name, name, None)

    @abstractmethod
    def _add_weights(self, name: str, weight: str, rows: range | None) -> list[str]:
        """Under this name, the arrays of a weight's form."""


class _Converter(Decoder):
    def __init__(self, outline: Outline, weights: Mapping[str, Weight], store: Store) -> None:
        super().__init__(outline, store)
        self._sources = weights

    def _add_weights(self, name: str, weight: str, rows: range | None) -> list[str]:
        source = self._sources[weight]
        arrays = in_form(source.only(rows) if rows else source, self._forms[weight])
        return [self.weight(f"{name}:{n}", array) for n, array in enumerate(arrays)]
