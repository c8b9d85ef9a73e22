"""What the initializer does about each frame, message and fault.

The dispatcher decides which frame goes where. This turns what the nodes report into its events,
and its decisions into messages. Call `act` after any other method.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from ...core.values import INITIALIZER, Address, Attempt, Deployment, Route
from ...proto import wire_pb2 as wire
from ...proto.faults import Fault, LinkError
from ...proto.framing import Encoded, Tensor
from ...proto.sender import Sender, send_by_link
from .dispatcher import Abandon, Dispatcher, GiveUp, Send
from .placement import with_spares
from .router import Router

F = TypeVar("F")


class Peer(Protocol):
    """The connection to one node: ready if it has an `outbox`, and down if it has an `error`."""

    address: Address
    assignment: wire.Assignment
    prepared: wire.Prepared
    error: LinkError | None

    @property
    def outbox(self) -> Sender | None: ...

    def reassign(self, assignment: wire.Assignment) -> None: ...


class Target(Protocol):
    """One deployment on its nodes."""

    deployment: Deployment
    router: Router

    @property
    def peers(self) -> Mapping[Address, Peer]: ...

    @property
    def spares(self) -> Sequence[Address]: ...

    def assignments(self) -> Mapping[Address, wire.Assignment]:
        """For the router's placement."""


class Listener(Protocol):
    """Each admitted frame ends in exactly one of `finished`, `failed` and `given_up`."""

    def sent(self, frame: int, size: int) -> None: ...

    def finished(self, frame: int) -> None: ...

    def failed(self, frame: int, error: str) -> None: ...

    def given_up(self, frame: int, crashed: Address) -> None: ...

    def wake_at(self, time: float) -> None:
        """Call `Traffic.wake` then."""


@dataclass
class Flight:
    """A frame's tensors. The inputs are kept until it ends, for replays."""

    inputs: Mapping[str, Encoded] = field(default_factory=dict)
    pixels: str | None = None
    """The input that is a picture's pixels."""
    taps: Sequence[wire.Tap] = ()
    route: Route = ()
    outputs: dict[str, Tensor] = field(default_factory=dict)
    """What its latest attempt has brought back, of the `expected` many."""
    expected: int = 0


