"""Trying a link from this node, for a caller who cannot see it from where they are."""

import asyncio
from typing import Any

import grpc

from ..core.values import Address
from ..proto import wire_pb2 as wire
from ..proto.channels import REACH_TIMEOUT_S, calling
from ..proto.faults import Fault, LinkError
from ..proto.keys import Key

MOST_AT_ONCE = 64
_LONGEST_ADDRESS = 300


class Scout:
    """It sends nothing but Describe, and passes on nothing that another program may answer."""

    def __init__(self, key: Key | None) -> None:
        self._key = key
        self._places = asyncio.Semaphore(MOST_AT_ONCE)

    async def reach(
        self, target: wire.Target, context: "grpc.aio.ServicerContext[Any, Any]"
    ) -> wire.Reached:
        try:
            address = Address.parse(target.address[:_LONGEST_ADDRESS])
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        if self._places.locked():
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many checks at once")
        try:
            async with (
                self._places,
                asyncio.timeout(REACH_TIMEOUT_S),
                calling(address, self._key) as stub,
            ):
                description, round_trip_ms = await stub.timed_describe()
        except LinkError as error:
            return wire.Reached(fault=error.fault.name)
        except TimeoutError:
            # Calls have shorter limits of their own, so it was the look-up that took the time.
            fault = Fault.UNKNOWN_NAME if address.is_named else Fault.UNREACHABLE
            return wire.Reached(fault=fault.name)
        return wire.Reached(instance=description.instance, round_trip_ms=round_trip_ms)
