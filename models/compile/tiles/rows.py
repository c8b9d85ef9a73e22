"""Which rows each tile computes, and which of them it answers for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ....errors import ModelError
from ...shapes import Sized
from .axes import Survey, TiledRole
from .rules import Rule
from .windows import divide_rows, hull


@dataclass(frozen=True)
class Tile:
    part: int
    computes: Mapping[int, range]
    """By node."""
    share: Mapping[int, range]
    """For each node whose output leaves the role, the rows that others get from this tile."""


def plan(sized: Sized, survey: Survey, role: TiledRole, outputs: Collection[str]) -> list[Tile]:
    return _Planner(sized, survey, role, outputs).tiles()


def rows_read(rule: Rule, rows: range, height: int) -> range:
    """Of an input with this height. A single row is broadcast."""
    return range(1) if height == 1 else rule.window.reads(rows)


class _Planner:
    def __init__(
        self, sized: Sized, survey: Survey, role: TiledRole, outputs: Collection[str]
    ) -> None:
        self._sized, self._survey, self._role = sized, survey, role
        graph, inside, wanted = sized.graph, set(role.nodes), set(map(survey.maker, outputs))
        self._heights = {
            index: sized.shapes[graph.nodes[index].output[0]][survey.axes[index]]
            for index in role.nodes
        }
        self._leaving = [
            index
            for index in role.nodes
            if index in wanted
            or any(
                not inside.issuperset(survey.readers(name))
                for name in filter(None, graph.nodes[index].output)
            )
        ]

    def tiles(self) -> list[Tile]:
        role = self._role
        lowest = min(self._leaving, key=self._heights.__getitem__)
        height = self._heights[lowest]
        if height < len(role.parts):
            raise ModelError(
                f"{role.subject} has {len(role.parts)} tiles, but its layer "
                f"'{self._survey.layer(lowest).name}' has only {height} "
                f"{'row' if height == 1 else 'rows'} to share out. "
                "Use at most that many tiles, or end the role at an earlier layer."
            )
        runs = divide_rows(height, role.shares)
        return [self._tile(part, run, height) for part, run in zip(role.parts, runs, strict=True)]

    def _tile(self, part: int, run: range, height: int) -> Tile:
        """The tile that has this run of the `height` rows, and the same band of taller tensors."""
        share = {
            index: range(run.start * rows // height, run.stop * rows // height)
            for index in self._leaving
            for rows in [self._heights[index]]
        }
        computes = dict(share)
        for index in reversed(self._role.nodes):
            rule, node = self._survey.rules[index], self._sized.graph.nodes[index]
            rows = computes[index] = rule.window.computable(computes[index], self._heights[index])
            for position in rule.axes:
                if (maker := self._survey.maker(node.input[position])) in self._heights:
                    read = rows_read(rule, rows, self._heights[maker])
                    computes[maker] = hull(read, computes.get(maker, read))
        return Tile(part, computes, share)
