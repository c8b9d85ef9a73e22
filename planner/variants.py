"""The best plans of a model in each precision, with each node's fastest engine."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from ..cluster.config import Config, HostSettings
from ..core.values import DEFAULT_ENGINE, LOSSY_CODECS, Address, EngineName
from ..engine.choose import RUNTIMES
from ..errors import ClusterError
from ..initializer import blocking
from ..initializer.nodes.probe import Answer, probe, try_settings
from ..initializer.nodes.settings import node_settings
from ..proto import wire_pb2 as wire
from ..proto.keys import read_key
from ..sources.frame import Frame
from .costs.facts import Fleet, Goal, Machine
from .plan import Planned, Planning
from .search.search import ALL_CODECS, EXACT_CODECS, SearchOptions
from .search.simplify import merit

_WORTH_ANOTHER_ENGINE = 1.05
_WORTH_TRYING_INT8 = 0.05
"""As its share of the model's work."""


@dataclass(frozen=True)
class Variant:
    planned: Planned
    merit: float
    calibrated_on: frozenset[str]

    @property
    def losses(self) -> list[str]:
        """The precision and the codecs that change its results."""
        config = self.planned.config
        codecs = {role.compress for role in config.roles} & LOSSY_CODECS
        return [*filter(None, [config.precision]), *sorted(codecs)]

    def __str__(self) -> str:
        config = self.planned.config
        engines = {config.settings_for(node).engine for node in config.addresses}
        named = sorted(engine for engine in engines if engine and engine != DEFAULT_ENGINE)
        return " and ".join(self.losses or ["the exact model"]) + "".join(f" on {e}" for e in named)


class Variants:
    """All of it blocks. `nodes` must answer, and `anew` has them measured even if they were."""

    def __init__(
        self, config: Config, nodes: Sequence[Address], frame: Frame | None, goal: Goal, anew: bool
    ) -> None:
        self._nodes, self._frame, self._goal, self._anew = nodes, frame, goal, anew
        self._key = read_key(config.key)
        answers = zip(nodes, blocking.run(probe(nodes, self._key)), strict=True)
        self._answers = {node: answer for node, answer in answers if isinstance(answer, Answer)}
        self._measured: set[Path] = set()
        self.refusals: list[ClusterError] = []
        """Why nothing fitted, each time that was so."""

    def plain(self, config: Config) -> Planned | None:
        """With the config's own engines, and exact codecs."""
        planning = Planning(config, self._frame)
        machines = self._machines(planning, self._nodes)
        fleet = planning.fleet(machines, planning.figures.initializer)
        return self._best(planning, fleet, SearchOptions(self._goal))

    def of(self, config: Config) -> Iterator[Variant]:
        """One for each codec that gains something over the milder ones."""
        planning = Planning(config, self._frame)
        machines, engines = self._machines(planning, self._nodes), dict[Address, EngineName]()
        need = planning.chain.need(0, len(planning.chain)).copied
        for engine in get_args(EngineName):
            # A node keeps an engine's memory for good, so one that is short of it is not asked.
            room = need + RUNTIMES[engine].own_bytes
            able = [node for node in self._able(config, engine) if machines[node].room > room]
            if able:
                other = Planning(_with(config, dict.fromkeys(able, engine)), self._frame)
                for node, machine in self._machines(other, able).items():
                    if machine.model_ms * _WORTH_ANOTHER_ENGINE < machines[node].model_ms:
                        machines[node], engines[node] = machine, engine
        fleet = planning.fleet(machines, planning.figures.initializer)
        lowering, earlier = planning.model.lowering, []
        for codec in ALL_CODECS[len(EXACT_CODECS) - 1 :]:
            options = SearchOptions(self._goal, codec in LOSSY_CODECS, harshest=codec)
            planned = self._best(planning, fleet, options)
            if planned and planned.config.roles not in earlier:
                earlier.append(planned.config.roles)
                yield Variant(
                    replace(planned, config=_with(planned.config, engines, self._nodes)),
                    merit(planned.plan.forecast, self._goal),
                    lowering.calibrated_on if lowering else frozenset(),
                )

    def in_half(self, config: Config) -> Iterator[Variant]:
        """None unless some node has the arithmetic, and all know the setting."""
        config = replace(config, precision="half")
        model = Planning(replace(config, precision=None), self._frame).model
        asked = _with(config, dict.fromkeys(self._able(config, "openvino"), "openvino"))

        async def tries() -> list[object]:
            return await asyncio.gather(
                *(
                    try_settings(node, answer, node_settings(asked, node), self._key)
                    for node, answer in self._answers.items()
                )
            )

        found = [] if model.is_quantised else blocking.run(tries())
        if all(isinstance(each, str) for each in found) and set(found) - {"float32"}:
            yield from self.of(config)

    def in_int8(self, config: Config) -> Iterator[Variant]:
        exact = Planning(replace(config, precision=None), self._frame)
        if exact.int8_share > _WORTH_TRYING_INT8:
            yield from self.of(replace(config, precision="int8"))

    def _able(self, config: Config, engine: EngineName) -> list[Address]:
        """The nodes that have this engine beside the default, and have not been told which."""

        def is_able(node: Address, own: wire.Vitals) -> bool:
            given = config.settings_for(node)
            is_cpu = (own.device or given.device) in (None, "cpu")
            return is_cpu and engine in own.engines and not (own.engine or given.engine)

        answers = self._answers.items() if engine != DEFAULT_ENGINE else ()
        return [node for node, answer in answers if answer.vitals and is_able(node, answer.vitals)]

    def _machines(self, planning: Planning, nodes: Sequence[Address]) -> dict[Address, Machine]:
        anew = self._anew and planning.figures.path not in self._measured
        self._measured.add(planning.figures.path)
        return planning.figures.machines(nodes, anew)

    def _best(self, planning: Planning, fleet: Fleet, options: SearchOptions) -> Planned | None:
        try:
            return planning.best(fleet, options)
        except ClusterError as error:
            self.refusals.append(error)
            return None


def _with(
    config: Config, engines: Mapping[Address, EngineName], everyone: Sequence[Address] = ()
) -> Config:
    """With these nodes' engines. One that `everyone` has is written once, as the default."""
    names: Mapping[str, EngineName] = {str(node): engine for node, engine in engines.items()}
    if len(set(names.values())) == 1 and set(names) == set(everyone) >= set(config.addresses):
        names = {"default": next(iter(names.values()))}
    changed = {n: replace(config.hosts.get(n, HostSettings()), engine=e) for n, e in names.items()}
    return replace(config, hosts={**config.hosts, **changed})
