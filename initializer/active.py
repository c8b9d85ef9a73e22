"""One deployment on its nodes: all of a pipeline that a change of deployment replaces."""

import asyncio
import logging
import time
from typing import Protocol

from ..cluster.config import Config
from ..core.values import Address
from ..engine.ort import Engine
from ..models.compile.compiler import Compiled
from ..proto import wire_pb2 as wire
from ..proto.faults import Fault
from ..proto.framing import Tensor
from ..results.tasks.scoring import Scoring
from .job import Timeline
from .meter import Meter
from .nodes.assignments import assignments, place
from .nodes.connection import Member
from .nodes.group import SPARE_REPLICA_WAIT_S, Roster
from .schedule.dispatcher import Dispatcher
from .schedule.router import Router, with_spares
from .schedule.window import Pacer
from .stats import NodeStats

log = logging.getLogger(__name__)

# When a node dies, the links to it fail as well, and may be reported a little before it is.
_SETTLE_S = 1.5


class Journal:
    def __init__(self) -> None:
        self.faults = 0
        self._doubts: dict[tuple[Member, Member], asyncio.TimerHandle] = {}
        self._broken_links: set[tuple[Member, Member]] = set()
        self._down: set[Member] = set()

    def member_changed(self, member: Member) -> None:
        for link in [link for link in self._doubts if member in link]:
            self._doubts.pop(link).cancel()
        if member.error is None:
            self._down.discard(member)
            log.info("%s is ready", member)
        elif member not in self._down or member.error.fault.needs_a_person:
            self._down.add(member)
            self.faults += 1
            log.warning("%s is down: %s", member, member.error)

    def link_changed(self, source: Member, target: Member, fault: str) -> None:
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

    def _blame(self, source: Member, target: Member, fault: str) -> None:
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


class Crew:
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
        self.roster = Roster(assigned, config, store, self, wait, name)
        self.journal = Journal()
        self.timeline = Timeline(deployment, lambda at: self.roster.members[at].clock_ahead_s)
        self.scoring = scoring
        self.assembler = Engine(store.path(assembler.graph), threads=1) if assembler else None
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
        await self.roster.start(self._can_do_without_the_missing, patience)

    async def close(self) -> None:
        """Frames that it has not finished are sent again, once there is a route."""
        self.is_serving = False
        self.journal.close()
        self.roster.leave()
        for address in self.roster.members:
            self._take_out(address)
        self._traffic.act()
        await self.roster.close()

    async def measure_memory(self) -> None:
        await asyncio.gather(*(member.measure_memory() for member in self.roster.members.values()))

    async def node_stats(self) -> tuple[NodeStats, ...]:
        members, meter, parts = self.roster.members, self.meter, self.compiled.deployment.parts
        await self.measure_memory()
        return tuple(
            meter.node_stats(index, parts[index], members[address])
            for index, address in dict.fromkeys([*self.holdings, *meter.loads])
        )

    def relocate(self, config: Config) -> None:
        router, roster = self.router, self.roster
        self.config, router.placement = config, place(self.compiled.deployment, config)
        assigned = assignments(self.compiled, router.placement, config)
        for member in roster.working:
            old, new = member.assignment, assigned.pop(member.address, None)
            if new is None:
                self._take_out(member.address)
                roster.dismiss(member)
            elif (new.parts, new.next_hops) != (old.parts, old.next_hops):
                self._take_out(member.address)
                member.reassign(new)
        for address, assignment in assigned.items():
            roster.enlist(address, assignment)
        roster.changed.set()
        self._traffic.act()

    # What nodes report

    def member_changed(self, member: Member) -> None:
        dispatcher = self._traffic.dispatcher
        if member.error:
            crashed, now = member.error.fault is Fault.CLOSED, time.monotonic()
            dispatcher.node_down(member.address, crashed=crashed, now=now, router=self.router)
        else:
            dispatcher.node_up(member.address, self.router)
        if self.is_serving:
            self.journal.member_changed(member)
            self._call_in_spares()
        self.roster.changed.set()
        self._traffic.act()
        self._traffic.wake_after_pause()

    def received(self, member: Member, item: Tensor | wire.Message) -> None:
        if isinstance(item, Tensor):
            self._traffic.collect(item)
        elif item.HasField("failure"):
            self._traffic.failed(item.failure)
        elif item.HasField("link_state"):
            self._link_changed(member, Address(item.link_state.address), item.link_state.fault)
        self._traffic.act()

    def _link_changed(self, source: Member, target: Address, fault: str) -> None:
        source.link_faults[target] = fault
        if self.is_serving:
            self.journal.link_changed(source, self.roster.members[target], fault)
        if fault:
            self._traffic.dispatcher.link_down(source.address, target, self.router)
        else:
            self.router.link_up(source.address, target)
        self.roster.changed.set()

    def _take_out(self, address: Address) -> None:
        self._traffic.dispatcher.node_down(address, crashed=False, router=self.router)

    # Spares

    def _can_do_without_the_missing(self) -> bool:
        self._call_in_spares()
        if self.roster.expects_room or not self.roster.crowded:
            return self.has_route
        # Links to and from a crowded node come up only once it has its slices.
        members, placement = self.roster.members, self.router.placement
        return all(any(members[at].is_willing for at in replicas) for replicas in placement)

    def _call_in_spares(self) -> None:
        router, members = self.router, self.roster.members
        down = {address for address, member in members.items() if member.error}
        placement = with_spares(router.placement, self.config.spares, down)
        if placement == router.placement:
            return
        router.placement = placement
        for address, assignment in assignments(self.compiled, placement, self.config).items():
            if assignment.parts != members[address].assignment.parts:
                self._take_out(address)
                members[address].reassign(assignment)
                log.warning("The spare %s steps in", members[address])
