"""One deployment on its nodes: all of a pipeline that a change of deployment replaces."""

import asyncio
import logging
import time
from typing import Protocol

from ..cluster.config import Config
from ..core.values import Address
from ..engine.base import EngineSpec
from ..engine.choose import open_engine
from ..models.compile.compiler import Compiled
from ..proto import wire_pb2 as wire
from ..proto.faults import Fault
from ..proto.framing import Tensor
from ..results.tasks.scoring import Scoring
from .job import Timeline
from .meter import Meter
from .nodes.assignments import assignments, place
from .nodes.connection import NodeConnection
from .nodes.group import SPARE_REPLICA_WAIT_S, NodeGroup
from .schedule.dispatcher import Dispatcher
from .schedule.router import Router, with_spares
from .schedule.window import Pacer
from .stats import NodeStats

log = logging.getLogger(__name__)

# When a node dies, the links to it fail as well, and may be reported a little before it is.
_SETTLE_S = 1.5


class FaultLog:
    def __init__(self) -> None:
        self.faults = 0
        self._doubts: dict[tuple[NodeConnection, NodeConnection], asyncio.TimerHandle] = {}
        self._broken_links: set[tuple[NodeConnection, NodeConnection]] = set()
        self._down: set[NodeConnection] = set()

    def node_changed(self, node: NodeConnection) -> None:
        for link in [link for link in self._doubts if node in link]:
            self._doubts.pop(link).cancel()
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
        elif fault and target.outbox and link not in self._broken_links | self._doubts.keys():
            loop = asyncio.get_running_loop()
            self._doubts[link] = loop.call_later(_SETTLE_S, self._blame, source, target, fault)

    def close(self) -> None:
        for doubt in self._doubts.values():
            doubt.cancel()

    def _blame(self, source: NodeConnection, target: NodeConnection, fault: str) -> None:
        del self._doubts[source, target]
        self._broken_links.add((source, target))
        self.faults += 1
        log.warning("The link from %s to %s is down: %s", source, target, fault)
        self.link_changed(source, target, source.link_faults.get(target.address, ""))


class Frames(Protocol):
    """What a crew needs of the pipeline's traffic."""

    dispatcher: Dispatcher

    def act(self) -> None: ...

    def wake_after_pause(self) -> None: ...

    def collect(self, tensor: Tensor) -> None: ...

    def failed(self, failure: wire.Failure) -> None: ...


