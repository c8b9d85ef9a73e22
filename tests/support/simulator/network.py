"""Links: each keeps its own order, and loses what is queued when it breaks.

Heartbeats are not sent one by one. An outage has a known length, so each end that would run out
of patience in it is told so at that moment; a shorter outage only delays the stream.
"""

import math
from collections import defaultdict, deque

from layerline.node.service import CALLER_TIMEOUT_S
from layerline.proto.channels import CONNECT_TIMEOUT_S
from layerline.proto.faults import Fault
from layerline.proto.framing import Tensor, decode
from layerline.proto.heartbeat import BEAT_S, SILENT_BEATS
from layerline.proto.link import RETRY_S

CALLER_PATIENCE_S = (SILENT_BEATS + 1) * BEAT_S
LATENCIES_S = (0.0002, 0.001, 0.001, 0.005, 0.005, 0.05)
BYTES_PER_S = 20_000


class Network:
    def __init__(self, chance):
        self.latency = defaultdict(lambda: chance.choice(LATENCIES_S))
        """From one name to another."""
        self.cut_until = defaultdict(float)

    def passable_from(self, sender, receiver):
        cut_until = self.cut_until[sender.name, receiver.name]
        return max(cut_until, sender.frozen_until, receiver.frozen_until)


class End:
    """One end of a link, and the Sender of its stream. Its owner sets the callbacks."""

    def __init__(self, process, patience):
        self.process = process
        self.peer = self.on_message = self.on_fault = None
        self.is_open = True
        self._patience = patience
        self._world = process.world
        self._clock = process.clock
        self._queue = deque()
        self._free_at = 0.0
        process.ends.append(self)

    def send_tensors(self, tensors):
        for head, tensor in tensors:
            head.size, head.shape[:] = len(tensor.data), tensor.shape
            self.send(Tensor(head, decode(tensor)), head.size)

    def then(self, callback):
        self._queue[-1][2] = callback

    def send(self, message, size=0):
        latency = self._world.network.latency[self.process.name, self.peer.process.name]
        self._free_at = max(self._free_at, self._clock.now) + size / BYTES_PER_S
        arrival = self._free_at + self._world.roughly(latency)
        if not self._queue:
            self._clock.at(arrival, None, self._deliver)
        self._queue.append([arrival, message, None])

    def close(self, farewell=Fault.CLOSED):
        """What has left already may still arrive, and after it the farewell, if there is one."""
        self.is_open = False
        self.process.ends.remove(self)
        already_left = self._world.chance.randint(0, len(self._queue))
        for position, item in enumerate(self._queue):
            if item[2]:
                self.process.after(0, item[2])
            item[1:] = item[1] if position < already_left else None, None
        if self.peer.is_open:
            if farewell:
                self.send(farewell)
            self.peer.hears_nothing_for(math.inf)

    def fail(self, fault):
        if self.is_open:
            self.close()
            self.on_fault(fault)

    def hears_nothing_for(self, seconds):
        if seconds > self._patience:
            self.process.after(self._patience, self.fail, Fault.SILENT)

    def _deliver(self):
        peer, queue = self.peer, self._queue
        passable = self._world.network.passable_from(self.process, peer.process)
        if passable > self._clock.now:
            self._clock.at(passable, None, self._deliver)
            return
        _, message, then = queue.popleft()
        if queue:
            self._clock.at(max(queue[0][0], self._clock.now), None, self._deliver)
        if then:
            then()
        if type(message) is Fault:
            peer.fail(message)
        elif message is not None and peer.is_open:
            peer.on_message(message)


class Caller:
    """Keeps a link to a node, calls again whenever it fails, and reports each change once."""

    def __init__(self, process, pipeline, address):
        self.process = process
        self.address = address
        self.end = None
        self.fault = None
        self._pipeline = pipeline
        self._hung_up = False
        self._call_after(0)

    def connected(self):
        raise NotImplementedError

    def disconnected(self):
        raise NotImplementedError

    def receive(self, message):
        raise NotImplementedError

    def hang_up(self):
        self._hung_up = True
        if self.end:
            self.end.close()

    def call_anew(self):
        if self.end:
            self.end.close()
            self.end = None
            self._call_after(0)

    def _call_after(self, delay):
        world = self.process.world
        handshake = 2 * world.network.latency[self.process.name, self.address]
        self.process.after(delay + world.roughly(handshake), self._call)

    def _call(self):
        if self._hung_up:
            return
        process, world, now = self.process, self.process.world, self.process.clock.now
        node, passable_from = world.nodes[self.address], world.network.passable_from
        passable = max(passable_from(process, node), passable_from(node, process))
        if passable > now:
            process.after(CONNECT_TIMEOUT_S, self._failed, Fault.UNREACHABLE, passable)
        elif not node.alive:
            self._failed(Fault.NOT_LISTENING, node.back_at)
        else:
            ours, theirs = End(process, CALLER_PATIENCE_S), End(node, CALLER_TIMEOUT_S)
            ours.peer, theirs.peer = theirs, ours
            ours.on_message, ours.on_fault = self.receive, self._failed
            node.answer(theirs, self._pipeline, from_initializer=process.name not in world.nodes)
            self.end, self.fault = ours, None
            self.connected()

    def _failed(self, fault, hopeless_until=0.0):
        """Calls that are bound to fail are skipped, so that a cluster at rest has no events."""
        if self._hung_up:
            return
        previous, self.end, self.fault = self.fault, None, fault
        if hopeless_until < math.inf:
            next_call = hopeless_until + self.process.world.chance.uniform(0, RETRY_S)
            self._call_after(max(next_call - self.process.clock.now, RETRY_S))
        if fault is not previous:
            self.disconnected()
