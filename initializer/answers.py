"""A pipeline's sequences, from their prompts to their last tokens.

The rules are in schedule/sequences.py. This gives them futures and meters.
"""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

from ..core.values import Address, Hop
from ..errors import ClusterError, FrameError
from ..proto import wire_pb2 as wire
from .active import ActiveDeployment
from .flow import Flow
from .schedule.guesses import Tally
from .schedule.sequence import Sequence
from .schedule.sequences import SequenceTraffic

log = logging.getLogger(__name__)

MAX_WAITING = 64
"""Sequences for which the nodes have no room yet."""

Guess: TypeAlias = Callable[[list[int], int], Future[list[int]]]
"""Up to so many tokens that may follow these."""


@dataclass(frozen=True)
class Answer:
    sequence: Sequence
    on_token: Callable[[int], bool]
    guess: Guess | None
    future: Future[None]

    def end(self, error: Exception | None = None) -> None:
        with suppress(InvalidStateError):  # Its caller has just cancelled it.
            if error:
                self.future.set_exception(error)
            else:
                self.future.set_result(None)


class Answers(Flow):
    def __init__(
        self, activate: Callable[[Flow], ActiveDeployment], when_stuck: Callable[[], None]
    ) -> None:
        super().__init__(activate, when_stuck)
        self._traffic = SequenceTraffic(self.active, self.dispatcher, self)
        self.tokens = 0
        """Of all answers so far."""
        self._numbers = count()
        self._has_draft_failed = False
        self._answers: dict[int, Answer] = {}

    @property
    def traffic(self) -> SequenceTraffic:
        return self._traffic

    @property
    def replayed(self) -> int:
        return self._traffic.replayed_pieces

    @property
    def capacity(self) -> int:
        """How many sequences the nodes have room for."""
        peers, placement = self.active.peers, self.active.router.placement
        return min(sum(peers[at].prepared.slots for at in replicas) for replicas in placement)

    @property
    def waiting(self) -> int:
        return len(self._answers) - self.dispatcher.in_flight

    @property
    def guesses(self) -> Tally:
        return self._traffic.odds.tally

    def state_bytes(self, part: int, address: Address) -> int:
        """What a node holds for the part, of ended sequences too."""
        deployment = self.active.deployment
        values = sum(math.prod(state.shape) for state in deployment.parts[part].state)
        return 4 * values // deployment.context * self._traffic.positions_held(part, address)

    def accept(self, answer: Answer) -> None:
        if self.waiting >= MAX_WAITING:
            problem = f"{MAX_WAITING} prompts already wait for room on the nodes."
            answer.end(ClusterError(f"{problem} Send this one when some have ended."))
            return
        number = next(self._numbers)

        def when_done(future: Future[None]) -> None:
            if future.cancelled():
                self._loop.call_soon_threadsafe(self.handle, self._cancel, number)

        self._answers[number] = answer
        answer.future.add_done_callback(when_done)
        self.handle(self.traffic.admit, number, answer.sequence)

    def fail_all(self, error: Exception) -> None:
        super().fail_all(error)
        while self._answers:
            self._answers.popitem()[1].end(error)

    def _cancel(self, number: int) -> None:
        self._answers.pop(number, None)
        self.traffic.cancel(number)

    # What the traffic reports

    def piece_returned(self, head: wire.TensorHead, sent: float) -> None:
        latency_ms, now = (self._loop.time() - sent) * 1000, time.perf_counter()
        if head.deployment != self.active.deployment.id:
            return  # The figures name the parts of the deployment in use.
        hops = [
            Hop(h.part, Address(head.route[h.part]), h.queue_ms, h.compute_ms, h.bytes_out)
            for h in head.hops
        ]
        for meter in (self.meter, self.active.meter):
            meter.record_success(latency_ms, hops, now)

    def accepted(self, frame: int, token: int) -> bool:
        self.tokens += 1
        return self._answers[frame].on_token(token)

    def has_draft(self, frame: int) -> bool:
        return self._answers[frame].guess is not None and not self._has_draft_failed

    def ask_draft(self, frame: int, tokens: list[int], count: int) -> None:
        def take(done: Future[list[int]]) -> None:
            if error := done.exception():
                self._has_draft_failed = True
                log.warning("The draft has failed, so answers go on without it: %s", error)
            self._traffic.guessed([] if error else done.result())

        if guess := self._answers[frame].guess:
            guess(tokens, count).add_done_callback(
                lambda done: self._loop.call_soon_threadsafe(self.handle, take, done)
            )

    def finished(self, frame: int) -> None:
        self._answers.pop(frame).end()

    def failed(self, frame: int, error: str) -> None:
        self._answers.pop(frame).end(FrameError(error))

    def given_up(self, frame: int, crashed: Address) -> None:
        last = self.active.peers.get(crashed, crashed)
        self.failed(frame, f"nodes crashed three times during this answer, last {last}.")
