"""Asking nodes how they are, and whether they reach each other."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import grpc

from ...core.values import DEFAULT_ENGINE, Address
from ...proto import wire_pb2 as wire
from ...proto.channels import CONNECT_TIMEOUT_S, REACH_TIMEOUT_S, Stub, calling
from ...proto.faults import Fault, LinkError
from ...proto.keys import Key
from ...proto.version import OURS, incompatibility, too_old
from .topology import Link

_FIRST_MINOR_WITH_CHECKS = 1
_LOADING_TIMEOUT_S = 60.0
"""For an engine's or a GPU's libraries, from an SD card."""
# Each is a TLS handshake. With hundreds at once, nodes that share a machine answer too late, and
# sound links are taken for broken ones.
LINKS_AT_ONCE = 24
_LINKS_AT_ONCE_FROM_A_NODE = 8


@dataclass(frozen=True)
class Answer:
    description: wire.Description
    round_trip_ms: float
    vitals: wire.Vitals | None = None

    @property
    def can_check_links(self) -> bool:
        return self.description.version.minor >= _FIRST_MINOR_WITH_CHECKS


async def probe(addresses: Iterable[Address], key: Key | None) -> list[Answer | LinkError]:
    return await asyncio.gather(*(_probe(address, key) for address in addresses))


async def _probe(address: Address, key: Key | None) -> Answer | LinkError:
    vitals = None
    try:
        async with calling(address, key) as stub:
            description, round_trip_ms = await stub.timed_describe()
            with suppress(grpc.aio.AioRpcError):  # An older node, or a sensor that hangs.
                vitals = await stub.examine(wire.Empty(), timeout=CONNECT_TIMEOUT_S)
    except LinkError as error:
        return error
    if problem := incompatibility(description.version, OURS):
        return LinkError(Fault.OTHER_VERSION, problem)
    return Answer(description, round_trip_ms, vitals)


async def try_settings(
    address: Address, answer: Answer, settings: wire.Assignment, key: Key | None
) -> str | LinkError:
    """How the node would compute floats with them, or why it could not compute at all."""
    if refusal := too_old(answer.description.version, settings):
        return refusal
    own = answer.vitals or wire.Vitals()
    engine, device = own.engine or settings.engine, own.device or settings.device
    if engine in ("", DEFAULT_ENGINE) and device in ("", "cpu"):
        return "float32"
    try:
        async with calling(address, key) as stub:
            tried = await stub.measure(wire.Trial(settings=settings), timeout=_LOADING_TIMEOUT_S)
    except LinkError as error:
        return error
    if tried.is_unusable:
        return LinkError(Fault.CANNOT_PREPARE, tried.error)
    return tried.arithmetic or "float32"


async def probe_links(
    links: Iterable[Link], answers: Mapping[Address, Answer], key: Key | None
) -> dict[Link, float | Fault]:
    """Each link's round trip in ms, or its fault. One that cannot be checked is left out."""
    by_source: dict[Address, list[Link]] = defaultdict(list)
    for link in links:
        if link.source in answers and link.target in answers:
            by_source[link.source].append(link)
    outcomes: dict[Link, float | Fault] = {}
    places = asyncio.Semaphore(LINKS_AT_ONCE)

    async def check(stub: Stub, link: Link, turns: asyncio.Semaphore) -> None:
        with suppress(grpc.aio.AioRpcError):
            async with turns, places:
                reached = await stub.reach(
                    wire.Target(address=link.target), timeout=REACH_TIMEOUT_S + CONNECT_TIMEOUT_S
                )
            outcomes[link] = _outcome(reached, answers[link.target])

    async def check_from(source: Address) -> None:
        turns = asyncio.Semaphore(_LINKS_AT_ONCE_FROM_A_NODE)
        with suppress(LinkError):
            async with calling(source, key) as stub:
                await asyncio.gather(*(check(stub, link, turns) for link in by_source[source]))

    await asyncio.gather(*(check_from(node) for node in by_source if answers[node].can_check_links))
    return outcomes


def _outcome(reached: wire.Reached, expected: Answer) -> float | Fault:
    if reached.fault:
        # A later release may know of faults that this one does not.
        return Fault.__members__.get(reached.fault, Fault.UNREACHABLE)
    if reached.instance != expected.description.instance:
        return Fault.STRANGER
    return reached.round_trip_ms
