"""Which nodes take part, in what order, and with how many blocks each."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from ...core.values import Address
from ...models.footprint import Footprint
from ..costs.facts import Goal, Machine
from .costs import HEADROOM, Stage, forecast

_STEP = 1.03
_HEAD_SHARES = (0, 0.5, 1)
"""Of the head's time, to count against the last stage. A prompt hardly runs the head."""
_WORTH_A_NODE = 0.01
"""The share of the time that one more node must save."""


def best_stages(
    machines: Mapping[Address, Machine], footprint: Footprint, context: int, goal: Goal
) -> list[Stage] | None:
    """For the shortest typical turn, or with `latency` one user's tokens. None if no fit."""

    def cost(stages: list[Stage]) -> float:
        seen = forecast(stages, footprint, context)
        ms = seen.token_ms if goal == "latency" else seen.weighted_ms
        return ms * (1 + _WORTH_A_NODE) ** len(stages)

    layouts = (
        stages
        for empty, limits in _orders(machines, footprint, context)
        for head_share in _HEAD_SHARES
        for stages in _shared_out(empty, limits, footprint.shape.layers, head_share)
    )
    return min(layouts, key=cost, default=None)


def fewest_nodes(
    machines: Mapping[Address, Machine], footprint: Footprint, context: int
) -> int | None:
    """That hold the model. None if all of them do not."""

    def needed(limits: Sequence[int]) -> int:
        middle = sorted(limits[1:-1])
        while middle and sum(middle[1:]) + limits[0] + limits[-1] >= footprint.shape.layers:
            del middle[0]
        return len(middle) + min(len(limits), 2)

    return min((needed(each) for _, each in _orders(machines, footprint, context)), default=None)


def _most_blocks(stage: Stage, footprint: Footprint, context: int) -> int:
    """That its machine has memory for. -1 if not even for its embedding or head."""
    fitting = (
        count
        for count in range(footprint.shape.layers, -1, -1)
        if stage._replace(blocks=count).memory(footprint, context) <= stage.machine.room - HEADROOM
    )
    return next(fitting, -1)


def _orders(
    machines: Mapping[Address, Machine], footprint: Footprint, context: int
) -> Iterator[tuple[list[Stage], list[int]]]:
    """Stages that have room for the model, each with the most blocks that it can take.

    Only the two ends differ, so those are tried in pairs. One node of each kind will do.
    """
    firsts = {machine: node for node, machine in reversed(list(machines.items()))}
    most = {
        (machine, *ends): _most_blocks(Stage(node, machine, 0, *ends), footprint, context)
        for machine, node in firsts.items()
        for ends in product((False, True), repeat=2)
    }
    orders = [[node] for node in firsts.values()]
    for first in firsts.values():
        others = [node for node in machines if node != first]
        for last in {machines[node]: node for node in others}.values():
            orders.append([first, *(node for node in others if node != last), last])
    for order in orders:
        empty = [Stage(n, machines[n], 0, n == order[0], n == order[-1]) for n in order]
        limits = [most[stage.machine, stage.is_first, stage.is_last] for stage in empty]
        usable = [max(limit, 0) for limit in limits]
        if min(limits[0], limits[-1]) >= 0 and sum(usable) >= footprint.shape.layers:
            yield empty, usable


def _shared_out(
    empty: list[Stage], limits: list[int], blocks: int, head_share: float
) -> Iterator[list[Stage]]:
    """The fastest nodes are filled first, up to a time for each stage that is raised in steps."""
    times = [stage.block_ms for stage in empty]
    order = sorted(range(len(empty)), key=lambda n: (times[n], 0 < n < len(empty) - 1))
    heads = [head_share * stage.is_last * stage.machine.layers_ms[-1] for stage in empty]
    allowed, earlier = min(times), None
    while allowed <= _STEP * _STEP * (blocks * max(times) + max(heads)):
        counts, left = [0] * len(empty), blocks
        for n in order:
            counts[n] = min(int(max(allowed - heads[n], 0) / times[n]), limits[n], left)
            left -= counts[n]
        if not left and counts != earlier:
            stages = (stage._replace(blocks=n) for stage, n in zip(empty, counts, strict=True))
            yield [stage for stage in stages if stage.blocks or stage.is_first or stage.is_last]
        allowed, earlier = allowed * _STEP, counts
