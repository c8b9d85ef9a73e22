"""Looking at a pipeline's frames, for as long as a page keeps asking."""

import asyncio
import base64
import time
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from typing import Any

from ...core.values import Digest
from ...initializer.pipeline import Pipeline
from ...results.record import as_record
from ...results.result import Result
from ...sources.frame import Frame, MonitorSample
from .heat import Cut, cuts_of, heat_map
from .rates import Rates

LINGER_S = 5.0
"""How long a page counts as watching after it last asked."""

_SAMPLE_EVERY_S = 0.5
_MEMORY_EVERY_S = 2.0
_TOP_K = 5


@dataclass(frozen=True)
class SampledFrame:
    """A frame that has its result."""

    result: Result
    sample: MonitorSample

    def record(self, cut: Cut | None) -> dict[str, Any]:
        """Blocks."""
        return {
            "result": as_record(self.result, _TOP_K),
            "picture": self._jpeg,
            "size": self.sample.size,
            "heat": cut and heat_map(cut, self.sample.sketches),
        }

    @cached_property
    def _jpeg(self) -> str | None:
        if self.sample.picture is None:
            return None
        self.sample.picture.save(file := BytesIO(), "JPEG", quality=80)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


class Watch:
    """It hooks into the pipeline when it is made, and leaves nothing there once it is closed."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.rates = Rates()
        self.latest: SampledFrame | None = None
        self.asked_at = time.monotonic()
        self._wanted: dict[str, float] = {}
        self._cuts: tuple[Digest, dict[str, Cut]] = ("", {})
        self._next_sample = 0.0
        self._measuring = asyncio.create_task(self._measure_memory())
        pipeline.frame_hook = self._sample

    def close(self) -> None:
        self.pipeline.frame_hook = None
        self._measuring.cancel()

    @property
    def cuts(self) -> dict[str, Cut]:
        compiled = self.pipeline.compiled
        if self._cuts[0] != compiled.deployment.id:
            self._cuts = compiled.deployment.id, cuts_of(compiled)
        return self._cuts[1]

    def choose(self, tensor: str | None) -> Cut | None:
        """The cut of that name, or else the first. Its tensor is sketched from now on."""
        cut = self.cuts.get(tensor or "") or next(iter(self.cuts.values()), None)
        if cut:
            self._wanted[cut.tensor] = time.monotonic()
        return cut

    async def run_private(self, frame: Frame, cut: Cut | None) -> SampledFrame:
        """A frame of the page's own, which is not shown to other pages."""
        sample = MonitorSample(cut.taps if cut else ())
        result = self.pipeline.submit(replace(frame, sample=sample))
        return SampledFrame(await asyncio.wrap_future(result), sample)

    def _sample(self, frame: Frame, result: Future[Result]) -> Frame:
        now = time.monotonic()
        if frame.sample or now < self._next_sample:
            return frame
        self._next_sample, cuts = now + _SAMPLE_EVERY_S, self.cuts
        self._wanted = {name: at for name, at in self._wanted.items() if now - at < LINGER_S}
        sample = MonitorSample(
            [tap for name in self._wanted if name in cuts for tap in cuts[name].taps]
        )
        result.add_done_callback(lambda done: self._show(done, sample))
        return replace(frame, sample=sample)

    def _show(self, done: Future[Result], sample: MonitorSample) -> None:
        if done.exception():
            return
        result = done.result()
        if self.latest is None or self.latest.result.frame < result.frame:
            self.latest = SampledFrame(result, sample)

    async def _measure_memory(self) -> None:
        while True:
            await self.pipeline.active.measure_memory()
            await asyncio.sleep(_MEMORY_EVERY_S)


class Watches:
    """One for each pipeline that some page shows."""

    def __init__(self) -> None:
        self._open: dict[Pipeline, Watch] = {}

    def of(self, pipeline: Pipeline) -> Watch:
        if pipeline not in self._open:
            self._open[pipeline] = Watch(pipeline)
            self._close_when_forgotten(pipeline)
        self._open[pipeline].asked_at = time.monotonic()
        return self._open[pipeline]

    def _close_when_forgotten(self, pipeline: Pipeline) -> None:
        left = self._open[pipeline].asked_at + LINGER_S - time.monotonic()
        if left > 0:
            asyncio.get_running_loop().call_later(left, self._close_when_forgotten, pipeline)
        else:
            self._open.pop(pipeline).close()
