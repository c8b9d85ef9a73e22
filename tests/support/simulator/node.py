"""A node around the real JoinBuffer."""

import math
from collections import deque

from layerline.core.values import INITIALIZER
from layerline.node.schedule.join import JoinBuffer, JoinKey, Outcome
from layerline.proto.faults import Fault

from .clock import Process
from .messages import Abandoned, Assignment, Failure, LinkState, Prepared, Refusal, Tensor
from .network import Caller
from .scenario import Flaw

RESTART_S = 1.0


class Node(Process):
    def __init__(self, address, world):
        super().__init__(address, world)
        self.machine = world.scenario.machines[address]
        self.joins = JoinBuffer(self.machine.max_frames, self.machine.max_bytes)
        self.sessions = {}
        self.back_at = math.inf
        self.steps = deque()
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
        session = self.sessions[pipeline] = Session(self, end)
        end.on_message, end.on_fault = session.receive, lambda _: self._close(pipeline, session)

    def submit(self, session, key, inputs):
        self.steps.append((session, key, inputs))
        if len(self.steps) == 1:
            self._start_step()

    def _pass_to(self, pipeline, tensor):
        if session := self.sessions.get(pipeline):
            session.receive(tensor)

    def _close(self, pipeline, session):
        session.close()
        if self.sessions.get(pipeline) is session:
            del self.sessions[pipeline]

    def _start_step(self):
        """A step that has begun runs to its end, whether or not it is still wanted."""
        runs = self.joins.wants(self.steps[0][1])
        self.after(self.world.roughly(self.machine.step_s) if runs else 0, self._finish_step, runs)

    def _finish_step(self, ran):
        session, key, inputs = self.steps.popleft()
        frame = inputs[0].frame
        flaw = frame.flaw if ran and frame.flawed_part == key.part else None
        if flaw is Flaw.CRASHES:
            self.world.referee.frame_crashed(self.name, session.name, key.attempt)
            self.stop(Fault.CLOSED, self.world.roughly(RESTART_S))
            return
        if self.steps:
            self._start_step()
        session.send_on(key, inputs, failed=flaw is Flaw.FAILS)


class Session:
    def __init__(self, node, initializer):
        self.name = initializer.peer.process.name
        """Its pipeline's, which is its initializer's."""
        self._node = node
        self._joins = node.joins
        self._referee = node.world.referee
        self._initializer = initializer
        self._layout = None
        self._parts = ()
        self._next_hops = {}
        self._joins.open(self)

    def close(self):
        self._joins.close(self)
        self._parts = ()
        for hop in self._next_hops.values():
            hop.hang_up()

    def receive(self, message):
        match message:
            case Tensor():
                self._join(message)
            case Abandoned(attempts, oldest):
                self._joins.abandon(self, oldest, attempts)
            case Assignment():
                self._node.after(self._node.world.roughly(0.01), self._prepare, message)

    def tell(self, message):
        if self._initializer.is_open:
            self._initializer.send(message)

    def send_on(self, key, inputs, failed):
        if failed:
            self.tell(Failure(key.attempt, key.part, too_large=False))
        if failed or not self._joins.wants(key):
            self._joins.release(key)
            return
        first = inputs[0]
        size = self._layout.size(key.part, first.frame)
        refusal = self._joins.ran(key, size)
        self._referee.check_room(self._node)
        if refusal:
            self._report(refusal, key)
            return
        made_from = first.made_from.union(*[tensor.made_from for tensor in inputs])
        own, leaving = [], []
        for target in self._layout.targets[key.part]:
            tensor = Tensor(
                key.attempt,
                first.oldest,
                first.route,
                key.part,
                target,
                size,
                first.frame,
                made_from,
            )
            if target == INITIALIZER:
                leaving.append((self._initializer, tensor))
            elif first.route[target] == self._node.name:
                own.append(tensor)
            elif end := self._next_hops[first.route[target]].end:
                leaving.append((end, tensor))
        self._release_when_sent(key, leaving)
        for tensor in own:
            self._referee.saw("a tensor that stays on its node")
            self._join(tensor)

    def _prepare(self, assignment):
        if self._initializer.is_open:
            self._layout, self._parts, hops = assignment
            self._next_hops = {hop: NextHop(self._node, self.name, hop, self.tell) for hop in hops}
            self.tell(Prepared())

    def _join(self, tensor):
        if tensor.target not in self._parts:
            return
        key = JoinKey(self, "deployment", tensor.target, tensor.attempt)
        self._joins.abandon(self, tensor.oldest)
        needed = self._layout.sources[tensor.target]
        outcome = self._joins.add(key, tensor.source, tensor, tensor.size, needed)
        if isinstance(outcome, dict):
            self._node.submit(self, key, list(outcome.values()))
        elif outcome is Outcome.UNWANTED:
            self._referee.saw("a late tensor at a node")
        elif outcome is Outcome.REFUSED and len({self._layout.sizes[s] for s in needed}) > 1:
            self._referee.saw("a refusal at a join of unequal shards")
        self._referee.check_room(self._node)
        self._report(outcome, key)

    def _report(self, outcome, key):
        if outcome is Outcome.REFUSED:
            self._referee.refused(self._node, key)
            self.tell(Refusal(key.attempt))
        elif outcome is Outcome.TOO_LARGE:
            self.tell(Failure(key.attempt, key.part, too_large=True))

    def _release_when_sent(self, key, leaving):
        left = len(leaving)

        def one_sent():
            nonlocal left
            left -= 1
            if not left:
                self._joins.release(key)

        if not leaving:
            self._joins.release(key)
        for end, tensor in leaving:
            end.send(tensor, tensor.size, then=one_sent)


class NextHop(Caller):
    def __init__(self, node, pipeline, address, report):
        super().__init__(node, pipeline, address)
        self._report = report

    def connected(self):
        self._report(LinkState(self.address, None))

    def disconnected(self):
        self._report(LinkState(self.address, self.fault))
