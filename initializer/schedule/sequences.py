"""What the initializer does about sequences.

To the dispatcher, a whole sequence is one frame. So it keeps its route and deployment, is sent
again by another after a fault, and is blamed for crashes, as any frame is. Each attempt claims a
slot, and sends the tokens that the slot lacks in pieces:

    prompt and accepted tokens:  [piece][piece][piece] -> token -> [piece] -> token -> ...
                                 several in flight                 one in flight, and guesses

A sequence that has its nodes to itself fills them with large pieces, and then with guesses. Where
several share nodes, there are no guesses, prompts give way to answers, and nodes form batches.
"""

import math
from itertools import count
from typing import Protocol

from ...core import sequence_names as names
from ...core.values import MAX_BATCH, Address, Attempt, Route, piece_size
from ...proto import wire_pb2 as wire
from ...proto.framing import Tensor, encode
from .dispatcher import Dispatcher
from .guesses import Odds
from .run import Piece, Run
from .sequence import Sequence
from .sharing import Allowance
from .slots import Slot, Slots
from .traffic import Listener, Peer, Target, Traffic


class SequenceListener(Listener, Protocol):
    def piece_returned(self, head: wire.TensorHead, sent: float) -> None: ...

    def accepted(self, frame: int, token: int) -> bool:
        """Whether more are wanted."""

    def has_draft(self, frame: int) -> bool: ...

    def ask_draft(self, frame: int, tokens: list[int], count: int) -> None:
        """Later, call `guessed` with up to so many tokens that may follow these."""


class SequenceTraffic(Traffic[Sequence]):
    _listener: SequenceListener

    def __init__(self, target: Target, dispatcher: Dispatcher, listener: SequenceListener) -> None:
        super().__init__(target, dispatcher, listener)
        self.replayed_pieces = 0
        self.odds = Odds()
        self._slots = self._slots_of(target)
        self._claimed: dict[int, Slot] = {}
        self._runs: dict[int, Run] = {}
        self._numbers = count(1)
        self._allowance = Allowance()
        self._now = self._last_read = 0.0
        self._asked: tuple[Run, list[int]] | None = None
        dispatcher.route_for = self._claim

    @property
    def _guessing(self) -> Run | None:
        """Only the oldest run has guesses, since a draft keeps state for one text."""
        runs = (run for frame, run in self._runs.items() if self._listener.has_draft(frame))
        return next(runs, None)

    def positions_held(self, part: int, address: Address) -> int:
        """Of all sequences whose state a node has, ended ones included."""
        return self._slots.positions_held(part, address)

    def guessed(self, guesses: list[int]) -> None:
        if self._asked:
            (run, basis), self._asked = self._asked, None
            run.take_guesses(basis, guesses)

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

    def received(self, target: Target, peer: Peer, item: Tensor | wire.Message, now: float) -> None:
        self._now = now
        super().received(target, peer, item, now)

    def act(self, now: float) -> None:
        self._now = now
        for frame, run in list(self._runs.items()):
            if not self.dispatcher.is_current(run.attempt):
                run.slots.forget(self._runs.pop(frame).slot)
        super().act(now)
        self._send_pieces()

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
        slot, sequence = self._claimed.pop(attempt.frame), self._flights[attempt.frame]
        size = piece_size(len(sequence.tokens) - len(slot.tokens), len(route))
        self._runs[attempt.frame] = Run(
            attempt, sequence, self._targets[-1], self._slots, slot, size
        )

    def _sharing(self, run: Run) -> list[Run]:
        """Those that use any of its nodes, itself included."""
        nodes = set(run.slot.route)
        return [other for other in self._runs.values() if not nodes.isdisjoint(other.slot.route)]

    def _send_pieces(self) -> None:
        # A short prompt does not wait for a long one.
        for run in sorted(self._runs.values(), key=lambda run: run.unread):
            sharing, stages = self._sharing(run), run.stages
            if len(sharing) > 1 and any(other.is_answering for other in sharing):
                pieces, size = self._allowance.pieces(stages)
                # Larger batches would be fewer than the stages, and leave some idle.
                batch = min(math.ceil(len(sharing) / stages), MAX_BATCH)
            else:
                pieces, size, batch = stages + 1, run.piece_size, 1
            reading = sum(len(other.in_flight) for other in sharing if other.unread)
            self._send_known(run, size, pieces - reading if run.unread else 1, batch)
            if len(sharing) == 1:
                self._send_guesses(run, stages)

    def _send_known(self, run: Run, size: int, most: int, batch: int) -> None:
        """Up to `most` pieces of the sequence's own tokens."""
        length = len(run.sequence.tokens)
        for start in range(run.sent, length, size)[: max(most, 0)]:
            self._send_piece(run, min(start + size, length), batch)
            self.replayed_pieces += bool(run.attempt.number and run.unread)

    def _send_guesses(self, run: Run, stages: int) -> None:
        while run is self._guessing:
            known, tokens = len(run.sequence.tokens), run.tokens
            start, has_end = max(run.sent, known), run.sequence.ends_with(tokens)
            size = self.odds.piece_size(start - known, stages)
            ready = min(len(tokens) - has_end - start, size)  # Nothing follows the last token.
            if ready < size and not has_end and run.asked_at != run.mark and not self._asked:
                self._ask(run, size - ready)
            has_room = run.sent >= known and len(run.in_flight) <= stages
            if ready <= 0 or (ready < size and self._asked) or not has_room:
                return
            self._send_piece(run, start + ready, batch=1)

    def _ask(self, run: Run, count: int) -> None:
        self._asked, run.asked_at = (run, run.tokens), run.mark
        self._listener.ask_draft(run.attempt.frame, run.tokens, count)

    def _send_piece(self, run: Run, stop: int, batch: int) -> None:
        sequence = run.sequence
        # No token is drawn twice.
        arrays = sequence.inputs(run.tokens[:stop], run.sent, len(sequence.tokens) - 1)
        inputs = {name: encode(array) for name, array in arrays.items()}
        piece = run.add_piece(next(self._numbers), stop, batch, self._now)
        self._send_inputs(run.target, run.attempt, run.slot.route, inputs, piece=piece)

    def _time(self, run: Run, piece: Piece) -> None:
        if run.unread:
            self._last_read = self._now
        elif piece.stop - piece.start == 1:
            unread = [other.unread for other in self._sharing(run)]
            load = math.ceil(unread.count(0) / run.stages)
            is_beside = piece.sent < self._last_read or any(unread)
            self._allowance.token_returned(self._now - piece.sent, load, is_beside)

    def _collect(self, attempt: Attempt, tensor: Tensor) -> None:
        run, head = self._runs[attempt.frame], tensor.head
        oldest = run.in_flight[0] if run.in_flight else None
        if head.name != names.SAMPLED or not oldest or oldest.number != head.piece.number:
            return  # It followed a wrong guess.
        self._listener.piece_returned(head, oldest.sent)
        self._time(run, oldest)
        for token, guess in run.accept(tensor.unpacked().tolist()):
            if guess is None:
                self.odds.sampled_without_a_guess()
            else:
                self.odds.judged(guess == token)
                run.sequence.guesses.add(guess == token)
            if not self._listener.accepted(attempt.frame, token) or run.sequence.is_complete:
                run.slots.release(self._runs.pop(attempt.frame).slot)
                self._finish(attempt, is_early=bool(run.in_flight))
                return
