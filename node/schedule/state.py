"""What a part keeps of a sequence, and the rule that keeps it from ever being wrong in silence.

A part remembers which piece wrote each position. A piece names the one that must have written the
position before its own first. If that is so, it overwrites all from there on; if not, the state is
lost, and the initializer sends the sequence again. This serves wrong guesses, replays, a chat's
next turn and a slot's next sequence alike, so a node never has to be told to forget anything.
"""

from collections.abc import Iterable
from functools import cached_property

from ...core.values import Array, State
from ...engine.sequences import new_buffers
from ...proto import wire_pb2 as wire


def declared_state(part: wire.Part) -> list[State] | None:
    """None unless it runs sequences."""
    declared = [State(tuple(s.inputs), tuple(s.outputs), tuple(s.shape)) for s in part.state]
    return declared if part.context else None


def overwrites(piece: wire.Piece, other: wire.Piece) -> bool:
    """Whether nothing would be left of the other, which is of the same slot."""
    return other.number < piece.number and other.position >= piece.position


class SlotState:
    """Of one slot of one part of one pipeline. Its pieces run one at a time."""

    def __init__(self, declared: Iterable[State]) -> None:
        self.is_running = False
        self._declared = declared
        self._writers: list[int] = []
        self._newest = 0

    @cached_property
    def buffers(self) -> list[Array]:
        return new_buffers(self._declared)

    def begin(self, piece: wire.Piece) -> bool:
        """False if it must not run. Otherwise `end` must follow."""
        before = self._writers[piece.position - 1 : piece.position]
        if piece.number <= self._newest or (piece.position and before != [piece.after]):
            return False
        del self._writers[piece.position :]
        self._newest, self.is_running = piece.number, True
        return True

    def end(self, piece: wire.Piece, succeeded: bool) -> None:
        self.is_running = False
        if succeeded:
            self._writers += [piece.number] * piece.count
