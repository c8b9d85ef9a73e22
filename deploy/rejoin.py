"""Whether a node that was restarted is a replica again, so that the next one may go down."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TypedDict

from ..core.values import Address
from ..errors import ClusterError
from ..proto import wire_pb2 as wire
from ..proto.channels import CONNECT_TIMEOUT_S, calling
from ..proto.faults import LinkError
from ..proto.keys import Key
from ..proto.link import RETRY_S

_LINKS_S = 4 * RETRY_S
"""In this time initializers call a node that is back, and its neighbours link up with it."""


class Use(TypedDict):
    pipelines: int
    has_parts: bool


async def use_of(nodes: Mapping[Address, Address], key: Key | None) -> dict[Address, Use]:
    """Of those that answer. `nodes` gives the address at which to call each."""
    found = {}

    async def ask(name: Address, address: Address) -> None:
        with suppress(LinkError):
            async with calling(address, key) as stub:
                answer = await stub.describe(wire.Empty(), timeout=CONNECT_TIMEOUT_S)
            found[name] = Use(pipelines=answer.pipelines, has_parts=bool(answer.parts))

    await asyncio.gather(*(ask(name, address) for name, address in nodes.items()))
    return found


async def wait_until_rejoined(
    before: Mapping[Address, Use],
    cluster: Mapping[Address, Address],
    spares: Collection[Address],
    key: Key | None,
    seconds: float,
) -> None:
    """Wait until the restarted nodes are in use as they were `before`, or their users have left."""
    if not any(use["pipelines"] for use in before.values()):
        return
    deadline = time.monotonic() + seconds
    await asyncio.sleep(_LINKS_S)
    while late := not_yet_back(before, await use_of(cluster, key), spares):
        if time.monotonic() > deadline:
            raise ClusterError(
                f"a running initializer does not use {', '.join(late)} again after {seconds:g} s, "
                "and its log says why. If it is too old for the new nodes, stop it for the "
                "upgrade. If a slice takes longer to load, add `-- -e layerline_wait=SECONDS`."
            )
        await asyncio.sleep(RETRY_S)
    await asyncio.sleep(_LINKS_S)


def not_yet_back(
    before: Mapping[Address, Use], now: Mapping[Address, Use], spares: Collection[Address]
) -> list[Address]:
    # Initializers that no node knows any more have ended, and are not waited for.
    running = max((use["pipelines"] for use in now.values()), default=0)
    late = []
    for address, earlier in before.items():
        expected, use = min(earlier["pipelines"], running), now.get(address)
        needs_parts = expected and earlier["has_parts"] and address not in spares
        if use is None or use["pipelines"] < expected or (needs_parts and not use["has_parts"]):
            late.append(address)
    return late
