"""One frame, from its acceptance to its result."""

import time
from collections.abc import Iterator
from concurrent.futures import Future

from ..engine import Engine, EngineError
from ..errors import FrameError
from ..models.compiling import Compiled
from ..proto import wire_pb2 as wire
from ..proto.framing import Encoded, Tensor, encode
from ..results.result import Result
from ..results.scoring import Scoring
from ..sources.frame import Frame
from ..values import INITIALIZER, Array, Hop, Route
from .inputs import prepare


class Job:
    def __init__(
        self, number: int, frame: Frame, compiled: Compiled, future: Future[Result]
    ) -> None:
        self.number = number
        self.future = future
        self.route: Route = ()
        self._frame = frame
        self._compiled = compiled
        self._deployment = compiled.deployment
        self._inputs: dict[str, Encoded] = {}  # Kept until the result is in, for replays.
        self._are_pixels = False
        self._first_sent: float | None = None
        self._awaited = 0
        self._outputs: dict[str, Array] = {}
        self._hops: dict[int, wire.Hop] = {}

    def decode(self) -> None:
        """Blocks."""
        inputs = prepare(self._frame, self._compiled)
        self._inputs = {name: encode(array) for name, array in inputs.tensors.items()}
        self._are_pixels = inputs.are_pixels

    def begin_attempt(
        self, number: int, route: Route, oldest: int
    ) -> Iterator[tuple[wire.TensorHead, Encoded]]:
        """Forgets what earlier attempts brought back, and gives the tensors to send."""
        self.route, self._outputs, self._hops = route, {}, {}
        self._awaited = len(self._deployment.edges_into(INITIALIZER))
        self._first_sent = self._first_sent or time.perf_counter()
        for edge in self._deployment.edges_from(INITIALIZER):
            head = wire.TensorHead(
                deployment=self._deployment.id,
                attempt=wire.Attempt(frame=self.number, number=number),
                oldest=oldest,
                route=route,
                target=edge.target,
                name=edge.tensor,
                pixels=self._are_pixels,
            )
            yield head, self._inputs[edge.tensor]

    def collect(self, tensor: Tensor) -> bool:
        """Whether it was the last of the outputs."""
        self._outputs[tensor.head.name] = tensor.array
        self._hops.update((hop.part, hop) for hop in tensor.head.hops)
        return len(self._outputs) == self._awaited

    def assemble(self, assembler: Engine) -> None:
        """Blocks."""
        try:
            self._outputs = assembler.run(self._outputs)
        except EngineError as error:
            raise FrameError(f"joining the last role's shards: {error}") from None

    def result(self, scoring: Scoring, error: str | None) -> Result:
        now = time.perf_counter()
        wanted = self._deployment.outputs if error is None else {}
        return Result(
            frame=self.number,
            source=self._frame.source,
            outputs={name: self._outputs[tensor] for name, tensor in wanted.items()},
            latency_ms=(now - (self._first_sent or now)) * 1000,
            error=error,
            time=self._frame.captured,
            hops=tuple(
                Hop(part, self.route[part], hop.queue_ms, hop.compute_ms, hop.bytes_out)
                for part, hop in sorted(self._hops.items())
            ),
            scoring=scoring,
        )
