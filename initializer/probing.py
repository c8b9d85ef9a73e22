"""Asking nodes how they are."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass

from ..proto import wire_pb2 as wire
from ..proto.channels import CONNECT_TIMEOUT_S, calling
from ..proto.faults import Fault, LinkError
from ..proto.keys import Key
from ..proto.version import OURS, incompatibility
from ..values import Address


@dataclass(frozen=True)
class Answer:
    description: wire.Description
    round_trip_ms: float


async def probe(addresses: Iterable[Address], key: Key | None) -> list[Answer | LinkError]:
    return await asyncio.gather(*(_probe(address, key) for address in addresses))


async def _probe(address: Address, key: Key | None) -> Answer | LinkError:
    try:
        async with calling(address, key) as stub:
            # The first call pays for connecting.
            await stub.describe(wire.Empty(), timeout=CONNECT_TIMEOUT_S)
            started = time.perf_counter()
            description = await stub.describe(wire.Empty(), timeout=CONNECT_TIMEOUT_S)
            round_trip_ms = (time.perf_counter() - started) * 1000
    except LinkError as error:
        return error
    if problem := incompatibility(description.version, OURS):
        return LinkError(Fault.OTHER_VERSION, problem)
    return Answer(description, round_trip_ms)
