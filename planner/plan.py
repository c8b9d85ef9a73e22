"""From a config and its nodes to roles: measure, search, and check the result against the model."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from ..cluster.config import WHOLE, Config, Replicas, Role
from ..core.values import Address, Batch
from ..engine.memory import Need, megabytes
from ..errors import ClusterError, ModelError
from ..initializer.precision import lowered
from ..models.compile.compiler import compile_model
from ..models.compile.roles import divide
from ..models.load.importer import import_model
from ..models.model import Model
from ..models.precision.lower import int8_share
from ..proto.heartbeat import BEAT_S
from ..sources.frame import Frame
from .costs.estimates import in_kinds
from .costs.facts import Chain, Fleet, Layout, Machine, Split, Stage
from .costs.forecast import forecast
from .costs.parts import Costs
from .measure.chain import chain_of
from .measure.figures import NodeFigures, Subject
from .measure.trace import take_sample, trace
from .measure.trials import ModelTrials
from .measure.what_if import adding_nodes, with_new
from .memory import Loaded, loaded_on_nodes, with_less_memory, with_true_memory
from .search.search import (
    Plan,
    SearchOptions,
    extra_nodes_needed,
    missing_memory,
    search,
    with_more_memory,
)

log = logging.getLogger(__name__)

_MAX_TRIES = 6
_MAX_REMEDIES = 5


@dataclass(frozen=True)
class Planned:
    config: Config
    """With the roles in running order, one for each stage."""
    plan: Plan
    chain: Chain
    fleet: Fleet
    loaded: Mapping[Address, Loaded]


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
                "`layerline plan %s --output planned.yaml`",
                self._sample.guess,
                "TEXTS.txt" if self.model.traits.text else "FRAME.npz",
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
        found = self._search(fleet, options)
        if isinstance(found, Planned):
            return found
        raise self._nothing_fits(fleet, found, options)

    def _search(self, fleet: Fleet, options: SearchOptions) -> Planned | Fleet:
        """The chain only approximates the model, so a plan is cut for real before it counts.

        If nothing fits, it returns the fleet less the memory by which the chain proved wrong.
        """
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
            loaded = loaded_on_nodes(compiled, config, fleet)
            if any(part.why_no_batch for part in compiled.deployment.parts):
                options = replace(options, batches=False)
            elif any(each.lacks for each in loaded.values()):
                trimmed = with_less_memory(Costs(chain, trimmed), plan, loaded)
            else:
                plan = replace(plan, forecast=forecast(Costs(chain, fleet), plan.layout))
                return Planned(config, with_true_memory(plan, loaded, fleet), chain, fleet, loaded)
        return trimmed

    def _nothing_fits(self, fleet: Fleet, trimmed: Fleet, options: SearchOptions) -> ClusterError:
        """Each remedy is tried before it is offered."""
        chain, count = self.chain, len(fleet.nodes)

        def fits(other: Fleet) -> bool:
            return isinstance(self._search(other, options), Planned)

        more = math.ceil(max(missing_memory(chain, trimmed), 1) / 1e6)
        amounts = (more + step * (step + more // 50) for step in range(_MAX_REMEDIES))
        more = next((mb for mb in amounts if fits(with_more_memory(fleet, mb * 10**6))), 2 * more)
        roomiest = max(fleet.nodes, key=lambda node: fleet.nodes[node].room)
        least = extra_nodes_needed(chain, trimmed)
        remedy = ". A few more nodes like these would not be enough."
        for added in range(least, least + _MAX_REMEDIES) if least else ():
            if fits(
                replace(fleet, nodes=in_kinds(with_new(fleet.nodes, fleet.nodes[roomiest], added)))
            ):
                remedy = f", or {adding_nodes(self._config, added, roomiest)}"
                break
        largest = max(chain.layers, key=lambda layer: Need(layer.weights, layer.held).lean)
        rooms = sum(max(machine.memory - machine.own_memory, 0) for machine in fleet.nodes.values())
        each = f"each of the {count} nodes needs" if count > 1 else "the node needs"
        suits_int8 = self.int8_share > 0.5 and not self._config.precision
        return ClusterError(
            f"{self.model.name} does not fit: {each} {more:,} MB more memory. Its weights take "
            f"{chain.weights_before[-1] / 1e6:,.0f} MB, its largest layer is '{largest.name}' "
            f"({megabytes(Need(largest.weights, largest.held).lean)} with a frame's tensors, "
            f"loaded lean), and {rooms / 1e6:,.0f} MB are free in all, beside what a node takes "
            "itself.\n"
            f"{'`precision: int8` makes the weights 4 times smaller. ' * suits_int8}"
            f"Raise the nodes' `memory`{remedy}"
        )

    def check(self, config: Config, fleet: Fleet) -> Planned:
        """The forecast for a config's own roles."""
        compiled = compile_model(self.model, config)
        unbatched = {part.role for part in compiled.deployment.parts if part.why_no_batch}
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
        loaded = loaded_on_nodes(compiled, config, fleet)
        plan = with_true_memory(plan, loaded, fleet)
        return Planned(replace(config, roles=roles), plan, chain, fleet, loaded)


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
