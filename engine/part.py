"""Running one part: on a node, in a local run, or in a trial for the planner.

arrived tensors -> normaliser, restorer -> the slice -> quantiser -> tensors to send
                   '------ prepare -----'  '- compute -'  '- quantise -'
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..core.values import Array, State, Tensors
from .base import CancelToken, Engine
from .sequences import Member, made_on_the_node, run_members


@dataclass(frozen=True)
class PartRunner:
    """Its methods block. `quantise` takes no batches, so that frames keep their own ranges."""

    engine: Engine
    normaliser: Engine | None = None
    restorer: Engine | None = None
    quantiser: Engine | None = None
    state: Sequence[State] | None = field(default=None, kw_only=True)
    """For a part that runs sequences."""

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The tensors that it waits for."""
        inputs, restorer = frozenset(self._frame_inputs), self.restorer
        return inputs.difference(restorer.outputs).union(restorer.inputs) if restorer else inputs

    @cached_property
    def _frame_inputs(self) -> list[str]:
        own = () if self.state is None else made_on_the_node(self.state)
        return [name for name in self.engine.inputs if name not in own]

    def prepare(self, arrived: Tensors, pixels: Iterable[str] = ()) -> dict[str, Array]:
        """The slice's inputs. `pixels` names those that came as a picture's pixels."""
        arrays = dict(arrived)
        if self.normaliser:
            for name in pixels:
                arrays[name] = self.normaliser.run({"pixels": arrays[name]})["input"]
        if self.restorer:
            arrays |= self.restorer.run(arrays)
        return {name: arrays[name] for name in self._frame_inputs}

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

    def advance(
        self, members: Sequence[Member], cancel: CancelToken | None = None
    ) -> list[dict[str, Array]]:
        """`compute`, for pieces of different sequences. It updates their buffers."""
        return run_members(self.engine, self.state or (), members, cancel)

    def quantise(self, outputs: Tensors) -> Tensors:
        """The outputs, with the lossy form of those that travel in one."""
        return {**outputs, **self.quantiser.run(outputs)} if self.quantiser else outputs
