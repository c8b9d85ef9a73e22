"""Figures for the nodes: from the cache where they still hold, and measured where not."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from ...cluster.config import Config
from ...core.store import Store, StoreError, cache_folder, digest_of_values
from ...core.values import DEFAULT_ENGINE, Address
from ...engine.choose import RUNTIMES
from ...engine.memory import LEAN_TO_COPIED
from ...errors import ClusterError, ConfigError
from ...initializer import blocking
from ...initializer.nodes.advice import explain
from ...initializer.nodes.probe import Answer, probe, try_settings
from ...initializer.nodes.settings import node_settings
from ...models.cache import code_digest
from ...proto import wire_pb2 as wire
from ...proto.faults import LinkError
from ...proto.keys import Key, read_key
from ..costs.facts import Chain, Machine
from .nodes import Candidate, Timer, layer_times, measure
from .records import Record, Records, read_records, records_text
from .trials import ModelTrials

log = logging.getLogger(__name__)

_CODE = code_digest("planner/measure", "node")  # A rollout gives nodes the same code.
_FREE_MEMORY_TO_USE = 0.9
_MAX_CACHED = 300


@dataclass(frozen=True)
class Subject:
    """The model that nodes are measured for."""

    name: str
    identity: tuple[object, ...]
    chain: Chain
    timer: Timer
    is_quantised: bool = False
    fast_bytes: int = 0
    """A node with less room may have to load lean."""

    @classmethod
    def of(cls, trials: ModelTrials) -> Self:
        model = trials.model
        identity = model.whole.graph, {name: array.shape for name, array in trials.sample.items()}
        timer = partial(layer_times, trials)
        return cls(model.name, identity, trials.chain, timer, model.is_quantised, trials.whole.fast)


class NodeFigures:
    """It keeps a node's figures from plan to plan, so that plans do not differ by noise.

    A node that was away is looked up again: it may be another machine, or have other limits.
    """

    def __init__(self, config: Config, subject: Subject) -> None:
        self._config, self._subject = config, subject
        self._known: dict[Address, Machine] = {}
        self.temporary: Collection[Address] = ()
        """Nodes on ports that were picked for them, which are not worth keeping."""
        # So that trying another engine does not overwrite the figures of this one.
        engines = {host.engine for host in config.hosts.values()} - {None, DEFAULT_ENGINE}
        ways = sorted((engine, config.precision == "half") for engine in engines)
        name = digest_of_values(*subject.identity, ways, _CODE)[:16]
        self.path: Path = cache_folder("measurements") / f"{name}.yaml"
        self.initializer = Records.initializer

    @cached_property
    def _key(self) -> Key | None:
        return read_key(self._config.key)

    def machines(self, nodes: Collection[Address], anew: bool = False) -> dict[Address, Machine]:
        """Blocks. Raises ClusterError if one of them does not answer."""
        known = self._known
        if new := [node for node in nodes if node not in known]:
            known = known | self._look_up(new, anew)
        self._known = machines = {node: known[node] for node in nodes}
        return dict(machines)

    def _look_up(self, nodes: list[Address], anew: bool) -> dict[Address, Machine]:
        vitals, cached = self._vitals(nodes), self._cached()
        records = {address: record for record in cached.machines for address in record.addresses}
        candidates = {node: self._candidate(node, vitals[node]) for node in nodes}
        hardware = {node: self._hardware(vitals[node], candidates[node]) for node in nodes}
        stale = [n for n in nodes if anew or n not in records or records[n].hardware != hardware[n]]
        # A few nodes on their own cannot show all that the initializer's link can do.
        own = None if len(stale) == len(nodes) and not self._known else cached.initializer
        busy = [node for node in stale if vitals[node].slice_memory]
        if busy:
            log.warning("%s is in use, so it may seem slower than it is", ", ".join(busy))
        if stale:
            log.info("Measuring %s", ", ".join(stale))
            chosen = {node: candidates[node] for node in stale}
            machines, measured, guessed = blocking.run(
                measure(chosen, self._subject.timer, self._key)
            )
            own = max(own or measured, measured, key=lambda machine: machine.megabits)
            for node, machine in machines.items():
                # Written in place of the hardware, it has the node measured again next time.
                doubt = "not timed" if node in guessed else "in use" if node in busy else ""
                records.pop(node, None)
                records[node] = Record(machine, (node,), hardware=doubt or hardware[node])
        for node in nodes:
            memory, itself = (
                usable_memory(self._config, node, vitals[node]),
                vitals[node].own_memory,
            )
            copies = copies_weights(candidates[node].settings.engine)
            machine = replace(
                records[node].machine, memory=memory, own_memory=itself, copies_weights=copies
            )
            records[node] = replace(records[node], machine=machine)
        self.initializer = own or cached.initializer
        lasting = [record for node, record in records.items() if node not in self.temporary]
        self._save(Records(lasting[-_MAX_CACHED:], self.initializer))
        return {node: records[node].machine for node in nodes}

    def _vitals(self, nodes: list[Address]) -> dict[Address, wire.Vitals]:
        answers = dict(zip(nodes, blocking.run(self._examine(nodes)), strict=True))
        if errors := [(node, a) for node, a in answers.items() if isinstance(a, LinkError)]:
            raise ClusterError("\n".join(explain(errors, self._config)))
        found = {}
        for node, answer in answers.items():
            if isinstance(answer, LinkError) or not answer.vitals or not answer.vitals.hardware:
                raise ClusterError(
                    f"{node} cannot be measured, as its Layerline is older than this one. "
                    "Upgrade it, or write the roles by hand."
                )
            found[node] = answer.vitals
        return found

    async def _examine(self, nodes: list[Address]) -> list[Answer | LinkError]:
        """Each after it has loaded its engine, which then counts in its own memory."""

        async def examine(node: Address, answer: Answer | LinkError) -> Answer | LinkError:
            if isinstance(answer, LinkError):
                return answer
            tried = await try_settings(node, answer, self._settings(node), self._key)
            return tried if isinstance(tried, LinkError) else (await probe([node], self._key))[0]

        return await asyncio.gather(*map(examine, nodes, await probe(nodes, self._key)))

    def _settings(self, node: Address) -> wire.Assignment:
        return node_settings(self._config, node, self._subject.is_quantised)

    def _candidate(self, node: Address, vitals: wire.Vitals) -> Candidate:
        settings = self._settings(node)
        settings.MergeFrom(wire.Assignment(device=vitals.device, engine=vitals.engine))
        settings.nodes_on_host = _nodes_on_host(self._config, node)
        room = usable_memory(self._config, node, vitals) - vitals.own_memory - vitals.slice_memory
        room = int(LEAN_TO_COPIED * room) if copies_weights(settings.engine) else room
        return Candidate(settings, room, settings.device not in ("", "cpu"))

    def _hardware(self, vitals: wire.Vitals, candidate: Candidate) -> str:
        settings = candidate.settings
        is_tight = self._subject.fast_bytes > candidate.room + vitals.slice_memory
        threads = (
            f"{settings.threads} threads"
            if settings.threads
            else f"1 of {settings.nodes_on_host} nodes"
        )
        is_default = settings.engine in ("", DEFAULT_ENGINE)
        engine = "" if is_default else f", {settings.engine}{' in half' * settings.half}"
        where = f"{vitals.hardware}, {settings.device or 'cpu'}{engine}"
        return f"{where}, {threads}{', lean' * is_tight}"

    def _cached(self) -> Records:
        try:
            return read_records(self.path, self._subject.chain)
        except ConfigError:
            return Records()

    def _save(self, records: Records) -> None:
        """A cache that cannot be written costs only time."""
        with suppress(StoreError):
            text = records_text(records, self._subject.name)
            Store(self.path.parent).write_file(self.path.name, text.encode())


def copies_weights(engine: str | None) -> bool:
    return engine in RUNTIMES and not RUNTIMES[engine].can_be_lean


def usable_memory(config: Config, node: Address, vitals: wire.Vitals) -> int:
    """Slices that it holds now do not count: a new plan takes their place."""
    free = _FREE_MEMORY_TO_USE * vitals.free_memory / _nodes_on_host(config, node)
    physical = vitals.own_memory + vitals.slice_memory + int(free)
    return min(vitals.memory_limit or config.settings_for(node).memory or physical, physical)


def _nodes_on_host(config: Config, node: Address) -> int:
    return max(sum(other.machine == node.machine for other in config.addresses), 1)
