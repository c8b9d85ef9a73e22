"""The calls with which `plan` and `status` measure this node and its links."""

import asyncio
import platform
from typing import Any, TypeAlias

import grpc

from ..core.values import Address
from ..engine.base import CancelToken
from ..engine.choose import installed_engines
from ..errors import ClusterError, LayerlineError
from ..proto import bandwidth
from ..proto import wire_pb2 as wire
from ..proto.channels import REACH_TIMEOUT_S, calling
from ..proto.faults import Fault, LinkError
from . import host
from .resources import Resources
from .trials import need_of, run_trial

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_LONGEST_GAUGING_S = 30.0
MAX_AT_ONCE = 64
_LONGEST_ADDRESS = 300


class MeasuringCalls:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._trial: asyncio.Future[wire.Timings] | None = None
        self._gauging = asyncio.Lock()
        self._reaching = asyncio.Semaphore(MAX_AT_ONCE)

    async def examine(self, _: wire.Empty, context: Context) -> wire.Vitals:
        return await asyncio.to_thread(self._vitals)

    async def measure(self, trial: wire.Trial, context: Context) -> wire.Timings:
        """One at a time, even if its caller has left: two would not fit, and slow each other."""
        while self._trial and not self._trial.done():
            await asyncio.wait([self._trial])
        token = CancelToken()
        self._trial = asyncio.ensure_future(asyncio.to_thread(self._run, trial, token))
        try:
            return await asyncio.shield(self._trial)
        finally:
            token.cancel()

    async def carry(self, load: wire.Load, context: Context) -> wire.Load:
        return bandwidth.answer(load)

    async def gauge(self, target: wire.Target, context: Context) -> wire.Rate:
        try:
            async with (
                asyncio.timeout(_LONGEST_GAUGING_S),
                self._gauging,
                calling(Address.parse(target.address), self._resources.key) as stub,
            ):
                return wire.Rate(megabits=(await bandwidth.gauge(stub, fetch=True)).megabits)
        except (ValueError, LinkError, TimeoutError):
            return wire.Rate()

    async def reach(self, target: wire.Target, context: Context) -> wire.Reached:
        """It sends nothing but Describe, and passes on nothing that another program may answer."""
        try:
            address = Address.parse(target.address[:_LONGEST_ADDRESS])
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        if self._reaching.locked():
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many checks at once")
        try:
            async with (
                self._reaching,
                asyncio.timeout(REACH_TIMEOUT_S),
                calling(address, self._resources.key) as stub,
            ):
                description, round_trip_ms = await stub.timed_describe()
        except LinkError as error:
            return wire.Reached(fault=error.fault.name)
        except TimeoutError:
            # Calls have shorter limits of their own, so it was the look-up that took the time.
            fault = Fault.UNKNOWN_NAME if address.is_named else Fault.UNREACHABLE
            return wire.Reached(fault=fault.name)
        return wire.Reached(instance=description.instance, round_trip_ms=round_trip_ms)

    def _vitals(self) -> wire.Vitals:
        vitals, slices, flags = host.vitals(), self._resources.slices, self._resources.flags
        vitals.own_memory, vitals.slice_memory = slices.own_bytes, slices.loaded_bytes
        vitals.memory_limit, vitals.device = flags.memory or 0, flags.device or ""
        vitals.engine, vitals.engines[:] = flags.engine or "", installed_engines()
        threads = f" {flags.threads} threads" if flags.threads else ""
        vitals.hardware = f"{platform.machine()} {host.capacity()}{threads}"
        return vitals

    def _run(self, trial: wire.Trial, token: CancelToken) -> wire.Timings:
        resources, settings = self._resources, trial.settings
        spec = resources.spec_for(settings)
        try:
            arithmetic = resources.require(spec)
        except LayerlineError as error:
            return wire.Timings(error=str(error), is_unusable=True)
        if not (trial.graph or trial.sends):
            return wire.Timings(arithmetic=arithmetic)
        try:
            with resources.slices.free_bytes(resources.memory_for(settings)) as free:
                if need_of(trial, spec) > free:
                    raise ClusterError("it has no room for it.")
                return run_trial(trial, spec, resources.cache.store.folder, token)
        except Exception as error:  # Whatever a graph does with made-up values, the node goes on.
            return wire.Timings(error=str(error) or type(error).__name__)
        finally:
            host.return_free_memory()