class Traffic(ABC, Generic[F]):
    """`F` is what is kept of a frame until it ends."""

    def __init__(self, target: Target, dispatcher: Dispatcher, listener: Listener) -> None:
        self.dispatcher = dispatcher
        self._targets = [target]
        """Frames are sent to the last. Earlier ones still have frames in flight."""
        self._listener = listener
        self._flights: dict[int, F] = {}
        self._alarm = 0.0

    @property
    def is_stuck(self) -> bool:
        """Whether frames wait for a route, and no route works."""
        return self.dispatcher.has_waiting and self.dispatcher.router.find() is None

    def admit(self, frame: int, flight: F) -> None:
        self._flights[frame] = flight
        self.dispatcher.admit(frame)

    def drop_all(self) -> None:
        self.dispatcher.drop_all()
        self._flights.clear()

    def switch(self, target: Target, window: int) -> None:
        """All that is sent from now on goes to it, replays too."""
        self._targets.append(target)
        self.dispatcher.switch(target.router, window)

    def take_out(self, target: Target, address: Address) -> None:
        """Stop using a node that has done nothing wrong."""
        self.dispatcher.node_down(address, crashed=False, router=target.router)

    def node_changed(self, target: Target, peer: Peer, now: float) -> None:
        if peer.error:
            crashed = peer.error.fault is Fault.CLOSED
            self.dispatcher.node_down(peer.address, crashed=crashed, now=now, router=target.router)
        else:
            self.dispatcher.node_up(peer.address, target.router)

    def call_in_spares(self, target: Target) -> list[Peer]:
        """Returns those that step in."""
        router, peers = target.router, target.peers
        down = {address for address, peer in peers.items() if peer.error}
        placement = with_spares(router.placement, target.spares, down)
        if placement == router.placement:
            return []
        router.placement, called = placement, []
        for address, assignment in target.assignments().items():
            if assignment.parts != peers[address].assignment.parts:
                self.take_out(target, address)
                peers[address].reassign(assignment)
                called.append(peers[address])
        return called

    def received(self, target: Target, peer: Peer, item: Tensor | wire.Message, now: float) -> None:
        if isinstance(item, Tensor):
            attempt = Attempt(item.head.attempt.frame, item.head.attempt.number)
            if self.dispatcher.is_current(attempt):
                self._collect(attempt, item)
        elif item.HasField("failure"):
            failure = item.failure
            attempt = Attempt(failure.attempt.frame, failure.attempt.number)
            if failure.refused:
                self.dispatcher.refused(attempt, now)
            elif self.dispatcher.failed(attempt):
                del self._flights[attempt.frame]
                self._listener.failed(attempt.frame, failure.error)
        elif item.HasField("link_state"):
            next_hop = Address(item.link_state.address)
            if item.link_state.fault:
                self.dispatcher.link_down(peer.address, next_hop, target.router)
            else:
                target.router.link_up(peer.address, next_hop)

    def wake(self) -> None:
        self._alarm = 0.0

    def act(self, now: float) -> None:
        dispatcher = self.dispatcher
        for action in dispatcher.decide(now):
            match action:
                case Send(attempt, route):
                    self._send(attempt, route)
                case Abandon(address):
                    self._tell_abandoned(address)
                case GiveUp(frame, crashed):
                    del self._flights[frame]
                    self._listener.given_up(frame, crashed)
        if len(self._targets) > 1:
            *earlier, last = self._targets
            self._targets = [t for t in earlier if dispatcher.in_flight_by(t.router)] + [last]
        if now < dispatcher.paused_until != self._alarm:
            self._alarm = dispatcher.paused_until
            self._listener.wake_at(self._alarm)

    @abstractmethod
    def _send(self, attempt: Attempt, route: Route) -> None:
        """Begin an attempt, on the last target."""

    @abstractmethod
    def _collect(self, attempt: Attempt, tensor: Tensor) -> None:
        """Take an output of an attempt that is current."""

    def _send_inputs(
        self,
        target: Target,
        attempt: Attempt,
        route: Route,
        inputs: Mapping[str, Encoded],
        pixels: str | None = None,
        **more: Any,
    ) -> None:
        """`more` are fields of each tensor's head."""
        deployment, peers = target.deployment, target.peers
        tensors = [
            (
                wire.TensorHead(
                    deployment=deployment.id,
                    attempt=wire.Attempt(frame=attempt.frame, number=attempt.number),
                    oldest=self.dispatcher.oldest,
                    route=route,
                    target=edge.target,
                    name=edge.tensor,
                    pixels=edge.tensor == pixels,
                    **more,
                ),
                inputs[edge.tensor],
            )
            for edge in deployment.edges_from(INITIALIZER)
        ]
        self._listener.sent(attempt.frame, sum(len(tensor.data) for _, tensor in tensors))
        send_by_link(tensors, lambda head: peers[route[head.target]].outbox)

    def _finish(self, attempt: Attempt, is_early: bool = False) -> None:
        self.dispatcher.finished(attempt, is_early)
        del self._flights[attempt.frame]
        self._listener.finished(attempt.frame)

    def _tell_abandoned(self, address: Address) -> None:
        attempts = [wire.Attempt(frame=f, number=n) for f, n in self.dispatcher.abandoned]
        abandoned = wire.Abandoned(attempts=attempts, oldest=self.dispatcher.oldest)
        for target in self._targets:
            if (peer := target.peers.get(address)) and peer.outbox:
                peer.outbox.send(wire.Message(abandoned=abandoned))


class FrameTraffic(Traffic[Flight]):
    """For frames that pass the pipeline once."""

    def _send(self, attempt: Attempt, route: Route) -> None:
        flight, target = self._flights[attempt.frame], self._targets[-1]
        flight.route, flight.outputs = route, {}
        flight.expected = len(target.deployment.edges_into(INITIALIZER))
        self._send_inputs(
            target, attempt, route, flight.inputs, pixels=flight.pixels, taps=flight.taps
        )

    def _collect(self, attempt: Attempt, tensor: Tensor) -> None:
        flight = self._flights[attempt.frame]
        flight.outputs[tensor.head.name] = tensor
        if len(flight.outputs) == flight.expected:
            self._finish(attempt)
