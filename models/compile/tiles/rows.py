"""Which rows each tile computes, and which of them it answers for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ....errors import ModelError
from .axes import RowAxes, TiledRole
from .rules import Rule, Sized
from .windows import divide_rows, hull


@dataclass(frozen=True)
class Tile:
    part: int
    computes: Mapping[int, range]
    """By node."""
    share: Mapping[int, range]
    """For each node whose output leaves the role, the rows that others get from this tile."""


def plan_tiles(
    sized: Sized, survey: RowAxes, role: TiledRole, outputs: Collection[str]
) -> list[Tile]:
    graph, inside, wanted = sized.graph, set(role.nodes), set(map(survey.maker, outputs))
    heights = {n: sized.shapes[graph.nodes[n].output[0]][survey.axes[n]] for n in role.nodes}

    def leaves_the_role(index: int) -> bool:
        readers = map(survey.readers, filter(None, graph.nodes[index].output))
        return index in wanted or not all(map(inside.issuperset, readers))

    leaving = {index: heights[index] for index in role.nodes if leaves_the_role(index)}
    lowest, height = min(leaving.items(), key=lambda item: item[1])
    if height < len(role.parts):
        raise ModelError(
            f"{role.subject} has {len(role.parts)} tiles, but its layer "
            f"'{survey.layer(lowest).name}' has only {height} "
            f"{'row' if height == 1 else 'rows'} to share out. "
            "Use at most that many tiles, or end the role at an earlier layer."
        )

    def tile(part: int, run: range) -> Tile:
        """The tile that has this run of the `height` rows, and the same band of taller tensors."""
        share = {
            index: range(run.start * rows // height, run.stop * rows // height)
            for index, rows in leaving.items()
        }
        computes = dict(share)
        for index in reversed(role.nodes):
            rule = survey.rules[index]
            rows = computes[index] = rule.window.computable(computes[index], heights[index])
            for position in rule.axes:
                if (maker := survey.maker(graph.nodes[index].input[position])) in heights:
                    read = rows_read(rule, rows, heights[maker])
                    computes[maker] = hull(read, computes.get(maker, read))
        return Tile(part, computes, share)

    return list(map(tile, role.parts, divide_rows(height, role.shares)))


def rows_read(rule: Rule, rows: range, height: int) -> range:
    """Of an input with this height. A single row is broadcast."""
    return range(1) if height == 1 else rule.window.reads(rows)
