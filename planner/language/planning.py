"""From a language model's config and its nodes to roles, and a context that they have room for."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

from ...cluster.config import Config, Replicas, Role
from ...cluster.limits import MAX_NODE_COUNT
from ...core.values import Address
from ...errors import ClusterError
from ...initializer import blocking
from ...initializer.nodes.probe import Answer, probe
from ...models.compile.language import blocks_of_roles, check_settings, context_for
from ...models.footprint import Footprint
from ...models.language import EMBEDDING, Outline
from ...models.model import Model
from ...proto.keys import read_key
from ..costs.estimates import USUAL_OWN_MEMORY, in_kinds
from ..costs.facts import Fleet, Goal, Machine
from ..measure.figures import NodeFigures, usable_memory
from ..measure.language import language_subject
from ..measure.what_if import adding_nodes, with_new
from .costs import HEADROOM, Forecast, Stage, forecast
from .search import best_stages, fewest_nodes

log = logging.getLogger(__name__)

_CONTEXT_STEP = 128
"""Coarse, so that a little more or less free memory seldom changes the context."""


@dataclass(frozen=True)
class LanguagePlan:
    config: Config
    """With its context, and its roles in running order."""
    stages: list[list[Stage]]
    """The replicas of each role."""
    machines: Mapping[Address, Machine]
    footprint: Footprint
    context: int

    @property
    def forecast(self) -> Forecast:
        """By the slowest replicas."""
        route = [max(replicas, key=lambda stage: stage.block_ms) for replicas in self.stages]
        return forecast(route, self.footprint, self.context)

    def memory(self) -> Counter[Address]:
        """Without the nodes' own."""
        used: Counter[Address] = Counter()
        for stage in (stage for replicas in self.stages for stage in replicas):
            used[stage.node] += stage.memory(self.footprint, self.context)
        return used

    def lacks(self, headroom: int = 0) -> Counter[Address]:
        used = self.memory().items()
        return +Counter({node: size + headroom - self.machines[node].room for node, size in used})


class LanguagePlanning:
    """All of it blocks."""

    def __init__(self, outline: Outline, config: Config) -> None:
        check_settings(outline.architecture, config)
        self._outline, self._footprint = outline, Footprint.of(outline)
        self._config = config
        self._context = context_for(outline.architecture, config)
        subject = language_subject(config.model, outline)
        self.chain, self.figures = subject.chain, NodeFigures(config, subject)

    def fleet(self, machines: Mapping[Address, Machine], initializer: Machine) -> Fleet:
        return Fleet(in_kinds(machines), initializer)

    def keep_context(self, context: int) -> None:
        self._config, self._context = replace(self._config, context=context), context

    def best(self, machines: Mapping[Address, Machine], goal: Goal) -> LanguagePlan:
        """Raises ClusterError if nothing fits."""
        footprint = self._footprint
        context = _largest_context(
            self._config, self._context, lambda size: bool(fewest_nodes(machines, footprint, size))
        )
        if (stages := best_stages(machines, footprint, context, goal)) is None:
            raise self._nothing_fits(machines)
        ends = accumulate(stage.blocks for stage in stages)
        roles = tuple(
            Role(
                name=f"stage{number}" if len(stages) > 1 else "whole",
                parts=(Replicas((stage.node,)),),
                until=() if stage.is_last else (f"layers.{end - 1}" if end else EMBEDDING,),
            )
            for number, (stage, end) in enumerate(zip(stages, ends, strict=True), 1)
        )
        config = replace(self._config, roles=roles, spares=(), context=context)
        return LanguagePlan(config, [[stage] for stage in stages], machines, footprint, context)

    def check(self, config: Config, machines: Mapping[Address, Machine]) -> LanguagePlan:
        """For a config's own roles."""
        return _plan_of(self._outline, config, self._context, machines)

    def _nothing_fits(self, machines: Mapping[Address, Machine]) -> ClusterError:
        footprint, context, outline = self._footprint, self._context, self._outline
        roomiest = max(machines, key=lambda node: machines[node].room)
        plenty = with_new({}, machines[roomiest], min(footprint.shape.layers + 2, MAX_NODE_COUNT))
        if alike := fewest_nodes(plenty, footprint, context):
            more = next(
                count
                for count in range(1, alike + 1)
                if fewest_nodes(with_new(machines, machines[roomiest], count), footprint, context)
            )
            nodes = f", or {adding_nodes(self._config, more, roomiest)}"
        else:
            nodes = ". No number of nodes like these would do, as a layer cannot be shared out."
        weights = footprint.stored_bytes(footprint.shape.layers, True, True)
        state = footprint.shape.layers * footprint.shape.state_bytes * context
        need = footprint.loaded_bytes(footprint.shape.layers, True, True, context) + state
        rooms = sum(max(machine.room, 0) for machine in machines.values())
        return ClusterError(
            f"{self._config.model} does not fit. In {outline.precision} it needs "
            f"{need / 1e6:,.0f} MB, for {weights / 1e6:,.0f} MB of weights and {state / 1e6:,.0f} "
            f"MB of state ({context:,} tokens). The nodes have {rooms / 1e6:,.0f} MB free in all, "
            "beside what they take themselves.\n"
            + "`precision: int4` is smaller. " * (outline.precision != "int4")
            + "A lower `context` needs less, or fewer new nodes. " * (context > _CONTEXT_STEP)
            + f"Raise the nodes' `memory`{nodes}"
        )


