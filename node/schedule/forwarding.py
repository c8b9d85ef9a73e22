"""What a node does with one pipeline's tensors.

    tensors -> join -> step -> a worker runs it -> outputs go to the next hops
                 '-> refused, for want of room       '-> or the initializer hears of its error

An attempt holds room in the join buffer from its first tensor until its outputs have left. The
pieces of a sequence wait for each other between the join and the worker.
"""

from collections import deque
from collections.abc import Collection
from typing import Protocol

from ...core.values import INITIALIZER, Attempt
from ...proto import wire_pb2 as wire
from ...proto.framing import ProtocolError, Tensor, decode
from ...proto.sender import Outgoing, Sender, send_by_link
from .join import JoinBuffer, JoinKey, Outcome
from .state import SlotState, overwrites
from .step import LoadedPart, Step


class Host(Protocol):
    """What a Forwarder needs of the node around it."""

    @property
    def is_changing(self) -> bool:
        """Whether another deployment of the same pipeline is loaded here."""

    def next_hop(self, address: str) -> Sender | None:
        """None while the link is down."""

    def submit(self, step: Step) -> None:
        """Have it run, and then given to `Forwarder.finish`."""


class Forwarder:
    def __init__(
        self, address: str, initializer: Sender, joins: JoinBuffer[Tensor], host: Host
    ) -> None:
        self.parts: dict[tuple[str, int], LoadedPart] = {}
        """By deployment and index."""
        self.steps: set[Step] = set()
        """Submitted, and not yet finished."""
        self._address = address
        self._initializer = initializer
        self._joins = joins
        self._host = host
        self._states: dict[tuple[str, int, int], SlotState] = {}
        self._waiting: dict[SlotState, deque[Step]] = {}
        joins.open(self)

    def close(self) -> None:
        self._joins.close(self)
        self._cancel_unwanted()
        self.parts.clear()
        self._states.clear()

    def abandon(self, abandoned: wire.Abandoned) -> None:
        attempts = [Attempt(each.frame, each.number) for each in abandoned.attempts]
        self._joins.abandon(self, abandoned.oldest, attempts)
        self._cancel_unwanted()

    def join(self, tensor: Tensor, now: float) -> None:
        head = tensor.head
        part = self.parts.get((head.deployment, head.target))
        if part is None:
            return  # Sent before this node restarted; the initializer has replayed it.
        if len(head.route) <= part.last_target:
            raise ProtocolError("a tensor's route is too short")
        attempt = Attempt(head.attempt.frame, head.attempt.number)
        state = self._state_for(part, head) if part.spec.context else None
        key = JoinKey(self, head.deployment, head.target, attempt, head.piece.number)
        self._joins.abandon(self, head.oldest)
        outcome = self._joins.add(key, head.name, tensor, tensor.size, part.runner.inputs)
        if isinstance(outcome, dict):
            step = Step(key, part, outcome, now)
            self.steps.add(step)
            if state:
                step.state = state
                self._cancel_overwritten(step)
                self._waiting.setdefault(state, deque()).append(step)
                self._run_next(state)
            else:
                self._host.submit(step)
        else:
            self._report(outcome, attempt, part)

    def finish(self, step: Step, now: float) -> bool:
        """Whether its outputs were sent on."""
        if step.state is None:
            return self._pass_on(step, now)
        step.state.end(step.piece, succeeded=step.error is None and bool(step.outputs))
        try:
            return self._pass_on(step, now)
        finally:
            self._run_next(step.state)

    def _state_for(self, part: LoadedPart, head: wire.TensorHead) -> SlotState:
        piece = head.piece
        slot = piece.slots[head.target] if head.target < len(piece.slots) else part.slots
        if slot >= part.slots or piece.position + piece.count > part.spec.context:
            raise ProtocolError("a piece of a sequence lies outside the part's state")
        key = head.deployment, head.target, slot
        if key not in self._states:
            self._states[key] = SlotState(part.runner.state or ())
        return self._states[key]

    def _cancel_overwritten(self, step: Step) -> None:
        """A piece that corrects a wrong guess does not wait for what followed the guess."""
        self._joins.drop_earlier_pieces(step.key)
        for other in self.steps:
            if other.state is step.state and overwrites(step.piece, other.piece):
                other.token.cancel()

    def _run_next(self, state: SlotState) -> None:
        while not state.is_running and (waiting := self._waiting.get(state)):
            step = waiting.popleft()
            if not waiting:
                del self._waiting[state]
            is_wanted = self._wants(step)
            if is_wanted and state.begin(step.piece):
                self._host.submit(step)
                continue
            self.steps.remove(step)
            self._joins.release(step.key)
            if is_wanted:
                self.fail(step.key.attempt, "state lost", refused=True)

    def _pass_on(self, step: Step, now: float) -> bool:
        key = step.key
        self.steps.remove(step)
        if not self._wants(step):
            self._joins.release(key)
        elif step.error is not None:
            self._joins.release(key)
            self.fail(key.attempt, f"{self._who(step.part)}: {step.error}")
        elif refusal := self._joins.ran(key, step.output_bytes):
            self._report(refusal, key.attempt, step.part)
        else:
            self._send_on(step, now)
            return True
        return False

    def fail(self, attempt: Attempt, error: str, refused: bool = False) -> None:
        named = wire.Attempt(frame=attempt.frame, number=attempt.number)
        failure = wire.Failure(attempt=named, error=error, refused=refused)
        self._initializer.send(wire.Message(failure=failure))

    def _send_on(self, step: Step, now: float) -> None:
        own: list[Outgoing] = []
        leaving: list[Outgoing] = []
        links: list[Sender] = []
        try:
            for send, tensor in step.outputs:
                (own if step.stays_here(send) else leaving).append((step.head_for(send), tensor))
            links = send_by_link(leaving, self._link_for)
        finally:
            self._release_when_sent(step.key, links)
        for head, tensor in own:
            head.dtype, head.size, head.shape[:] = tensor.dtype, len(tensor.data), tensor.shape
            self.join(Tensor(head, decode(tensor)), now)

    def _link_for(self, head: wire.TensorHead) -> Sender | None:
        if head.target == INITIALIZER:
            return self._initializer
        return self._host.next_hop(head.route[head.target])

    def _release_when_sent(self, key: JoinKey, links: Collection[Sender]) -> None:
        left = len(links)

        def one_sent() -> None:
            nonlocal left
            left -= 1
            if not left:
                self._joins.release(key)

        if not links:
            self._joins.release(key)
        for link in links:
            link.then(one_sent)

    def _wants(self, step: Step) -> bool:
        return self._joins.wants(step.key) and not step.token.is_cancelled

    def _cancel_unwanted(self) -> None:
        for step in self.steps:
            if not self._joins.wants(step.key):
                step.token.cancel()

    def _report(self, outcome: Outcome, attempt: Attempt, part: LoadedPart) -> None:
        # During a change, room is short only until the old deployment is released.
        if outcome is Outcome.REFUSED or (outcome is Outcome.TOO_LARGE and self._host.is_changing):
            self.fail(attempt, "no room", refused=True)
        elif outcome is Outcome.TOO_LARGE:
            limit = self._joins.max_bytes / 1e6
            self.fail(
                attempt,
                f"{self._who(part)} has room for {limit:,.0f} MB of frames, and this one alone is "
                "larger. Send smaller frames, or raise its `memory` if it has one.",
            )

    def _who(self, part: LoadedPart) -> str:
        return f"role '{part.spec.name}' on {self._address}"
