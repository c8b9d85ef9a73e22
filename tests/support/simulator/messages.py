"""What proto/wire.proto carries, as far as recovery depends on it."""

from typing import NamedTuple

from layerline.core.values import Address, Attempt, Route
from layerline.proto.faults import Fault

from .scenario import Frame, Layout


class Tensor(NamedTuple):
    attempt: Attempt
    oldest: int
    route: Route
    source: int
    """The part that made it, which serves as its name."""
    target: int
    size: int
    frame: Frame
    """Stands for the values in it, which may make a part fail."""
    made_from: frozenset[tuple[str, Attempt]]
    """The pipeline and attempt of all data that went into it. Only the referee looks."""


class Assignment(NamedTuple):
    layout: Layout
    parts: tuple[int, ...]
    next_hops: tuple[Address, ...]


class Prepared(NamedTuple):
    pass


class Abandoned(NamedTuple):
    attempts: list[Attempt]
    oldest: int


class LinkState(NamedTuple):
    address: Address
    fault: Fault | None


class Refusal(NamedTuple):
    attempt: Attempt


class Failure(NamedTuple):
    attempt: Attempt
    part: int
    too_large: bool