class ActiveDeployment:
    """It has links of its own, so the nodes release its slices when it closes."""

    def __init__(
        self,
        compiled: Compiled,
        config: Config,
        scoring: Scoring,
        traffic: Frames,
        *,
        name: str,
        window: int | None,
        wait: float,
    ) -> None:
        deployment, store = compiled.deployment, compiled.model.store
        placement, assembler = place(deployment, config), deployment.assembler
        self.compiled = compiled
        self.config = config
        self.router = Router(placement, deployment.edges)
        self.pacer = Pacer(deployment, placement)
        self.first_window = window or self.pacer.window
        self.meter = Meter(warm_up=self.first_window)
        assigned = assignments(compiled, placement, config)
        self.group = NodeGroup(assigned, config, store, self, wait, name)
        self.fault_log = FaultLog()
        self.timeline = Timeline(deployment, lambda at: self.group.nodes[at].clock_ahead_s)
        self.scoring = scoring
        self.assembler = (
            open_engine(store.path(assembler.graph), EngineSpec(1)) if assembler else None
        )
        self.is_serving = False
        """Whether it is past its start, and not yet relieved."""
        self._traffic = traffic

    @property
    def has_route(self) -> bool:
        return self.router.find() is not None

    @property
    def holdings(self) -> list[tuple[int, Address]]:
        """Each part's index, with each of its replicas."""
        return [(index, at) for index, held in enumerate(self.router.placement) for at in held]

    async def prepare(self, patience: float = SPARE_REPLICA_WAIT_S) -> None:
        """Returns once frames can flow, or would if crowded nodes had room."""
        await self.group.start(self._can_do_without_the_missing, patience)

    async def close(self) -> None:
        """Frames that it has not finished are sent again, once there is a route."""
        self.is_serving = False
        self.fault_log.close()
        self.group.leave()
        for address in self.group.nodes:
            self._take_out(address)
        self._traffic.act()
        await self.group.close()

    async def measure_memory(self) -> None:
        await asyncio.gather(*(node.measure_memory() for node in self.group.nodes.values()))

    async def node_stats(self) -> tuple[NodeStats, ...]:
        nodes, meter, parts = self.group.nodes, self.meter, self.compiled.deployment.parts
        await self.measure_memory()
        return tuple(
            meter.node_stats(index, parts[index], nodes[address])
            for index, address in dict.fromkeys([*self.holdings, *meter.loads])
        )

    def relocate(self, config: Config) -> None:
        router, group = self.router, self.group
        self.config, router.placement = config, place(self.compiled.deployment, config)
        assigned = assignments(self.compiled, router.placement, config)
        for node in group.working:
            old, new = node.assignment, assigned.pop(node.address, None)
            if new is None:
                self._take_out(node.address)
                group.dismiss(node)
            elif (new.parts, new.next_hops) != (old.parts, old.next_hops):
                self._take_out(node.address)
                node.reassign(new)
        for address, assignment in assigned.items():
            group.enlist(address, assignment)
        group.changed.set()
        self._traffic.act()

    # What nodes report

    def node_changed(self, node: NodeConnection) -> None:
        dispatcher = self._traffic.dispatcher
        if node.error:
            crashed, now = node.error.fault is Fault.CLOSED, time.monotonic()
            dispatcher.node_down(node.address, crashed=crashed, now=now, router=self.router)
        else:
            dispatcher.node_up(node.address, self.router)
        if self.is_serving:
            self.fault_log.node_changed(node)
            self._call_in_spares()
        self.group.changed.set()
        self._traffic.act()
        self._traffic.wake_after_pause()

    def received(self, node: NodeConnection, item: Tensor | wire.Message) -> None:
        if isinstance(item, Tensor):
            self._traffic.collect(item)
        elif item.HasField("failure"):
            self._traffic.failed(item.failure)
        elif item.HasField("link_state"):
            self._link_changed(node, Address(item.link_state.address), item.link_state.fault)
        self._traffic.act()

    def _link_changed(self, source: NodeConnection, target: Address, fault: str) -> None:
        source.link_faults[target] = fault
        if self.is_serving:
            self.fault_log.link_changed(source, self.group.nodes[target], fault)
        if fault:
            self._traffic.dispatcher.link_down(source.address, target, self.router)
        else:
            self.router.link_up(source.address, target)
        self.group.changed.set()

    def _take_out(self, address: Address) -> None:
        self._traffic.dispatcher.node_down(address, crashed=False, router=self.router)

    # Spares

    def _can_do_without_the_missing(self) -> bool:
        self._call_in_spares()
        if self.group.expects_room or not self.group.crowded:
            return self.has_route
        # Links to and from a crowded node come up only once it has its slices.
        nodes, placement = self.group.nodes, self.router.placement
        return all(any(nodes[at].is_willing for at in replicas) for replicas in placement)

    def _call_in_spares(self) -> None:
        router, nodes = self.router, self.group.nodes
        down = {address for address, node in nodes.items() if node.error}
        placement = with_spares(router.placement, self.config.spares, down)
        if placement == router.placement:
            return
        router.placement = placement
        for address, assignment in assignments(self.compiled, placement, self.config).items():
            if assignment.parts != nodes[address].assignment.parts:
                self._take_out(address)
                nodes[address].reassign(assignment)
                log.warning("The spare %s steps in", nodes[address])
