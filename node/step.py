"""One run of one part, for one attempt."""

import logging
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache

from ..core.values import INITIALIZER, Array, Tensors
from ..engine.base import CancelToken
from ..proto import wire_pb2 as wire
from ..proto.framing import Encoded, Tensor, encode, packed
from ..proto.sketches import sketches
from .schedule.join import JoinKey
from .slices import LoadedPart

log = logging.getLogger(__name__)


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
        self.outputs: list[tuple[wire.Send, Encoded]] = []
        self.error: str | None = None
        self.hop = wire.Hop(part=key.part, arrived_s=time.perf_counter())
        self._heads = [tensor.head for tensor in inputs.values()]
        self._inputs = inputs
        self._arrays: dict[str, Array] = {}
        self._cancel = CancelToken()
        self._is_cancelled = False
        self._done = done

    @property
    def kind(self) -> Hashable:
        """Steps of one kind can share a batch."""
        forms = ((head.name, head.pixels, *head.shape) for head in self._heads)
        return id(self.part.runner.engine), frozenset(forms)

    @property
    def output_bytes(self) -> int:
        return sum({id(tensor): len(tensor.data) for _, tensor in self.outputs}.values())

    def cancel(self) -> None:
        self._is_cancelled = True
        self._cancel.cancel()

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
            taps=first.taps,
            hops=[*earlier.values(), self.hop],
            target=send.target,
            name=send.tensor,
        )

    def stays_here(self, send: wire.Send) -> bool:
        route = self._heads[0].route
        return send.target != INITIALIZER and route[send.target] == route[self.key.part]

    @staticmethod
    def run_together(steps: Sequence["Step"]) -> None:
        """Blocks, and never raises."""
        live = [step for step in steps if step._take_inputs()]
        started = time.perf_counter()
        outputs = _as_one_batch(live[0].part, [s._arrays for s in live]) if len(live) > 1 else None
        batch_ms = _ms_since(started)
        for number, step in enumerate(live):
            try:
                if outputs:
                    step.hop.batch, step.hop.compute_ms = len(live), batch_ms
                step._give_outputs(outputs[number] if outputs else step._run_alone())
            except Exception as error:
                step._fail(error)
            step._arrays = {}

    def _take_inputs(self) -> bool:
        inputs, self._inputs = self._inputs, {}
        if self._is_cancelled:
            return False
        started, part = time.perf_counter(), self.part
        try:
            arrays = {name: tensor.unpacked() for name, tensor in inputs.items()}
            pixels = [name for name, tensor in inputs.items() if tensor.head.pixels]
            self._arrays = part.runner.prepare(arrays, pixels)
        except Exception as error:
            self._fail(error)
        self.hop.codec_ms = _ms_since(started)
        return self.error is None

    def _run_alone(self) -> dict[str, Array]:
        started = time.perf_counter()
        [outputs] = self.part.runner.compute([self._arrays], self._cancel)
        self.hop.batch, self.hop.compute_ms = 1, _ms_since(started)
        return outputs

    def _give_outputs(self, arrays: Tensors) -> None:
        started, hop = time.perf_counter(), self.hop
        if taps := self._heads[0].taps:
            hop.sketches.extend(sketches(arrays, taps))
        arrays = self.part.runner.quantise(arrays)
        forms: dict[tuple[str, int], Encoded] = {}
        for send in self.part.spec.sends:
            stays = self.stays_here(send)
            name, bits = form = send.tensor, 0 if stays else send.packed_bits
            if form not in forms:
                forms[form] = packed(encode(arrays[name]), bits)
            self.outputs.append((send, forms[form]))
            hop.bytes_out += 0 if stays else len(forms[form].data)
        hop.codec_ms += _ms_since(started)
        hop.queue_ms = max(_ms_since(hop.arrived_s) - hop.codec_ms - hop.compute_ms, 0)

    def _fail(self, error: Exception) -> None:
        """Whatever one frame does, the others must still run."""
        self.error = str(error) or type(error).__name__


def _as_one_batch(part: LoadedPart, frames: list[Tensors]) -> list[dict[str, Array]] | None:
    """None if it fails. Running the frames one by one then finds the one at fault."""
    try:
        return part.runner.compute(frames)
    except Exception as error:
        _warn_once(f"A batch of {part.spec.name} failed, so its frames run apart: {error}")
        return None


@lru_cache(maxsize=32)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _ms_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000
