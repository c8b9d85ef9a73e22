"""Slices that compute nothing. Each value of a tensor is a stamp that tells where it came from."""

from typing import NamedTuple

import numpy as np

from layerline.engine.base import EngineError

from .scenario import VALUE_BYTES, Flaw


class Stamp(NamedTuple):
    initializer: int
    frame: int
    attempt: int
    source: int
    """The part that made the tensor."""
    is_mixed: bool = False
    """Whether it was made from tensors that do not belong together."""


class Stamps:
    """Tensors hold a stamp's number."""

    def __init__(self):
        self._stamps = []

    def tensor(self, stamps, size):
        """A row for each stamp."""
        rows = np.empty((len(stamps), size // VALUE_BYTES), np.int32)
        for row, stamp in enumerate(stamps):
            rows[row] = len(self._stamps)
            self._stamps.append(stamp)
        return rows

    def read(self, array, row=0):
        return self._stamps[array[row, -1]]


class Engine:
    def __init__(self, world, layout, part):
        self.inputs = tuple(map(str, layout.sources[part]))
        self.outputs = (str(part),)
        self.culprits = []
        """Of the latest runs: the stamps of frames that crash the node."""
        self._world = world
        self._layout = layout
        self._part = part

    def run(self, tensors, cancel=None):
        world, part = self._world, self._part
        stamps = [self._stamp(tensors, row) for row in range(len(tensors[self.inputs[0]]))]
        frames = [world.scenario.workloads[s.initializer].frames[s.frame] for s in stamps]
        flaws = [frame.flaw if frame.flawed_part == part else None for frame in frames]
        self.culprits += [s for s, flaw in zip(stamps, flaws, strict=True) if flaw is Flaw.CRASHES]
        sizes = {self._layout.size(part, frame) for frame in frames}
        if Flaw.FAILS in flaws or len(sizes) > 1:
            if len(stamps) > 1:
                world.referee.saw("a batch fails, and its frames run apart")
            raise EngineError("a flawed frame")
        return {str(part): world.stamps.tensor(stamps, sizes.pop())}

    def _stamp(self, tensors, row):
        read = {name: self._world.stamps.read(tensors[name], row) for name in self.inputs}
        origin = read[self.inputs[0]][:3]
        is_mixed = any(stamp != (*origin, int(name), False) for name, stamp in read.items())
        return Stamp(*origin, self._part, is_mixed)
