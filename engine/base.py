"""What Layerline needs of a runtime: named arrays in, named arrays out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..core.values import DEFAULT_ENGINE, Array, Tensors
from ..errors import LayerlineError


class EngineError(LayerlineError):
    """The runtime refused a graph or its inputs."""


@dataclass(frozen=True)
class EngineSpec:
    """What computes a graph, and on what. Nodes share a loaded slice only under equal specs."""

    threads: int = 0
    """0 takes every core."""
    device: str = "cpu"
    """`cpu` or `gpu:N`."""
    engine: str = DEFAULT_ENGINE
    half: bool = False
    """Whether float32 may be computed in 16 bits, where the engine and the processor can."""


class CancelToken:
    """Lets another thread end a run, at the next operator."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._stop: Callable[[], None] | None = None

    @classmethod
    def of_all(cls, tokens: Sequence["CancelToken"]) -> "CancelToken":
        """For a run that several wait for: it is cancelled once all of them are."""
        shared, waiting = cls(), set(range(len(tokens)))
        for number, token in enumerate(tokens):

            def leave(number: int = number) -> None:
                waiting.discard(number)
                if not waiting:
                    shared.cancel()

            token.on_cancel(leave)
        return shared

    def cancel(self) -> None:
        self.is_cancelled = True
        if stop := self._stop:
            stop()

    def on_cancel(self, stop: Callable[[], None]) -> None:
        """Replaces any earlier `stop`. It is called at once if the token is cancelled already."""
        self._stop = stop
        if self.is_cancelled:
            stop()


class Engine(Protocol):
    """One loaded graph. To add a runtime, see choose.py."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def run(self, tensors: Tensors, cancel: CancelToken | None = None) -> dict[str, Array]:
        """Ignores tensors that the graph does not read. Raises EngineError, if cancelled too."""

    def run_in_place(
        self,
        tensors: Tensors,
        updates: Mapping[str, str],
        fresh: Sequence[str],
        cancel: CancelToken | None = None,
    ) -> dict[str, Array]:
        """Returns the `fresh` outputs. Those in `updates` overwrite the inputs they map to."""

    def end_profile(self, skipped_runs: int) -> dict[str, float]:
        """Each operator's mean ms in the later runs. For one that was opened with `profile`."""

    def close(self) -> None:
        """Frees the graph's memory now, whatever still refers to this object."""
