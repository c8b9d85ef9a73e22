"""What the initializer does about sequences.

To the dispatcher, a whole sequence is one frame. So it keeps its route and deployment, is sent
again by another after a fault, and is blamed for crashes, as any frame is. Each attempt claims a
slot, and sends the tokens that the slot lacks in pieces:

    prompt and accepted tokens:  [piece][piece][piece] -> token -> [piece] -> token -> ...
                                 several in flight                 one in flight
"""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Protocol

from ...core import sequence_names as names
from ...core.values import Address, Attempt, Route, piece_size
from ...proto import wire_pb2 as wire
from ...proto.framing import Tensor, encode
from .dispatcher import Dispatcher
from .sequence import Sequence
from .slots import Slot, Slots
from .traffic import Listener, Peer, Target, Traffic


class SequenceListener(Listener, Protocol):
    def piece_returned(self, head: wire.TensorHead, sent: float) -> None: ...

    def accepted(self, frame: int, token: int) -> bool:
        """Whether more are wanted."""


class _Piece(NamedTuple):
    number: int
    stop: int
    sent: float


@dataclass
class _Run:
    """One attempt at a sequence."""

    attempt: Attempt
    target: Target
    slots: Slots
    slot: Slot
    piece_size: int
    in_flight: deque[_Piece] = field(default_factory=deque)


class SequenceTraffic(Traffic[Sequence]):
    _listener: SequenceListener

    def __init__(self, target: Target, dispatcher: Dispatcher, listener: SequenceListener) -> None:
        super().__init__(target, dispatcher, listener)
        self.replayed_pieces = 0
        self._slots = self._slots_of(target)
        self._claimed: dict[int, Slot] = {}
        self._runs: dict[int, _Run] = {}
        self._numbers = count(1)
        self._now = 0.0
        dispatcher.route_for = self._claim

    def cancel(self, frame: int) -> None:
        """The listener hears no more of it. What its slot is known to hold stays of use."""
        if self._flights.pop(frame, None) is None:
            return
        run = self._runs.get(frame)
        if run and self.dispatcher.is_current(run.attempt):
            run.slots.release(self._runs.pop(frame).slot)
        self.dispatcher.cancel(frame)

    def switch(self, target: Target, window: int) -> None:
        super().switch(target, window)
        self._slots = self._slots_of(target)

    def take_out(self, target: Target, address: Address) -> None:
        super().take_out(target, address)
        self._forget_state(target, address)

    def node_changed(self, target: Target, peer: Peer, now: float) -> None:
        super().node_changed(target, peer, now)
        self._forget_state(target, peer.address)

    def act(self, now: float) -> None:
        self._now = now
        for frame, run in list(self._runs.items()):
            if self.dispatcher.is_current(run.attempt):
                self._send_pieces(run)
            else:
                run.slots.forget(self._runs.pop(frame).slot)
        super().act(now)

    def _slots_of(self, target: Target) -> Slots:
        peers = target.peers
        return Slots(target.router, lambda address: peers[address].prepared.slots)

    def _forget_state(self, target: Target, address: Address) -> None:
        if target is self._targets[-1]:
            self._slots.forget_idle_on(address)

    def _claim(self, frame: int) -> Route | None:
        if (slot := self._slots.claim(self._flights[frame].tokens)) is None:
            return None
        self._claimed[frame] = slot
        return slot.route

    def _send(self, attempt: Attempt, route: Route) -> None:
        slot = self._claimed.pop(attempt.frame)
        lacking = len(self._flights[attempt.frame].tokens) - len(slot.tokens)
        size = piece_size(lacking, len(route))
        run = self._runs[attempt.frame] = _Run(attempt, self._targets[-1], self._slots, slot, size)
        self.replayed_pieces += math.ceil(lacking / size) if attempt.number else 0
        self._send_pieces(run)

    def _send_pieces(self, run: _Run) -> None:
        sequence, slot, in_flight = self._flights[run.attempt.frame], run.slot, run.in_flight
        while len(in_flight) <= len(slot.route):
            start = in_flight[-1].stop if in_flight else len(slot.tokens)
            stop = min(start + run.piece_size, len(sequence.tokens))
            if start == stop:
                return
            piece = wire.Piece(
                number=next(self._numbers),
                after=in_flight[-1].number if in_flight else slot.writers[-1] if start else 0,
                position=start,
                count=stop - start,
                slots=slot.numbers,
            )
            in_flight.append(_Piece(piece.number, stop, self._now))
            inputs = {name: encode(array) for name, array in sequence.inputs(start, stop).items()}
            self._send_inputs(run.target, run.attempt, slot.route, inputs, piece=piece)

    def _collect(self, attempt: Attempt, tensor: Tensor) -> None:
        if tensor.head.name != names.SAMPLED:
            return
        frame = attempt.frame
        run, sequence = self._runs[frame], self._flights[frame]
        slot, in_flight = run.slot, run.in_flight
        while in_flight and in_flight[0].number <= tensor.head.piece.number:
            piece = in_flight.popleft()
            slot.writers += [piece.number] * (piece.stop - len(slot.tokens))
            slot.tokens += sequence.tokens[len(slot.tokens) : piece.stop]
            self._listener.piece_returned(tensor.head, piece.sent)
        for token in tensor.unpacked().tolist():
            sequence.tokens.append(token)
            if not self._listener.accepted(frame, token) or sequence.is_complete:
                run.slots.release(self._runs.pop(frame).slot)
                self._finish(attempt)
