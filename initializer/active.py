"""One deployment on its nodes: all of a pipeline that a change of deployment replaces."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVarTuple

from ..cluster.config import Config
from ..core.values import MAX_FRAMES, Address
from ..engine.base import EngineSpec
from ..engine.choose import open_engine
from ..models.compile.compiler import Compiled
from ..proto import wire_pb2 as wire
from ..proto.framing import Tensor
from ..results.tasks.scoring import Scoring
from .job import Timeline
from .meter import Meter
from .nodes.assignments import assignments, place
from .nodes.connection import NodeConnection
from .nodes.group import SPARE_REPLICA_WAIT_S, NodeGroup
from .nodes.settings import notices
from .schedule.router import Router
from .schedule.traffic import Traffic
from .schedule.window import Pacer
from .stats import NodeStats

log = logging.getLogger(__name__)

Ts = TypeVarTuple("Ts")

# When a node dies, the links to it fail as well, and may be reported a little before it is.
_SETTLE_S = 1.5


class FaultLog:
    """The operator's log of a running pipeline: one line for each fault, and one for its end."""

    def __init__(self) -> None:
        self.faults = 0
        self._unconfirmed: dict[tuple[NodeConnection, NodeConnection], asyncio.TimerHandle] = {}
        self._broken_links: set[tuple[NodeConnection, NodeConnection]] = set()
        self._down: set[NodeConnection] = set()

    def node_changed(self, node: NodeConnection) -> None:
        for link in [link for link in self._unconfirmed if node in link]:
            self._unconfirmed.pop(link).cancel()
        if node.error is None:
            self._down.discard(node)
            log.info("%s is ready", node)
        elif node not in self._down or node.error.fault.needs_a_person:
            self._down.add(node)
            self.faults += 1
            log.warning("%s is down: %s", node, node.error)

    def link_changed(self, source: NodeConnection, target: NodeConnection, fault: str) -> None:
        link = (source, target)
        if not fault and link in self._broken_links:
            self._broken_links.remove(link)
            log.info("The link from %s to %s is up", source, target)
        elif fault and target.outbox and link not in self._broken_links | self._unconfirmed.keys():
            loop = asyncio.get_running_loop()
            self._unconfirmed[link] = loop.call_later(
                _SETTLE_S, self._confirm, source, target, fault
            )

    def close(self) -> None:
        for timer in self._unconfirmed.values():
            timer.cancel()

    def _confirm(self, source: NodeConnection, target: NodeConnection, fault: str) -> None:
        del self._unconfirmed[source, target]
        self._broken_links.add((source, target))
        self.faults += 1
        log.warning("The link from %s to %s is down: %s", source, target, fault)
        self.link_changed(source, target, source.link_faults.get(target.address, ""))


class EventHandler(Protocol):
    """What a deployment needs of the pipeline's Frames."""

    @property
    def traffic(self) -> Traffic[Any]: ...

    def handle(self, event: Callable[[*Ts], object], *arguments: *Ts) -> None: ...


