"""One run of one part, for one attempt."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ...core.values import INITIALIZER, MAX_BATCH
from ...engine.base import CancelToken
from ...engine.part import PartRunner
from ...proto import wire_pb2 as wire
from ...proto.framing import Encoded, Tensor
from .join import JoinKey
from .state import SlotState


@dataclass(frozen=True)
class LoadedPart:
    spec: wire.Part
    runner: PartRunner
    is_predictable: bool = False
    """Whether inputs of the same shapes always take it about the same time."""
    slots: int = 0
    """How many sequences it has room for."""

    @cached_property
    def last_target(self) -> int:
        """The last part that a route must name."""
        return max(self.spec.index, *(send.target for send in self.spec.sends), 0)


class Step:
    """A worker takes its `inputs`, and leaves `outputs` or an `error`."""

    def __init__(
        self, key: JoinKey, part: LoadedPart, inputs: Mapping[str, Tensor], now: float
    ) -> None:
        self.key = key
        self.part = part
        self.inputs = inputs
        self.heads = [tensor.head for tensor in inputs.values()]
        self.sizes = {name: tensor.size for name, tensor in inputs.items()}
        self.outputs: list[tuple[wire.Send, Encoded]] = []
        self.error: str | None = None
        self.hop = wire.Hop(part=key.part, arrived_s=now)
        self.token = CancelToken()
        self.state: SlotState | None = None

    @property
    def piece(self) -> wire.Piece:
        return self.heads[0].piece

    @property
    def batch_size(self) -> int:
        """The most steps that it may run with, itself included."""
        return min(self.piece.batch, MAX_BATCH) if self.state else self.part.spec.batch_size

    @property
    def kind(self) -> Hashable:
        """Steps of one kind can share a batch."""
        if self.state:
            return self.key.pipeline, self.key.deployment, self.key.part
        forms = ((head.name, head.pixels, *head.shape) for head in self.heads)
        return id(self.part.runner.engine), frozenset(forms)

    @property
    def output_bytes(self) -> int:
        return sum({id(tensor): len(tensor.data) for _, tensor in self.outputs}.values())

    def head_for(self, send: wire.Send) -> wire.TensorHead:
        """Carries the route on, with the timings of every part so far."""
        head = wire.TensorHead()
        head.CopyFrom(self.heads[0])  # Several times as fast as field by field.
        head.DiscardUnknownFields()
        for other in self.heads[1:]:
            known = {hop.part for hop in head.hops}
            head.hops.extend(hop for hop in other.hops if hop.part not in known)
        head.hops.append(self.hop)
        head.target, head.name, head.pixels, head.packed_bits = send.target, send.tensor, False, 0
        return head

    def stays_here(self, send: wire.Send) -> bool:
        if send.target == INITIALIZER:
            return False
        route = self.heads[0].route
        return route[send.target] == route[self.key.part]
