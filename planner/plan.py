"""From a config and its nodes to roles: measure, search, and check the result against the model."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from ..cluster.config import WHOLE, Config, Replicas, Role
from ..core.values import Address, Batch
from ..engine.memory import Need
from ..errors import ClusterError, ModelError
from ..initializer.precision import lowered
from ..models.compile.compiler import Compiled, compile_model
from ..models.compile.roles import divide
from ..models.load.importer import import_model
from ..models.model import Model
from ..models.precision.lower import int8_share
from ..proto.heartbeat import BEAT_S
from ..sources.frame import Frame
from .costs.estimates import in_kinds
from .costs.facts import Chain, Fleet, Layout, Machine, Split, Stage
from .costs.forecast import forecast, memory_use
from .costs.parts import Costs
from .measure.chain import chain_of
from .measure.figures import NodeFigures, Subject
from .measure.trace import take_sample, trace
from .measure.trials import ModelTrials
from .search.search import Plan, SearchOptions, extra_nodes_needed, missing_memory, search

log = logging.getLogger(__name__)

_MAX_TRIES = 6


@dataclass(frozen=True)
class Planned:
    config: Config
    """With the roles in running order, one for each stage."""
    plan: Plan
    chain: Chain
    fleet: Fleet


class Planning:
    """All of it blocks. `frame` is a typical one, to measure with."""

    def __init__(
        self, config: Config, frame: Frame | None = None, model: Model | None = None
    ) -> None:
        self.model = lowered(model or import_model(config), config)
        self._config = config
        one_role = replace(config, roles=(WHOLE,))
        self._whole = compile_model(self.model, one_role)
        self._sample = take_sample(self._whole, frame)
        if self._sample.guess:
            log.warning(
                "Planning for frames of %s. For others, write a plan and run that: "
                "`layerline plan FRAME.npz --output planned.yaml`",
                self._sample.guess,
            )
        self._trace = trace(self._whole, self._sample)
        self.chain = chain_of(self._whole, self._trace, self._sample.size, self.model.layers.all)
        trials = ModelTrials(self.model, self.chain, self._trace, self._sample.tensors)
        self.figures = NodeFigures(config, Subject.of(trials))

    def plan(self, present: Collection[Address]) -> Config:
        """For the most frames a second, with nothing lost. Raises ClusterError if nothing fits."""
        machines = self.figures.machines(
            [node for node in self._config.addresses if node in present]
        )
        planned = self.best(self.fleet(machines, self.figures.initializer), SearchOptions())
        roles, used = planned.config.roles, planned.config.addresses
        log.info(
            "Planned %s, for %s frames/s%s",
            "; ".join(f"{role.name} on {', '.join(role.addresses)}" for role in roles),
            planned.plan.forecast.rate,
            "".join(f"; {node} would not help" for node in machines if node not in used),
        )
        return planned.config

    @cached_property
    def int8_share(self) -> float:
        """Of the model's work, that `precision: int8` could take."""
        picture = self._whole.deployment.picture
        return int8_share(self.model, (picture.height, picture.width) if picture else None)

    def fleet(self, machines: Mapping[Address, Machine], initializer: Machine) -> Fleet:
        return Fleet(in_kinds(machines), initializer, self._sample.decode_ms, 1000 * BEAT_S)

    def best(self, fleet: Fleet, options: SearchOptions) -> Planned:
        """The chain only approximates the model, so a plan is cut for real before it counts."""
        chain, trimmed = self.chain, fleet
        for _ in range(_MAX_TRIES):
            if (plan := search(chain, trimmed, options)) is None:
                break
            config = replace(self._config, roles=roles_of(plan.layout, chain), spares=())
            try:
                compiled = compile_model(self.model, config)
            except ModelError:
                if not any(role.tiled for role in config.roles):
                    raise
                chain = replace(chain, layers=tuple(replace(each, rows=0) for each in chain.layers))
                continue
            if any(part.why_no_batch for part in compiled.deployment.parts):
                options = replace(options, batches=False)
            elif lacks := _lacks(compiled, config, fleet):
                trimmed = _with_less_memory(Costs(chain, trimmed), plan, lacks)
            else:
                plan = replace(plan, forecast=forecast(Costs(chain, fleet), plan.layout))
                return Planned(config, plan, chain, fleet)
        raise _nothing_fits(self.model.name, chain, trimmed, self.int8_share > 0.5)

    def check(self, config: Config, fleet: Fleet) -> Planned:
        """The forecast for a config's own roles."""
        deployment = compile_model(self.model, config).deployment
        unbatched = {part.role for part in deployment.parts if part.why_no_batch}
        spans, layers = divide(self.model, config), self.model.layers.all
        owner = {node: number for number, each in enumerate(spans) for node in each.nodes}
        owners = [next((owner[n] for n in layer.nodes if n in owner), 0) for layer in layers]
        order = sorted(range(len(layers)), key=owners.__getitem__)
        chain = chain_of(self._whole, self._trace, self._sample.size, [layers[i] for i in order])
        reordered = {
            machine: replace(
                machine,
                layers_ms=tuple(machine.layers_ms[index] for index in order),
                lean_ms=tuple(machine.lean_ms[index] for index in order),
            )
            for machine in fleet.nodes.values()
        }
        fleet = replace(fleet, nodes={node: reordered[kind] for node, kind in fleet.nodes.items()})
        roles = tuple(
            replace(each.role, batch=Batch()) if each.role.name in unbatched else each.role
            for each in spans
        )
        layout = _layout_of(roles, [0, *accumulate(map(owners.count, range(len(roles))))])
        plan = Plan(layout, forecast(Costs(chain, fleet), layout))
        return Planned(replace(config, roles=roles), plan, chain, fleet)


