"""Running one part: on a node, in a local run, or in a trial for the planner.

arrived tensors -> normaliser, restorer -> the slice -> quantiser -> tensors to send
                   '------ prepare -----'  '- compute -'  '- quantise -'
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.values import Array, Tensors
from .base import CancelToken, Engine


@dataclass(frozen=True)
class PartRunner:
    """Its methods block. Only `compute` takes batches, so frames are quantised apart."""

    engine: Engine
    normaliser: Engine | None = None
    restorer: Engine | None = None
    quantiser: Engine | None = None

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The tensors that it waits for."""
        inputs, restorer = frozenset(self.engine.inputs), self.restorer
        return inputs.difference(restorer.outputs).union(restorer.inputs) if restorer else inputs

    def prepare(self, arrived: Tensors, pixels: Iterable[str] = ()) -> dict[str, Array]:
        """The slice's inputs. `pixels` names those that came as a picture's pixels."""
        arrays = dict(arrived)
        if self.normaliser:
            for name in pixels:
                arrays[name] = self.normaliser.run({"pixels": arrays[name]})["input"]
        if self.restorer:
            arrays |= self.restorer.run(arrays)
        return {name: arrays[name] for name in self.engine.inputs}

    def compute(
        self, frames: Sequence[Tensors], cancel: CancelToken | None = None
    ) -> list[dict[str, Array]]:
        """Each frame's outputs. Several frames are joined along axis 0, and run at once."""
        if len(frames) == 1:
            return [self.engine.run(frames[0], cancel)]
        batch = {name: np.concatenate([frame[name] for frame in frames]) for name in frames[0]}
        outputs = self.engine.run(batch, cancel)
        shares = [np.split(array, len(frames)) for array in outputs.values()]
        return [dict(zip(outputs, arrays, strict=True)) for arrays in zip(*shares, strict=True)]

    def quantise(self, outputs: Tensors) -> Tensors:
        """The outputs, with the lossy form of those that travel in one."""
        return {**outputs, **self.quantiser.run(outputs)} if self.quantiser else outputs
