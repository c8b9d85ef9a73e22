"""One run of one part, for one attempt."""

import time
from collections.abc import Callable, Mapping

from ..engine import Brake
from ..proto import wire_pb2 as wire
from ..proto.framing import Encoded, Tensor, encode
from .join import JoinKey
from .shelf import LoadedPart


class Step:
    def __init__(
        self,
        key: JoinKey,
        part: LoadedPart,
        inputs: Mapping[str, Tensor],
        done: Callable[["Step"], None],
    ) -> None:
        self.key = key
        self.part = part
        self.outputs: dict[str, Encoded] = {}
        self.error: str | None = None
        self.hop = wire.Hop(part=key.part)
        self._heads = [tensor.head for tensor in inputs.values()]
        self._inputs = inputs
        self._brake = Brake()
        self._is_cancelled = False
        self._done = done
        self._joined_at = time.perf_counter()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._brake.pull()

    def run(self) -> None:
        inputs, self._inputs = self._inputs, {}
        if self._is_cancelled:
            return
        started = time.perf_counter()
        try:
            arrays = {name: tensor.array for name, tensor in inputs.items()}
            for name, tensor in inputs.items():
                if tensor.head.pixels and self.part.normaliser:
                    arrays[name] = self.part.normaliser.run({"pixels": tensor.array})["input"]
            outputs = self.part.engine.run(arrays, self._brake)
            self.outputs = {
                send.tensor: encode(outputs[send.tensor]) for send in self.part.spec.sends
            }
        except Exception as error:  # Whatever one frame does, the next must still run.
            self.error = str(error) or type(error).__name__
            return
        self.hop.queue_ms = (started - self._joined_at) * 1000
        self.hop.compute_ms = (time.perf_counter() - started) * 1000
        self.hop.bytes_out = sum(len(self.outputs[s.tensor].data) for s in self.part.spec.sends)

    def finish(self) -> None:
        self._done(self)

    def head_for(self, send: wire.Send) -> wire.TensorHead:
        """Carries the route on, with the timings of every part so far."""
        first = self._heads[0]
        earlier = {hop.part: hop for head in self._heads for hop in head.hops}
        return wire.TensorHead(
            deployment=first.deployment,
            attempt=first.attempt,
            oldest=first.oldest,
            route=first.route,
            hops=[*earlier.values(), self.hop],
            target=send.target,
            name=send.tensor,
        )
