"""Choosing each tile's rows, and putting its nodes, crops and joins in the place of a role's."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TypeAlias

import numpy as np
from onnx import NodeProto, helper

from ....errors import ModelError
from ...graph import Graph
from ...model import Model
from ...weights import stored_tensor
from .axes import RowAxes, TiledRole, find_sizes
from .rules import Changes, Rule, Sized, rule_for
from .windows import divide_rows, hull, overlap

Owners: TypeAlias = list[int | None]
"""The part that runs each node, or None where it floats."""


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


def tile(
    model: Model,
    graph: Graph,
    owners: Owners,
    roles: Sequence[TiledRole],
    outputs: Sequence[str],
    size: tuple[int, int] | None,
) -> tuple[Graph, Owners]:
    """`size` is that of the pictures, for a model that leaves it open."""
    made = [name for role in roles for n in role.nodes for name in graph.nodes[n].output if name]
    sized = find_sizes(model, graph, made, size, roles[0].subject)
    survey = RowAxes(model, sized, roles)
    tiles = {role: plan_tiles(sized, survey, role, outputs) for role in roles}
    return _Writer(sized, survey, owners, tiles).write(outputs)


class _Writer:
    def __init__(
        self, sized: Sized, survey: RowAxes, owners: Owners, tiles: Mapping[TiledRole, list[Tile]]
    ) -> None:
        self._sized, self._graph, self._survey, self._owners = sized, sized.graph, survey, owners
        self._tiles = {index: tiles[role] for index, role in survey.role_of.items()}
        self._weights, self._types = dict(sized.graph.weights), dict(sized.graph.types)
        self._steps: list[tuple[NodeProto, int | None]] = []
        self._written: set[str] = set()
        self._bands = self._all_that_tiles_read()

    def write(self, outputs: Sequence[str]) -> tuple[Graph, Owners]:
        for index, node in enumerate(self._graph.nodes):
            if index in self._tiles:
                self._split(index, node)
            else:
                self._steps.append((node, self._owners[index]))
        nodes = [node for node, _ in self._steps]
        graph = replace(self._graph, nodes=nodes, weights=self._weights, types=self._types)
        needed = sorted(graph.ancestors(outputs))
        return replace(graph, nodes=[nodes[n] for n in needed]), [self._steps[n][1] for n in needed]

    def _all_that_tiles_read(self) -> dict[tuple[str, int, int], range]:
        """By tensor, axis and part: the rows that any of the part's layers read."""
        bands: dict[tuple[str, int, int], range] = {}
        for index, tiles in self._tiles.items():
            rule, inputs = self._survey.rules[index], self._graph.nodes[index].input
            for (position, axis), each in product(rule.axes.items(), tiles):
                name = self._survey.as_sent(inputs[position])
                read = rows_read(rule, each.computes[index], self._sized.shapes[name][axis])
                bands[name, axis, each.part] = hull(read, bands.get((name, axis, each.part), read))
        return bands

    def _split(self, index: int, node: NodeProto) -> None:
        tiles, axis = self._tiles[index], self._survey.axes[index]
        for each in tiles:
            self._copy(node, self._survey.rules[index], axis, each.computes[index], each.part)
        for name in filter(None, node.output if index in tiles[0].share else ()):
            pieces = [self._rows(name, axis, each.share[index], each.part) for each in tiles]
            # This floats, so the whole tensor is put together wherever it is read.
            self._add("Concat", pieces, [name], None, {"axis": axis})

    def _copy(self, node: NodeProto, rule: Rule, axis: int, rows: range, part: int) -> None:
        inputs = list(node.input)
        for position, its_axis in rule.axes.items():
            read = rows_read(rule, rows, self._sized.shapes[inputs[position]][its_axis])
            inputs[position] = self._rows(inputs[position], its_axis, read, part)
        outputs = [name and self._name(name, axis, rows, part) for name in node.output]
        changes = rule.changes(rows)
        copy = self._add(node.op_type, inputs, outputs, part, changes)
        copy.attribute.extend(item for item in node.attribute if item.name not in changes)

    def _rows(self, name: str, axis: int, rows: range, part: int) -> str:
        """A tensor that holds just these rows, for this part to read."""
        piece = self._name(name, axis, rows, part)
        if piece in self._written:
            return piece
        index = self._graph.producer.get(name)
        band = hull(rows, self._bands.get((name, axis, part), rows))
        if band != rows and index is not None and not self._computes(part, index):
            # A block and its shortcut read nearly the same rows, which must travel only once.
            source = self._rows(name, axis, band, part)
            return self._crop(source, band.start, piece, axis, rows, part)
        if index in self._tiles:
            return self._rows_from_tiles(name, axis, rows, part)
        owner = None if index is None else self._owners[index]
        if index is not None and owner is None and name not in self._graph.constants:
            # Cropping comes first, so that less travels and quantised groups stay whole.
            node = self._graph.nodes[index]
            is_a_join = node.op_type in ("Concat", "DequantizeLinear")
            if is_a_join and (rule := rule_for(self._sized, node, axis)):
                self._copy(node, rule, axis, rows, part)
                return piece
        if len(rows) == self._sized.shapes[name][axis]:
            return name
        cropper = part if owner is None else owner
        return self._crop(name, 0, self._name(name, axis, rows, cropper), axis, rows, cropper)

    def _computes(self, part: int, index: int) -> bool:
        return any(each.part == part for each in self._tiles.get(index, ()))

    def _rows_from_tiles(self, name: str, axis: int, rows: range, part: int) -> str:
        index, piece = self._graph.producer[name], self._name(name, axis, rows, part)
        for each in self._tiles[index]:
            if each.part == part:
                held = each.computes[index]
                source = self._name(name, axis, held, part)
                return self._crop(source, held.start, piece, axis, rows, part)
        pieces = [
            self._rows(name, axis, common, each.part)
            for each in self._tiles[index]
            if (common := overlap(rows, each.share[index]))
        ]
        if len(pieces) == 1:
            return pieces[0]
        self._add("Concat", pieces, [piece], part, {"axis": axis})
        return piece

    def _crop(self, source: str, first: int, piece: str, axis: int, rows: range, part: int) -> str:
        """`source` begins at the row `first`."""
        if piece not in self._written:
            keys = ("starts", "ends", "axes") if self._sized.graph.opset < 10 else (1, 2, 3)
            values = [rows.start - first], [rows.stop - first], [axis]
            self._add("Slice", [source], [piece], part, dict(zip(keys, values, strict=True)))
        return piece

    def _name(self, name: str, axis: int, rows: range, part: int) -> str:
        """Name and type these rows as one part holds them, since tiles overlap."""
        piece = f"{name}#{part}[{':,' * axis}{rows.start}:{rows.stop}]"
        shape = list(self._graph.shape(name) or [None] * len(self._sized.shapes[name]))
        shape[axis] = len(rows)
        self._types[piece] = helper.make_tensor_type_proto(self._graph.element_type(name), shape)
        return piece

    def _add(
        self, op: str, inputs: list[str], outputs: list[str], part: int | None, changes: Changes
    ) -> NodeProto:
        node = helper.make_node(op, inputs, outputs, f"{outputs[0]}#{op}")
        for key, value in changes.items():
            if isinstance(key, str):
                node.attribute.append(helper.make_attribute(key, value))
            else:
                name = f"{node.name}:{key}"
                array = np.array(value, np.int64)
                self._weights[name] = stored_tensor(name, array, self._sized.store)
                node.input[key : key + 1] = [name]
        self._steps.append((node, part))
        self._written.update(outputs)
        return node
