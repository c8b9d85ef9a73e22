"""One run of one part, for one attempt."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ...core.values import INITIALIZER
from ...engine.base import CancelToken
from ...engine.part import PartRunner
from ...proto import wire_pb2 as wire
from ...proto.framing import Encoded, Tensor
from .join import JoinKey


@dataclass(frozen=True)
class LoadedPart:
    spec: wire.Part
    runner: PartRunner
    is_predictable: bool = False
    """Whether inputs of the same shapes always take it about the same time."""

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
        self.outputs: list[tuple[wire.Send, Encoded]] = []
        self.error: str | None = None
        self.hop = wire.Hop(part=key.part, arrived_s=now)
        self.token = CancelToken()

    @cached_property
    def kind(self) -> Hashable:
        """Steps of one kind can share a batch."""
        forms = ((head.name, head.pixels, *head.shape) for head in self.heads)
        return id(self.part.runner.engine), frozenset(forms)

    @property
    def output_bytes(self) -> int:
        return sum({id(tensor): len(tensor.data) for _, tensor in self.outputs}.values())

    def head_for(self, send: wire.Send) -> wire.TensorHead:
        """Carries the route on, with the timings of every part so far."""
        first = self.heads[0]
        earlier = {hop.part: hop for head in self.heads for hop in head.hops}
        return wire.TensorHead(
            deployment=first.deployment,
            attempt=first.attempt,
            oldest=first.oldest,
            route=first.route,
            taps=first.taps,
            hops=[*earlier.values(), self.hop],
            target=send.target,
            name=send.tensor,
        )

    def stays_here(self, send: wire.Send) -> bool:
        route = self.heads[0].route
        return send.target != INITIALIZER and route[send.target] == route[self.key.part]