class ActiveDeployment:
    """It has links of its own, so the nodes release its slices when it closes."""

    def __init__(
        self,
        compiled: Compiled,
        config: Config,
        scoring: Scoring,
        frames: EventHandler,
        *,
        name: str,
        window: int | None,
        wait: float,
    ) -> None:
        deployment, store = compiled.deployment, compiled.model.store
        placement, assembler = place(deployment, config), deployment.assembler
        self.compiled = compiled
        self.deployment = deployment
        self.config = config
        self.router = Router(placement, deployment.edges)
        self.pacer = Pacer(deployment, placement)
        self.first_window = window or (MAX_FRAMES if deployment.context else self.pacer.window)
        self.meter = Meter(warm_up=self.first_window)
        self.group = NodeGroup(self.assignments(), config, store, self, wait, name)
        self.fault_log = FaultLog()
        self.timeline = Timeline(deployment, lambda at: self.group.nodes[at].clock_ahead_s)
        self.scoring = scoring
        self.assembler = (
            open_engine(store.path(assembler.graph), EngineSpec(1)) if assembler else None
        )
        self.is_serving = False
        """Whether it is past its start, and not yet replaced."""
        self._frames = frames
        self._noticed: set[Address] = set()

    @property
    def peers(self) -> dict[Address, NodeConnection]:
        return self.group.nodes

    @property
    def spares(self) -> tuple[Address, ...]:
        return self.config.spares

    @property
    def has_route(self) -> bool:
        return self.router.find() is not None

    @property
    def holdings(self) -> list[tuple[int, Address]]:
        """Each part's index, with each of its replicas."""
        return [(index, at) for index, held in enumerate(self.router.placement) for at in held]

    def assignments(self) -> dict[Address, wire.Assignment]:
        return assignments(self.compiled, self.router.placement, self.config)

    async def prepare(self, patience: float = SPARE_REPLICA_WAIT_S) -> None:
        """Returns when every part has a node that is ready, or waits only for memory."""
        await self.group.start(self._can_do_without_the_missing, patience)
        self._give_notices()

    async def close(self) -> None:
        """Frames that it has not finished are sent again, once there is a route."""
        self.is_serving = False
        self.fault_log.close()
        self.group.leave()
        self._frames.handle(self._take_out, *self.peers)
        await self.group.close()

    async def measure_memory(self) -> None:
        await asyncio.gather(*(node.measure_memory() for node in self.group.nodes.values()))

    async def node_stats(self) -> tuple[NodeStats, ...]:
        nodes, meter, parts = self.group.nodes, self.meter, self.deployment.parts
        await self.measure_memory()
        language = self.compiled.model.language
        precision = language.precision if language else None
        return tuple(
            meter.node_stats(index, parts[index], nodes[address], precision)
            for index, address in dict.fromkeys([*self.holdings, *meter.loads])
        )

    def relocate(self, config: Config) -> None:
        self._frames.handle(self._relocate, config)

    def _relocate(self, config: Config) -> None:
        router, group = self.router, self.group
        self.config, router.placement = config, place(self.deployment, config)
        assigned = self.assignments()
        for node in group.working:
            old, new = node.assignment, assigned.pop(node.address, None)
            if new is None:
                self._take_out(node.address)
                group.remove(node)
            elif (new.parts, new.next_hops) != (old.parts, old.next_hops):
                self._take_out(node.address)
                node.reassign(new)
        for address, assignment in assigned.items():
            group.add(address, assignment)
        group.changed.set()

    # What nodes report

    def node_changed(self, node: NodeConnection) -> None:
        self._frames.handle(self._node_changed, node)

    def received(self, node: NodeConnection, item: Tensor | wire.Message) -> None:
        self._frames.handle(self._received, node, item)

    def _node_changed(self, node: NodeConnection) -> None:
        self.group.changed.set()
        self._frames.traffic.node_changed(self, node, time.monotonic())
        if self.is_serving:
            self.fault_log.node_changed(node)
            self._call_in_spares()
            self._give_notices()

    def _give_notices(self) -> None:
        new = [n for n in self.group.working if n.is_ready and n.address not in self._noticed]
        self._noticed.update(node.address for node in new)
        asked_half = any(node.assignment.half for node in new)
        for line in notices({node.address: node.prepared for node in new}, asked_half):
            log.warning("%s", line)

    def _received(self, node: NodeConnection, item: Tensor | wire.Message) -> None:
        self._frames.traffic.received(self, node, item, time.monotonic())
        if isinstance(item, wire.Message) and item.HasField("link_state"):
            target, fault = Address(item.link_state.address), item.link_state.fault
            node.link_faults[target] = fault
            self.group.changed.set()
            if self.is_serving:
                self.fault_log.link_changed(node, self.peers[target], fault)

    def _take_out(self, *addresses: Address) -> None:
        for address in addresses:
            self._frames.traffic.take_out(self, address)

    def _can_do_without_the_missing(self) -> bool:
        self._call_in_spares()
        if self.group.expects_room or not self.group.crowded:
            return self.has_route
        # Links to and from a crowded node come up only once it has its slices.
        nodes, placement = self.group.nodes, self.router.placement
        return all(any(nodes[at].is_willing for at in replicas) for replicas in placement)

    def _call_in_spares(self) -> None:
        for spare in self._frames.traffic.call_in_spares(self):
            log.warning("The spare %s steps in", spare)
