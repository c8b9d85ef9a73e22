"""What each node of a plan will need, by the node's own count of its compiled slices."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ..cluster.config import Config
from ..core.values import Address
from ..engine.memory import LEAN_TO_COPIED, Need
from ..models.compile.compiler import Compiled
from ..models.compile.memory import need_of
from .costs.facts import Fleet, Machine
from .costs.forecast import memory_use
from .costs.parts import Costs
from .search.search import Plan


class Loaded(NamedTuple):
    """All of one node's slices."""

    size: int
    is_lean: bool
    lacks: int


def loaded_on_nodes(compiled: Compiled, config: Config, fleet: Fleet) -> dict[Address, Loaded]:
    roles, needs = {role.name: role for role in config.roles}, defaultdict(list)
    for part in compiled.deployment.parts:
        for node in roles[part.role].parts[part.shard].addresses:
            needs[node].append(need_of(part, compiled.model.store))
    return {node: _loaded(own, fleet.nodes[node]) for node, own in needs.items()}


def _loaded(needs: list[Need], machine: Machine) -> Loaded:
    free, can_be_lean = machine.memory - machine.own_memory, not machine.copies_weights
    fast = sum(need.fast if can_be_lean else need.copied for need in needs)
    is_lean = can_be_lean and fast > free
    size = sum(need.lean for need in needs) if is_lean else fast
    return Loaded(size, is_lean, max(size - free, 0))


def with_true_memory(plan: Plan, loaded: Mapping[Address, Loaded], fleet: Fleet) -> Plan:
    """In place of the search's estimates."""
    nodes = dict(plan.forecast.nodes)
    for node, (size, _, lacks) in loaded.items():
        nodes[node] = replace(nodes[node], memory=fleet.nodes[node].own_memory + size, lacks=lacks)
    return replace(plan, forecast=replace(plan.forecast, nodes=nodes))


def with_less_memory(costs: Costs, plan: Plan, loaded: Mapping[Address, Loaded]) -> Fleet:
    """So much less that the search must give the nodes that lack some less than it did."""
    held, fleet = memory_use(costs, plan.layout), costs.fleet
    poorer: dict[Machine, Machine] = {}
    for node in (node for node, figures in loaded.items() if figures.lacks):
        machine = fleet.nodes[node]
        used = held[node].least / (LEAN_TO_COPIED if machine.copies_weights else 1)
        memory = machine.own_memory + int(used) - loaded[node].lacks
        poorer[machine] = replace(machine, memory=min(memory, poorer.get(machine, machine).memory))
    return replace(fleet, nodes={n: poorer.get(kind, kind) for n, kind in fleet.nodes.items()})
