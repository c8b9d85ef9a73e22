"""An initializer's connections and timers, around the real Traffic, Dispatcher and Router."""

from dataclasses import dataclass
from itertools import count

from layerline.core.values import INITIALIZER, Attempt
from layerline.initializer.schedule.dispatcher import Dispatcher, GiveUp
from layerline.initializer.schedule.placement import assign
from layerline.initializer.schedule.router import Router
from layerline.initializer.schedule.traffic import Flight, FrameTraffic
from layerline.proto import wire_pb2 as wire
from layerline.proto.faults import Fault, LinkError
from layerline.proto.framing import Tensor, encode

from .clock import Process
from .engine import Stamp
from .network import Caller
from .reader import Reader
from .scenario import Frame

WAIT_S = 600.0
"""Longer than all passing mishaps of a run together."""

PREPARE_S = 60.0
"""A change of deployment that takes longer is given up."""


@dataclass(eq=False)
class Job:
    number: int
    frame: Frame
    flight: Flight
    attempt: Attempt | None = None
    target: "Target | None" = None


class Initializer(Process):
    """The Listener of its Traffic."""

    Traffic, Reader = FrameTraffic, Reader

    def __init__(self, number, workload, world):
        super().__init__(f"initializer{number}", world)
        self.number = number
        self.workload = workload
        self.layout = workload.layout
        self._names = (f"{self.name}/{each}" for each in count(1))
        self.active = Target(self, next(self._names))
        self._next = self._draining = None
        self.dispatcher = Dispatcher(self.active.router, workload.window, world.chance.random)
        self.traffic = self.Traffic(self.active, self.dispatcher, self)
        self.jobs = {}
        self.reader = self.Reader(self, workload)
        self._referee = world.referee
        self._stuck_since = None
        self._has_sent = False
        self.after(world.chance.choice((0, 0.3)), self.reader.feed)

    def change(self):
        """To the same parts on the same nodes, which then hold two deployments for a while."""
        if not (self._next or self._draining):
            self._next = Target(self, next(self._names))
            self.after(PREPARE_S, self._give_up_change, self._next)

    def submit(self, number):
        job = self.jobs[number] = Job(number, self.workload.frames[number], Flight())
        job.flight.inputs = {str(INITIALIZER): self._input(job, attempt=0)}
        self.traffic.admit(number, job.flight)
        self._act()

    def node_changed(self, peer):
        if peer.fault:
            self._referee.node_lost(self, peer.target, peer.address, peer.fault is Fault.CLOSED)
        self.traffic.node_changed(peer.target, peer, self.clock.now)
        if peer.target is not self._draining:
            self.traffic.call_in_spares(peer.target)
        self._act()

    def received(self, peer, item):
        if isinstance(item, Tensor):
            attempt = item.head.attempt
            if not self.dispatcher.is_current(Attempt(attempt.frame, attempt.number)):
                self._referee.saw("a late result")
        elif item.link_state.fault:
            self._referee.link_lost(self, peer.address, item.link_state.address)
        self.traffic.received(peer.target, peer, item, self.clock.now)
        self._act()

    # What the traffic reports

    def sent(self, frame, size):
        """A real frame's attempts have equal data. These differ, so that a mix of them shows."""
        job = self.jobs[frame]
        job.attempt = Attempt(frame, job.attempt.number + 1 if job.attempt else 0)
        job.flight.inputs = {str(INITIALIZER): self._input(job, job.attempt.number + 1)}
        job.target = self.active
        self._referee.frame_sent(job)
        self._has_sent = True

    def finished(self, frame):
        self._resolve(frame, self.jobs[frame].flight.outputs)

    def failed(self, frame, error):
        self._resolve(frame, error)

    def given_up(self, frame, crashed):
        self._resolve(frame, GiveUp(frame, crashed))

    def wake_at(self, time):
        self.clock.at(time, self, self._wake)

    def _input(self, job, attempt):
        stamp = Stamp(self.number, job.number, attempt, INITIALIZER)
        return encode(self.world.stamps.tensor([stamp], self.layout.size(INITIALIZER, job.frame)))

    def _wake(self):
        self.traffic.wake()
        self._act()

    def _give_up_change(self, target):
        if target is self._next:
            self._next = None
            target.close()

    def _act(self):
        if self._next and self._next.router.find():
            self._draining, self.active, self._next = self.active, self._next, None
            self.traffic.switch(self.active, self.workload.window)
            if self.dispatcher.in_flight:
                self._referee.saw("a change of deployment with frames in flight")
        self._has_sent = False
        self.traffic.act(self.clock.now)
        if self._has_sent:
            self._referee.check_frames_in_flight(self)
        if self._draining and not self.dispatcher.in_flight_by(self._draining.router):
            self._draining.close()
            self._draining = None
        if self.dispatcher.in_flight or not self.traffic.is_stuck:
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = self.clock.now
            self.after(WAIT_S, self._stop_waiting, self._stuck_since)

    def _resolve(self, number, ending):
        self._referee.check_ending(self, number, ending)
        del self.jobs[number]
        self.reader.put(number, ending)

    def _stop_waiting(self, stuck_since):
        if stuck_since == self._stuck_since:
            self._stuck_since = None
            self.traffic.drop_all()
            for number in list(self.jobs):
                self._resolve(number, TimeoutError())


class Target:
    def __init__(self, initializer, name):
        layout = initializer.layout
        self.name = name
        self.deployment, self.spares = layout.deployment, layout.spares
        self.router = Router(layout.placement, layout.edges)
        self._addresses = initializer.world.scenario.machines
        self.peers = {
            at: Peer(initializer, self, at, its) for at, its in self.assignments().items()
        }

    def assignments(self):
        placement = self.router.placement
        return {at: assign(self.deployment, placement, self.spares, at) for at in self._addresses}

    def close(self):
        for peer in self.peers.values():
            peer.outbox = None
            peer.hang_up()


class Peer(Caller):
    def __init__(self, initializer, target, address, assignment):
        super().__init__(initializer, target.name, address)
        self.target = target
        self.assignment = assignment
        self.outbox, self.prepared = None, wire.Prepared()

    @property
    def error(self):
        return self.fault and LinkError(self.fault)

    def reassign(self, assignment):
        situation = "a spare moves on" if self.assignment.parts else "a spare steps in"
        self.process.world.referee.saw(situation)
        self.assignment, self.outbox = assignment, None
        self.call_anew()

    def connected(self):
        self.end.send(wire.Message(assignment=self.assignment))

    def disconnected(self):
        self.outbox = None
        self.process.node_changed(self)

    def receive(self, item):
        if isinstance(item, wire.Message) and item.HasField("prepared"):
            self.outbox, self.prepared = self.end, item.prepared
            self.process.node_changed(self)
        else:
            self.process.received(self, item)