class LanguagePlanner:
    """For a run. Later plans keep the first one's context, which answers count on."""

    def __init__(self, model: Model, outline: Outline, config: Config) -> None:
        self.model = model
        self._listed = config.addresses
        self._planning = LanguagePlanning(outline, config)

    def plan(self, present: Collection[Address]) -> Config:
        machines = self._planning.figures.machines([at for at in self._listed if at in present])
        plan = self._planning.best(in_kinds(machines), "throughput")
        self._planning.keep_context(plan.context)
        log.info(
            "Planned %s, for %.3g tokens/s%s",
            "; ".join(f"{role.name} on {role.addresses[0]}" for role in plan.config.roles),
            plan.forecast.tokens_per_second,
            "".join(f"; {at} would not help" for at in machines if at not in plan.memory()),
        )
        return plan.config


def with_context(outline: Outline, config: Config) -> Config:
    """A config with placed roles, with the context that its nodes have room for. Blocks."""
    if config.context:
        return config
    answers = blocking.run(probe(config.addresses, read_key(config.key)))

    def machine(node: Address, answer: object) -> Machine:
        if isinstance(answer, Answer) and (vitals := answer.vitals):
            memory = usable_memory(config, node, vitals)
            return Machine(0, memory=memory, own_memory=vitals.own_memory)
        memory = config.settings_for(node).memory or Machine.memory
        return Machine(0, memory=memory, own_memory=USUAL_OWN_MEMORY)

    machines = {at: machine(at, its) for at, its in zip(config.addresses, answers, strict=True)}
    most = context_for(outline.architecture, config)
    return replace(config, context=_plan_of(outline, config, most, machines).context)


def _plan_of(
    outline: Outline, config: Config, most: int, machines: Mapping[Address, Machine]
) -> LanguagePlan:
    footprint, roles = Footprint.of(outline), blocks_of_roles(outline.architecture, config)
    stages = [
        [Stage(at, machines[at], blocks, n == 0, n == len(roles) - 1) for at in role.addresses]
        for n, (role, blocks) in enumerate(roles)
    ]

    def plan(context: int) -> LanguagePlan:
        ordered = replace(config, roles=tuple(role for role, _ in roles), context=context)
        return LanguagePlan(ordered, stages, machines, footprint, context)

    return plan(_largest_context(config, most, lambda context: not plan(context).lacks(HEADROOM)))


def _largest_context(config: Config, most: int, fits: Callable[[int], bool]) -> int:
    """`most` if the config states it, or if none fits: the error is then about that one."""
    lower = () if config.context else range((most - 1) // _CONTEXT_STEP, 0, -1)
    context = next(filter(fits, [most, *(steps * _CONTEXT_STEP for steps in lower)]), most)
    if context < most:
        log.warning("The context is %d tokens, the most that the nodes have memory for", context)
    return context
