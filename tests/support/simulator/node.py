"""A node's connections and workers, around the real Forwarder, lanes and `run_steps`."""

import math

from layerline.core.values import Address, Attempt
from layerline.engine.part import PartRunner
from layerline.node.run import run_steps
from layerline.node.schedule.batches import Batches, StepTimes, enqueue
from layerline.node.schedule.forwarding import Forwarder
from layerline.node.schedule.join import JoinBuffer, JoinKey
from layerline.node.schedule.state import declared_state
from layerline.node.schedule.step import LoadedPart
from layerline.proto import wire_pb2 as wire
from layerline.proto.faults import Fault
from layerline.proto.framing import Tensor

from .clock import Process
from .network import Caller

RESTART_S = 1.0


class Node(Process):
    def __init__(self, address, world):
        super().__init__(address, world)
        self.machine = world.scenario.machines[address]
        self.joins = JoinBuffer(self.machine.max_frames, self.machine.max_bytes)
        self.sessions = {}
        self.back_at = math.inf
        self.steps = {}
        """The session of each step that is waiting or running."""
        self.engines = {}
        self.times = StepTimes()
        self.main, self.express = Lane(self), Lane(self)
        world.nodes[address] = self

    def stop(self, farewell, seconds):
        self.die(farewell)
        self.back_at = self.clock.now + seconds
        if seconds < math.inf:
            self.clock.at(self.back_at, None, Node, self.name, self.world)

    def answer(self, end, pipeline, from_initializer):
        if not from_initializer:
            end.on_message = lambda tensor: self._pass_to(pipeline, tensor)
            end.on_fault = lambda _: None
            return
        if pipeline in self.sessions:
            self.world.referee.saw("an old session beside a new one")
        session = self.sessions[pipeline] = Session(self, end, pipeline)
        end.on_message, end.on_fault = session.receive, lambda _: self._close(pipeline, session)

    def _pass_to(self, pipeline, tensor):
        if session := self.sessions.get(pipeline):
            session.receive(tensor)

    def _close(self, pipeline, session):
        session.close()
        if self.sessions.get(pipeline) is session:
            del self.sessions[pipeline]


class Lane:
    """A worker. A batch that has begun takes its time, whether or not it is still wanted."""

    def __init__(self, node):
        self.is_busy = False
        self._node = node
        self._batches = Batches()

    def submit(self, step):
        enqueue(step, self._batches, self._node.times)
        self._start()

    def _start(self):
        node, world = self._node, self._node.world
        if self.is_busy:
            return
        if not (steps := self._batches.take(node.clock.now)):
            if self._batches.next_due < math.inf:
                node.clock.at(self._batches.next_due, node, self._start)
            return
        live = [step for step in steps if not step.token.is_cancelled]
        world.referee.batch_begun(node, self, steps, live)
        run_steps(steps)
        world.referee.check_outputs(node, live)
        part, engine = steps[0].key.part, steps[0].part.runner.engine
        cost = node.steps[steps[0]].layout.costs[part]
        seconds = world.roughly(node.machine.step_s * cost) if live else 0
        for step in live:
            step.hop.compute_ms = seconds * 1000
        culprits, engine.culprits, self.is_busy = engine.culprits, [], True
        node.after(seconds, self._finish, steps, culprits)

    def _finish(self, steps, culprits):
        node, world = self._node, self._node.world
        if culprits:
            world.referee.frames_crashed(node.name, culprits)
            node.stop(Fault.CLOSED, world.roughly(RESTART_S))
            return
        for step in steps:
            node.times.record(step)
            session = node.steps.pop(step)
            if session.forwarder.finish(step, node.clock.now) and any(
                step.stays_here(send) for send in step.part.spec.sends
            ):
                world.referee.saw("a tensor that stays on its node")
            world.referee.check_room(node)
        self.is_busy = False
        self._start()


class Session:
    """The Forwarder's Host."""

    def __init__(self, node, initializer, name):
        self.name = name
        self.number, self.layout = initializer.peer.process.number, initializer.peer.process.layout
        self.forwarder = Forwarder(node.name, initializer, node.joins, self)
        self._node = node
        self._referee = node.world.referee
        self._initializer = initializer
        self._next_hops = {}

    @property
    def is_changing(self):
        others = (each for each in self._node.sessions.values() if each.name != self.name)
        return any(other.number == self.number and other.forwarder.parts for other in others)

    def next_hop(self, address):
        return self._next_hops[address].end

    def submit(self, step):
        node = self._node
        node.steps[step] = self
        (node.express if node.times.is_express(step) else node.main).submit(step)

    def close(self):
        self.forwarder.close()
        for hop in self._next_hops.values():
            hop.hang_up()

    def receive(self, item):
        node = self._node
        if isinstance(item, Tensor):
            self._join(item)
        elif item.HasField("abandoned"):
            self.forwarder.abandon(item.abandoned)
        else:
            node.after(node.world.roughly(0.01), self._prepare, item.assignment)

    def _join(self, tensor):
        node, head = self._node, tensor.head
        attempt = Attempt(head.attempt.frame, head.attempt.number)
        key = JoinKey(self.forwarder, head.deployment, head.target, attempt, head.piece.number)
        was_wanted = node.joins.wants(key)
        self.forwarder.join(tensor, node.clock.now)
        if not was_wanted:
            self._referee.saw("a late tensor at a node")
        elif not node.joins.wants(key) and tensor.size <= node.machine.max_bytes:
            self._referee.refused(node, key, self.layout)
        self._referee.check_room(node)

    def _prepare(self, assignment):
        node = self._node
        if not self._initializer.is_open:
            return
        for spec in assignment.parts:
            engine = node.engines.setdefault(
                spec.index, node.world.Engine(node.world, self.layout, spec.index)
            )
            runner = PartRunner(engine, state=declared_state(spec))
            part = LoadedPart(spec, runner, slots=node.machine.slots)
            self.forwarder.parts[assignment.deployment, spec.index] = part
        self._next_hops = {
            hop: NextHop(node, self.name, Address(hop), self._initializer)
            for hop in assignment.next_hops
        }
        self._initializer.send(wire.Message(prepared=wire.Prepared(slots=node.machine.slots)))


class NextHop(Caller):
    def __init__(self, node, pipeline, address, initializer):
        super().__init__(node, pipeline, address)
        self._initializer = initializer

    def connected(self):
        self._report("")

    def disconnected(self):
        self._report(self.fault.value)

    def receive(self, message):
        raise AssertionError("a node answers no tensor")

    def _report(self, fault):
        if self._initializer.is_open:
            state = wire.LinkState(address=self.address, fault=fault)
            self._initializer.send(wire.Message(link_state=state))
