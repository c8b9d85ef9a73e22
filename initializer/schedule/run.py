"""One attempt at a sequence: what it has sent, and what it makes of each piece that returns."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.values import Attempt
from ...proto import wire_pb2 as wire
from .sequence import Sequence
from .slots import Slot, Slots
from .traffic import Target


class Piece(NamedTuple):
    number: int
    start: int
    stop: int
    sent: float


class Sampled(NamedTuple):
    token: int
    guess: int | None


@dataclass(eq=False)
class Run:
    attempt: Attempt
    sequence: Sequence
    target: Target
    slots: Slots
    slot: Slot
    piece_size: int
    """For its prompt, while no other sequence is being answered."""
    in_flight: deque[Piece] = field(default_factory=deque)
    guesses: list[int] = field(default_factory=list)
    """Of the tokens after the sequence's own, whether or not they have been sent."""
    asked_at: tuple[int, int] | None = None
    """The `mark` at which the draft was last asked."""

    @property
    def tokens(self) -> list[int]:
        return self.sequence.tokens + self.guesses

    @property
    def mark(self) -> tuple[int, int]:
        """It changes when there is something new to guess from."""
        return len(self.sequence.tokens), len(self.guesses)

    @property
    def sent(self) -> int:
        """How many tokens the slot will hold once the pieces in flight have run."""
        return self.in_flight[-1].stop if self.in_flight else len(self.slot.tokens)

    @property
    def unread(self) -> int:
        """Tokens of a prompt or a replay that the nodes are not yet known to hold."""
        return len(self.sequence.tokens) - 1 - len(self.slot.tokens)

    @property
    def is_answering(self) -> bool:
        """Or about to, as all of its prompt has been sent."""
        return not self.unread or self.sent >= len(self.sequence.tokens)

    @property
    def stages(self) -> int:
        """That can work at once."""
        return len(set(self.slot.route))

    def add_piece(self, number: int, stop: int, batch: int, now: float) -> wire.Piece:
        start, writers = self.sent, self.slot.writers
        after = self.in_flight[-1].number if self.in_flight else writers[-1] if start else 0
        self.in_flight.append(Piece(number, start, stop, now))
        return wire.Piece(
            number=number,
            after=after,
            position=start,
            count=stop - start,
            slots=self.slot.numbers,
            batch=batch,
        )

    def take_guesses(self, basis: list[int], guesses: list[int]) -> None:
        """The text may have gone on, or gone otherwise, since the draft was asked."""
        known, guessed = self.tokens, basis + guesses
        if guessed[: len(known)] != known:
            return
        for token in guessed[len(known) :]:
            if self.sequence.ends_with(self.tokens):
                return
            self.guesses.append(token)

    def accept(self, sampled: list[int]) -> Iterator[Sampled]:
        """Takes the oldest piece's result. It yields each token once the sequence has it."""
        piece, tokens, slot = self.in_flight.popleft(), self.sequence.tokens, self.slot
        for position, token in zip(range(piece.start, piece.stop), sampled, strict=True):
            slot.tokens.append(tokens[position])
            slot.writers.append(piece.number)
            if position + 1 < len(tokens):
                continue
            tokens.append(token)
            guess = self.guesses.pop(0) if self.guesses else None
            yield Sampled(token, guess)
            if guess != token:
                self.guesses.clear()
                self.in_flight.clear()
                return
