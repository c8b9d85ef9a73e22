"""Joining a part's inputs by frame.

A node never makes a stream wait for room: the tensor that would free room could be next in that
very stream. It reserves room at an attempt's first tensor or refuses the attempt, and the
initializer sends the frame again, with fewer others beside it.
"""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from ...core.values import Attempt

T = TypeVar("T")


class JoinKey(NamedTuple):
    pipeline: Hashable
    deployment: str
    part: int
    attempt: Attempt
    piece: int = 0

    def shares_attempt(self, other: "JoinKey") -> bool:
        return (self.pipeline, self.attempt) == (other.pipeline, other.attempt)


class Outcome(Enum):
    WAITING = auto()
    """Kept until the part's other inputs are here."""
    UNWANTED = auto()
    """Dropped: its attempt was abandoned or refused."""
    REFUSED = auto()
    """There is no room now."""
    TOO_LARGE = auto()
    """There would be no room even on an idle node."""


@dataclass
class _Held(Generic[T]):
    items: dict[str, T]
    size: int = 0
    reserved: int = 0
    joined: bool = False


@dataclass
class _PipelineState:
    """What one pipeline no longer wants, and what its frames have been seen to need."""

    oldest: int = 0
    abandoned: dict[int, int] = field(default_factory=dict)
    sizes: dict[tuple[str, int], int] = field(default_factory=dict)


class JoinBuffer(Generic[T]):
    """Holds room for an attempt from its first tensor until `release`."""

    def __init__(self, max_frames: int, max_bytes: int) -> None:
        self.max_frames = max_frames
        self.max_bytes = max_bytes
        self.bytes = 0
        self._held: dict[JoinKey, _Held[T]] = {}
        self._pipelines: dict[Hashable, _PipelineState] = {}

    def __len__(self) -> int:
        return len(self._held)

    def open(self, pipeline: Hashable) -> None:
        self._pipelines[pipeline] = _PipelineState()

    def close(self, pipeline: Hashable) -> None:
        del self._pipelines[pipeline]
        self._drop_unwanted()

    def wants(self, key: JoinKey) -> bool:
        state = self._pipelines.get(key.pipeline)
        frame, number = key.attempt
        return (
            state is not None and frame >= state.oldest and number > state.abandoned.get(frame, -1)
        )

    def add(
        self, key: JoinKey, name: str, item: T, size: int, needed: Collection[str]
    ) -> dict[str, T] | Outcome:
        """Returns the part's inputs once `needed` are all here. `release` must follow then."""
        held = self._held.get(key) or _Held({})
        if not self.wants(key) or held.joined or name in held.items or name not in needed:
            return Outcome.UNWANTED
        sizes, part = self._pipelines[key.pipeline].sizes, (key.deployment, key.part)
        size += held.size
        complete = len(held.items) + 1 == len(needed)
        # Reserve for the inputs yet to come, or two half-joined frames could block each other.
        reserve = size if complete else max(size, sizes.get(part, 0))
        if refusal := self._take_room(key, held, size, reserve):
            sizes[part] = reserve if refusal is Outcome.REFUSED else 0
            return refusal
        held.items[name] = item
        if not complete:
            return Outcome.WAITING
        sizes[part] = size
        items, held.items, held.joined = held.items, {}, True
        return items

    def ran(self, key: JoinKey, output_bytes: int) -> Outcome | None:
        """The outputs take the inputs' room until they are sent. A refusal releases it."""
        refusal = self._take_room(key, self._held[key], output_bytes, output_bytes)
        if refusal:
            self.release(key)
        return refusal

    def release(self, key: JoinKey) -> None:
        self.bytes -= self._held.pop(key).reserved

    def abandon(self, pipeline: Hashable, oldest: int, attempts: Iterable[Attempt] = ()) -> None:
        """These attempts are not wanted, nor earlier ones, nor any of a frame before `oldest`."""
        state = self._pipelines[pipeline]
        if oldest <= state.oldest and not attempts:
            return
        state.oldest = max(state.oldest, oldest)
        if not (attempts or state.abandoned or self._held):
            return
        abandoned = dict(state.abandoned)
        for frame, number in attempts:
            abandoned[frame] = max(number, abandoned.get(frame, -1))
        state.abandoned = {frame: n for frame, n in abandoned.items() if frame >= state.oldest}
        self._drop_unwanted()

    def drop_earlier_pieces(self, joined: JoinKey) -> None:
        """Links keep their order, so the inputs that those still lack were cancelled."""
        for key, held in list(self._held.items()):
            if not held.joined and key.piece < joined.piece and key[:-1] == joined[:-1]:
                self.release(key)

    def _take_room(self, key: JoinKey, held: _Held[T], size: int, reserve: int) -> Outcome | None:
        if not self._has_room(key, reserve):
            others = {other: theirs for other, theirs in self._held.items() if other != key}
            own = [theirs for other, theirs in others.items() if other.shares_attempt(key)]
            # Room that is joined frees itself, once its part has run and sent. So does that of a
            # sequence's other pieces.
            stuck = (
                theirs.size
                for other, theirs in others.items()
                if other.shares_attempt(key) and other.piece == key.piece and not theirs.joined
            )
            if size + sum(stuck) > self.max_bytes:
                return self._refuse(key, Outcome.TOO_LARGE)
            if len(others) > len(own):
                return self._refuse(key, Outcome.REFUSED)
            # The attempt is alone here: sending it again would change nothing.
            for theirs in own:
                self._reserve(theirs, theirs.size)
            reserve = size
        self._held[key] = held
        self._reserve(held, reserve)
        held.size = size
        return None

    def _has_room(self, key: JoinKey, reserve: int) -> bool:
        if (held := self._held.get(key)) is None:
            return len(self._held) < self.max_frames and self.bytes + reserve <= self.max_bytes
        return reserve <= held.reserved or self.bytes - held.reserved + reserve <= self.max_bytes

    def _reserve(self, held: _Held[T], reserve: int) -> None:
        self.bytes += reserve - held.reserved
        held.reserved = reserve

    def _refuse(self, key: JoinKey, outcome: Outcome) -> Outcome:
        self.abandon(key.pipeline, 0, [key.attempt])
        return outcome

    def _drop_unwanted(self) -> None:
        for key in [k for k, held in self._held.items() if not held.joined and not self.wants(k)]:
            self.release(key)
