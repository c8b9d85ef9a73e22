"""Stretches of a decoder for nodes to time. The nodes make up the weights."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from ....core import dtypes
from ....core import sequence_names as names
from ....core.store import Store, cache_folder, digest_of_values
from ....core.values import Array, Tensors
from ....engine.sequences import placing
from ....proto import wire_pb2 as wire
from ...language import Outline, block_state
from .graph import OPSETS, Decoder
from .quantise import empty_arrays

_HIDDEN = "hidden"


def blocks_trial(outline: Outline, blocks: int, tokens: int) -> wire.Trial:
    shape, graph, hidden = outline.architecture, _MadeUp(outline), _HIDDEN
    floats: dict[str, tuple[int, ...]] = {_HIDDEN: (tokens, shape.hidden)}
    for block in range(blocks):
        hidden = graph.block(block, hidden)
        for own, missing in zip(*(block_state(shape, block, n) for n in (tokens, 1)), strict=True):
            floats |= dict.fromkeys(missing.inputs, missing.shape) | {own.inputs[0]: own.shape}
    return graph.trial(floats, placing([range(tokens)]), hidden)


def head_trial(outline: Outline, vocabulary: int) -> wire.Trial:
    shape = replace(outline.architecture, vocabulary=vocabulary)
    graph = _MadeUp(Outline(shape, outline.forms))
    logits = graph.head(_HIDDEN)
    return graph.trial({_HIDDEN: (1, shape.hidden)}, {names.IS_SAMPLED: np.ones(1, bool)}, logits)


class _MadeUp(Decoder):
    def __init__(self, outline: Outline) -> None:
        super().__init__(outline, Store(cache_folder("models")))
        self._trial = wire.Trial()

    def trial(
        self, floats: Mapping[str, tuple[int, ...]], given: Tensors, output: str
    ) -> wire.Trial:
        """Its inputs are `floats`, by their shapes, and the `given` ones."""
        trial, value = self._trial, helper.make_tensor_value_info
        for each, shape in floats.items():
            trial.inputs.add(name=each, dtype=TensorProto.FLOAT, shape=shape)
        for name, array in given.items():
            kind, data = dtypes.onnx_type(array.dtype), bytes(dtypes.to_raw(array))
            trial.inputs.add(name=name, dtype=kind, shape=array.shape, data=data)
        inputs = [value(each.name, each.dtype, [None] * len(each.shape)) for each in trial.inputs]
        model = self.model(inputs, [value(output, TensorProto.FLOAT, None)], OPSETS)
        trial.graph = model.SerializeToString()
        return trial

    def _add_weights(self, name: str, weight: str, rows: range | None) -> list[str]:
        size = self._sizes[weight]
        arrays = empty_arrays((len(rows), size[1]) if rows else size, self._forms[weight])
        return [self._declare(f"{name}:{n}", array) for n, array in enumerate(arrays)]

    def _declare(self, name: str, like: Array) -> str:
        weight = TensorProto(name=name, data_type=dtypes.onnx_type(like.dtype), dims=like.shape)
        weight.data_location, file = TensorProto.EXTERNAL, digest_of_values(name)
        weight.external_data.add(key="location", value=file)
        self._weights.append(weight)
        self._trial.settings.file_sizes[file] = like.nbytes
        self._trial.float_files.append(file)  # Any bytes will do as codes.
        return name
