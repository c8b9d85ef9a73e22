"""What frames and sequences both need around their Traffic: a clock, meters, and deployments."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVarTuple

from ..errors import ClusterError, own_fault
from .active import ActiveDeployment
from .meter import Meter
from .schedule.dispatcher import Dispatcher
from .schedule.traffic import Traffic

log = logging.getLogger(__name__)

Ts = TypeVarTuple("Ts")


class Flow(ABC):
    def __init__(
        self, activate: Callable[["Flow"], ActiveDeployment], when_stuck: Callable[[], None]
    ) -> None:
        self.active = activate(self)
        """The one that frames are sent to."""
        self.dispatcher = Dispatcher(self.active.router, self.active.first_window)
        self.meter = Meter(warm_up=self.active.first_window)
        self.is_live = False
        self._when_stuck = when_stuck
        self._loop = asyncio.get_running_loop()
        self._draining: dict[ActiveDeployment, asyncio.Event] = {}

    @property
    @abstractmethod
    def traffic(self) -> Traffic[Any]: ...

    @property
    def capacity(self) -> int:
        return self.dispatcher.window

    @property
    def replayed(self) -> int:
        return self.dispatcher.replayed

    def handle(self, event: Callable[[*Ts], object], *arguments: *Ts) -> None:
        """Every event passes here, and is then acted on.

        After a bug, nobody knows where the frames are. They all fail, so that no caller waits for
        ever, and no node is blamed.
        """
        try:
            event(*arguments)
            self._act()
        except Exception as error:
            log.exception("The frames in flight are given up")
            self.fail_all(ClusterError(own_fault(error)))

    def switch(self, active: ActiveDeployment) -> None:
        self.active.is_serving, active.is_serving = False, True
        self.active.meter.window_changed(False, time.perf_counter())
        self.active = active
        self.handle(self.traffic.switch, active, active.first_window)

    async def drain(self, earlier: ActiveDeployment) -> None:
        """Until it has no frames in flight."""
        drained = asyncio.Event()
        self.handle(self._draining.setdefault, earlier, drained)
        try:
            await drained.wait()
        finally:
            del self._draining[earlier]

    def fail_all(self, error: Exception) -> None:
        self.traffic.drop_all()
        for drained in self._draining.values():
            drained.set()

    def close(self, error: Exception) -> None:
        self.fail_all(error)

    def sent(self, frame: int, size: int) -> None:
        now = time.perf_counter()
        self.meter.sent(size, now)
        self.active.meter.sent(size, now)

    def wake_at(self, time: float) -> None:
        self._loop.call_at(time, self.handle, self.traffic.wake)

    def _act(self) -> None:
        dispatcher = self.dispatcher
        self.traffic.act(self._loop.time())
        is_full, now = dispatcher.in_flight >= dispatcher.window, time.perf_counter()
        for meter in (self.meter, self.active.meter):
            meter.window_changed(is_full, now)
        for earlier, drained in self._draining.items():
            if not dispatcher.in_flight_by(earlier.router):
                drained.set()
        if not dispatcher.in_flight and self.traffic.is_stuck:
            self._when_stuck()
