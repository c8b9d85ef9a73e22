"""One node under examination, with the checks that the rules in batching_rules.py share."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from onnx import NodeProto

from .batching_arithmetic import Size
from .batching_sizes import Shape, Sizes


class Mixes(Exception):
    """Its text follows the operator's name in a sentence."""


@dataclass
class Step:
    """A node that reads something which is stacked or counts frames."""

    node: NodeProto
    sizes: Sizes
    stacked: Container[str]
    fixed_target: int | None = None
    """The position of an input whose first size must be multiplied by the count of frames."""

    def shape(self, position: int = 0) -> Shape:
        if (shape := self.sizes.shape(self.node.input[position])) is None:
            raise Mixes("reads a tensor of unknown rank")
        return shape

    def is_stacked(self, position: int) -> bool:
        return self.node.input[position] in self.stacked

    def given(self) -> list[int]:
        return [position for position, name in enumerate(self.node.input) if name]

    def allow(self, stacked: Container[int] = (0,), counting: int | None = None) -> None:
        """All inputs but those at these positions must be shared."""
        for position, name in enumerate(self.node.input):
            if name in self.stacked and position not in stacked:
                raise Mixes(f"takes '{name}' as a parameter, and each frame has its own")
            if self.sizes.counts_frames(name) and position != counting:
                raise Mixes("computes with the size of axis 0")

    def spare_axis_0(self, axes: Iterable[int] | None, rank: int | None = None) -> None:
        rank = rank or len(self.shape())
        need(axes is not None and all(axis % rank for axis in axes))

    def broadcast(self, positions: Iterable[int], rank: int = 0) -> None:
        """Two stacks of unequal height never broadcast, so the runtime catches what this cannot."""
        shapes = {position: self.shape(position) for position in positions}
        rank = max(rank, *map(len, shapes.values()))
        for position, shape in shapes.items():
            if self.is_stacked(position):
                need(len(shape) == rank, "moves frames off axis 0")
            else:
                need(len(shape) < rank or shape[0] == 1, "has an operand that is tied to axis 0")
        rows = {shapes[position][0] for position in shapes if self.is_stacked(position)}
        need(len(rows - {None}) < 2, "repeats a frame's row along axis 0")

    def target(self, position: int) -> list[Size]:
        """A shape to be made, in which only the first size may count frames."""
        sizes = self.sizes.listed(self.node, position) or []
        need(bool(sizes), "makes a shape whose axis 0 cannot be foreseen")
        need(not any(size.per_frame for size in sizes[1:]), "moves frames off axis 0")
        return sizes

    def text(self, attribute: str) -> str:
        return next((a.s.decode() for a in self.node.attribute if a.name == attribute), "")


def need(condition: bool, otherwise: str = "works across axis 0") -> None:
    if not condition:
        raise Mixes(otherwise)