def roles_of(layout: Layout, chain: Chain) -> tuple[Role, ...]:
    return tuple(
        Role(
            name=f"stage{number}" if len(layout) > 1 else "whole",
            parts=tuple(
                Replicas(nodes, share=share)
                for nodes, share in zip(stage.parts, stage.shares, strict=True)
            ),
            until=chain.layers[stage.stop - 1].until if stage.stop < len(chain) else (),
            tiled=stage.split == "tiles",
            compress=stage.codec,
            batch=Batch(stage.batch),
        )
        for number, stage in enumerate(layout, 1)
    )


def _layout_of(roles: Sequence[Role], cuts: Sequence[int]) -> Layout:
    """`roles` are in running order, and `cuts` are those before, between and after them."""

    def split(role: Role) -> Split:
        return "nodes" if len(role.parts) == 1 else "tiles" if role.tiled else "shards"

    return tuple(
        Stage(
            start,
            stop,
            tuple(part.addresses for part in role.parts),
            split(role),
            tuple(part.share for part in role.parts),
            role.compress,
            role.batch.size,
        )
        for role, start, stop in zip(roles, cuts, cuts[1:], strict=False)
    )


def _lacks(compiled: Compiled, config: Config, fleet: Fleet) -> dict[Address, int]:
    """The bytes that each node is short of, counted as the node will count them."""
    roles, store = {role.name: role for role in config.roles}, compiled.model.store
    needs: Counter[Address] = Counter()
    for part in compiled.deployment.parts:
        weights = sum(
            store.path(file).stat().st_size for file in (*part.slice.files, part.slice.graph)
        )
        for node in roles[part.role].parts[part.shard].addresses:
            needs[node] += Need(weights, part.working_bytes).lean
    rooms = {node: fleet.nodes[node].room for node in needs}
    return {node: need - rooms[node] for node, need in needs.items() if need > rooms[node]}


def _with_less_memory(costs: Costs, plan: Plan, lacks: Mapping[Address, int]) -> Fleet:
    """So much less that the planner must give these nodes less than it did."""
    held, fleet = memory_use(costs, plan.layout), costs.fleet
    poorer = {}
    for node, lack in lacks.items():
        machine = fleet.nodes[node]
        poorer[machine] = replace(machine, memory=machine.own_memory + held[node].least - lack)
    return replace(fleet, nodes={n: poorer.get(kind, kind) for n, kind in fleet.nodes.items()})


def _nothing_fits(model: str, chain: Chain, fleet: Fleet, suits_int8: bool) -> ClusterError:
    more, count = missing_memory(chain, fleet), len(fleet.nodes)
    largest = max(chain.layers, key=lambda layer: layer.weights + 2 * layer.held)
    rooms = sum(max(machine.room, 0) for machine in fleet.nodes.values())
    each = f"each of the {count} nodes needs" if count > 1 else "the node needs"
    if added := extra_nodes_needed(chain, fleet):
        roomiest = max(fleet.nodes, key=lambda node: fleet.nodes[node].room)
        nodes = f", or add nodes: `layerline plan --what-if {added},like={roomiest}` fits it."
    else:
        nodes = ". A few more nodes like these would not be enough."
    return ClusterError(
        f"{model} does not fit: {each} {more / 1e6 + 0.5:,.0f} MB more memory. Its weights take "
        f"{chain.weights_before[-1] / 1e6:,.0f} MB, its largest layer is '{largest.name}' "
        f"({Need(largest.weights, largest.held).lean / 1e6:,.0f} MB with a frame's tensors), and "
        f"{rooms / 1e6:,.0f} MB are free in all, beside what a node takes itself.\n"
        f"{'`precision: int8` makes the weights 4 times smaller. ' * suits_int8}"
        f"Raise the nodes' `memory`{nodes}"
    )
