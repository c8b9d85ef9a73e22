"""An initializer around the real Dispatcher, Router and with_spares."""

from dataclasses import dataclass, field

from layerline.core.values import INITIALIZER, Attempt, Route
from layerline.initializer.schedule.dispatcher import Abandon, Dispatcher, GiveUp, Send
from layerline.initializer.schedule.router import Router, with_spares
from layerline.proto.faults import Fault

from .clock import Process
from .messages import Abandoned, Assignment, Failure, LinkState, Prepared, Refusal, Tensor
from .network import Caller
from .reader import Reader
from .scenario import Frame

WAIT_S = 600.0
"""Longer than all passing mishaps of a run together."""


@dataclass(eq=False)
class Job:
    number: int
    frame: Frame
    attempt: Attempt | None = None
    route: Route = ()
    outputs: dict[int, Tensor] = field(default_factory=dict)


class Initializer(Process):
    def __init__(self, name, workload, world):
        super().__init__(name, world)
        self.workload = workload
        self.layout = layout = workload.layout
        router = Router(layout.placement, layout.edges)
        self.dispatcher = Dispatcher(router, workload.window, world.chance.random)
        self.jobs = {}
        self.reader = Reader(self, workload)
        self._referee = world.referee
        self._stuck_since = None
        self._members = {
            address: Member(self, address, self._assignment(address))
            for address in world.scenario.machines
        }
        self.after(world.chance.choice((0, 0.3)), self.reader.feed)

    def submit(self, number):
        self.jobs[number] = Job(number, self.workload.frames[number])
        self.dispatcher.admit(number)
        self._act()

    def member_changed(self, member):
        if member.fault:
            crashed = member.fault is Fault.CLOSED
            self._referee.node_lost(self, member.address, crashed)
            self.dispatcher.node_down(member.address, crashed=crashed, now=self.clock.now)
        else:
            self.dispatcher.node_up(member.address)
        self._call_in_spares()
        self._act()
        self._wake_after_pause()

    def received(self, member, message):
        dispatcher = self.dispatcher
        match message:
            case Tensor():
                self._collect(message)
            case LinkState(target, None):
                dispatcher.link_up(member.address, target)
            case LinkState(target):
                self._referee.link_lost(self, member.address, target)
                dispatcher.link_down(member.address, target)
            case Refusal(attempt):
                dispatcher.refused(attempt, self.clock.now)
                self._wake_after_pause()
            case Failure(attempt) if dispatcher.failed(attempt):
                self._resolve(attempt.frame, message)
        self._act()

    def _act(self):
        dispatcher = self.dispatcher
        actions = dispatcher.decide(self.clock.now)
        for action in actions:
            match action:
                case Send(attempt, route):
                    self._send(attempt, route)
                case Abandon(address):
                    self._members[address].send(Abandoned(dispatcher.abandoned, dispatcher.oldest))
                case GiveUp(frame):
                    self._resolve(frame, action)
        if actions and isinstance(actions[-1], Send):
            self._referee.check_frames_in_flight(self)
        if dispatcher.in_flight or not dispatcher.has_waiting or dispatcher.router.find():
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = self.clock.now
            self.after(WAIT_S, self._stop_waiting, self._stuck_since)

    def _send(self, attempt, route):
        job = self.jobs[attempt.frame]
        job.attempt, job.route, job.outputs = attempt, route, {}
        self._referee.frame_sent(job)
        size, oldest = self.layout.size(INITIALIZER, job.frame), self.dispatcher.oldest
        made_from = frozenset([(self.name, attempt)])
        for target in self.layout.targets[INITIALIZER]:
            tensor = Tensor(attempt, oldest, route, INITIALIZER, target, size, job.frame, made_from)
            self._members[route[target]].send(tensor, size)

    def _wake_after_pause(self):
        if self.dispatcher.paused_until > self.clock.now:
            self.clock.at(self.dispatcher.paused_until, self, self._wake_after_pause)
        else:
            self._act()

    def _collect(self, tensor):
        if not self.dispatcher.is_current(tensor.attempt):
            self._referee.saw("a late result")
            return
        job = self.jobs[tensor.attempt.frame]
        job.outputs[tensor.source] = tensor
        if len(job.outputs) == len(self.layout.sources[INITIALIZER]):
            self.dispatcher.finished(tensor.attempt)
            self._resolve(job.number, job.outputs)

    def _resolve(self, number, ending):
        self._referee.check_ending(self, number, ending)
        del self.jobs[number]
        self.reader.put(number, ending)

    def _stop_waiting(self, stuck_since):
        if stuck_since == self._stuck_since:
            self._stuck_since = None
            self.dispatcher.drop_all()
            for number in list(self.jobs):
                self._resolve(number, TimeoutError())

    def _call_in_spares(self):
        router = self.dispatcher.router
        down = {address for address, member in self._members.items() if member.fault}
        placement = with_spares(router.placement, self.layout.spares, down)
        if placement == router.placement:
            return
        router.placement = placement
        for address, member in self._members.items():
            assignment = self._assignment(address)
            if assignment.parts != member.assignment.parts:
                self._referee.saw(
                    "a spare moves on" if member.assignment.parts else "a spare steps in"
                )
                self.dispatcher.node_down(address, crashed=False)
                member.reassign(assignment)

    def _assignment(self, address):
        layout, placement = self.layout, self.dispatcher.router.placement
        parts = tuple(part for part, replicas in enumerate(placement) if address in replicas)
        targets = {target for part in parts for target in layout.targets[part]} - {INITIALIZER}
        hops = {hop for target in targets for hop in (*placement[target], *layout.spares)}
        return Assignment(layout, parts, tuple(sorted(hops - {address})))


class Member(Caller):
    def __init__(self, initializer, address, assignment):
        super().__init__(initializer, initializer.name, address)
        self.assignment = assignment
        self._is_ready = False

    def send(self, message, size=0):
        if self._is_ready:
            self.end.send(message, size)

    def reassign(self, assignment):
        self.assignment, self._is_ready = assignment, False
        self.call_anew()

    def connected(self):
        self.end.send(self.assignment)

    def disconnected(self):
        self._is_ready = False
        self.process.member_changed(self)

    def receive(self, message):
        if isinstance(message, Prepared):
            self._is_ready = True
            self.process.member_changed(self)
        else:
            self.process.received(self, message)
