"""One initializer's use of the nodes for one model: frames in, results out.

It lives on one event loop. Only `submit` may be called from other threads.
"""

import asyncio
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from ..cluster.config import Config
from ..errors import ClusterError
from ..models.compile.compiler import Compiled
from ..results.result import Result
from ..results.tasks.choose import scoring_for
from ..results.tasks.scoring import Scoring
from ..sources.frame import Frame
from .active import Crew
from .changeover import change_over
from .frames import Traffic
from .meter import Meter
from .nodes.group import DEFAULT_WAIT_S, Roster
from .stats import Stats


class Pipeline:
    def __init__(
        self,
        compiled: Compiled,
        config: Config,
        *,
        window: int | None = None,
        wait: float = DEFAULT_WAIT_S,
        first_frame: int = 0,
    ) -> None:
        self.onlooker: Callable[[Frame, Future[Result]], Frame] | None = None
        """The monitor's, while it is watched. It sees each frame, and gives the one to send."""
        self._loop = asyncio.get_running_loop()
        self._fixed_window = window
        self._names = map(f"{uuid.uuid4().hex}/{{}}".format, count(1))
        self._crews: list[Crew] = []
        self._scored: tuple[object, Scoring] | None = None
        self._earlier_faults = 0
        self._changes = 0
        self._changing = asyncio.Lock()
        self._hopes = 0
        self._rescue: asyncio.Task[None] | None = None
        self._running = self._is_closed = False
        self._traffic = Traffic(
            lambda traffic: self._hire(traffic, compiled, config, wait),
            self._when_stuck,
            window,
            first_frame,
        )

    @property
    def crew(self) -> Crew:
        """The deployment in use, on its nodes. Each change replaces it."""
        return self._traffic.crew

    @property
    def compiled(self) -> Compiled:
        return self._traffic.crew.compiled

    @property
    def config(self) -> Config:
        """The one in use, with its roles and addresses."""
        return self._traffic.crew.config

    @property
    def roster(self) -> Roster:
        return self._traffic.crew.roster

    @property
    def meter(self) -> Meter:
        return self._traffic.meter

    @property
    def is_live(self) -> bool:
        """Whether its frames come from a camera, and so grow old if they wait."""
        return self._traffic.is_live

    @is_live.setter
    def is_live(self, is_live: bool) -> None:
        self._traffic.is_live = is_live

    @property
    def window(self) -> int:
        return self._traffic.dispatcher.window

    @property
    def window_is_fixed(self) -> bool:
        return self._fixed_window is not None

    @property
    def in_flight(self) -> int:
        return self._traffic.dispatcher.in_flight

    @property
    def replayed(self) -> int:
        return self._traffic.dispatcher.replayed

    @property
    def places(self) -> int:
        """Results that a reader should leave room for. It may change at any time.

        With files, that keeps the window full while frames decode ahead, and while results wait
        for an earlier, slower one. No live frame is taken ahead.
        """
        return self._traffic.places

    @property
    def has_route(self) -> bool:
        return self._traffic.crew.has_route

    async def start(self) -> None:
        """Returns once frames can flow. `close` must follow, even if this raises."""
        first = self._traffic.crew
        try:
            await first.prepare()
            first.is_serving = first is self._traffic.crew
        except ClusterError:
            async with self._changing:  # A change may get round the node that is missing.
                if first is self._traffic.crew:
                    raise
        self._running = not self._is_closed

    async def close(self) -> None:
        self._running, self._is_closed = False, True
        if self._rescue:
            self._rescue.cancel()
        self._traffic.close(
            ClusterError("the cluster was closed before this frame had its result.")
        )
        await asyncio.gather(*(crew.close() for crew in self._crews))

    def submit(self, frame: Frame) -> Future[Result]:
        """Never waits, so callers must bound what they submit.

        A bad frame gives a Result with an error. The future raises only if the cluster fails.
        """
        result: Future[Result] = Future()
        result.set_running_or_notify_cancel()
        self._loop.call_soon_threadsafe(self._accept, frame, result)
        return result

    async def change(self, compiled: Compiled, config: Config, wait: float | None = None) -> None:
        """Go on with another deployment of the same model. Returns once the old one is released.

        If the new one cannot be prepared, this raises ClusterError and the old one goes on.
        `wait` is how long to wait for the new one's nodes, if not as long as for any other.
        """

        def hire(compiled: Compiled, config: Config) -> Crew:
            if self._is_closed:
                raise ClusterError("the cluster is closed.")
            patience = self.roster.wait if wait is None else wait
            return self._hire(self._traffic, compiled, config, patience)

        async with self._changing:
            with self.expecting_a_change():
                await change_over(self._traffic, hire(compiled, config), hire)
            self._changes += 1

    @contextmanager
    def expecting_a_change(self) -> Iterator[None]:
        """Meanwhile, frames that have no route are not given up."""
        self._hopes += 1
        try:
            yield
        finally:
            self._hopes -= 1

    def relocate(self, config: Config) -> None:
        """Go on with the same roles at these addresses. Not for a config with spares."""
        self._traffic.crew.relocate(config)

    async def stats(self) -> Stats:
        crew = self._traffic.crew
        nodes = await crew.node_stats()
        latest = crew.meter.stats(nodes, self.window, crew.journal.faults)
        faults = self._earlier_faults + sum(each.journal.faults for each in self._crews)
        return replace(
            self.meter.stats(nodes, self.window, faults),
            replayed=self.replayed,
            window_is_fixed=self.window_is_fixed,
            changes=self._changes,
            since_change=latest if latest.frames != self.meter.frames else None,
        )

    def _hire(self, traffic: Traffic, compiled: Compiled, config: Config, wait: float) -> Crew:
        for gone in [crew for crew in self._crews if crew.roster.is_closed]:
            self._earlier_faults += gone.journal.faults
            self._crews.remove(gone)
        name = next(self._names)
        scoring = self._scoring(compiled, config)
        crew = Crew(
            compiled, config, scoring, traffic, name=name, window=self._fixed_window, wait=wait
        )
        self._crews.append(crew)
        return crew

    def _scoring(self, compiled: Compiled, config: Config) -> Scoring:
        """Made anew only if it would differ, as making it may log a warning."""
        outputs = compiled.deployment.outputs
        basis = (outputs, compiled.scores, compiled.labels, config.min_score, config.classes)
        if self._scored is None or self._scored[0] != basis:
            self._scored = basis, scoring_for(compiled, config)
        return self._scored[1]

    def _accept(self, frame: Frame, result: Future[Result]) -> None:
        if self._running:
            self._traffic.accept(self.onlooker(frame, result) if self.onlooker else frame, result)
        else:
            result.set_exception(ClusterError("the cluster is closed, so it takes no more frames."))

    def _when_stuck(self) -> None:
        if self._running and not self._rescue:
            self._rescue = asyncio.create_task(self._wait_for_route())

    async def _wait_for_route(self) -> None:
        try:
            while self._traffic.is_stuck:
                await self._wait_for(self.roster)
        except Exception as error:
            self._traffic.fail_all(error)
        finally:
            self._rescue = None

    async def _wait_for(self, roster: Roster) -> None:
        await roster.wait_until(
            lambda _: roster is not self.roster or not self._traffic.is_stuck,
            has_hope=lambda: self._hopes > 0,
        )
