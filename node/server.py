"""A node, from listening to stopping."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from ..cluster.config import HostSettings
from ..core.values import Address
from ..errors import ConfigError
from ..proto import wire_pb2 as wire
from ..proto.channels import SERVICE, new_server
from ..proto.keys import Key
from .cache import SliceCache
from .ports import listen
from .resources import Resources
from .service import Service
from .worker import chore_pool

log = logging.getLogger(__name__)

_GOODBYE_S = 1.0


@asynccontextmanager
async def serving(
    addresses: Sequence[Address],
    cache: SliceCache,
    flags: HostSettings,
    key: Key | None = None,
    *,
    insecure: bool = False,
) -> AsyncIterator[Address]:
    """Serve on the first of the addresses that is this host's and free, and give that address."""
    exposed = [address for address in addresses if not address.is_loopback]
    if exposed and key is None and not insecure:
        raise ConfigError(
            f"without a key, anyone who can reach {exposed[0]} could use this node. Make a key "
            "with `layerline keygen cluster.key`, copy it to every machine and pass "
            "`--key cluster.key`; or pass `--insecure` on a network that you trust."
        )
    asyncio.get_running_loop().set_default_executor(chore_pool())
    server, earlier_tasks = new_server(), asyncio.all_tasks()
    resources = Resources(cache, key, flags)
    if flags.engine:
        resources.require(resources.spec_for(wire.Assignment()))
    service = Service(resources)
    server.add_generic_rpc_handlers([service.handler()])
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    address = listen(server, addresses, key)
    await server.start()
    log.info("Listening on %s (%s)", address, "TLS" if key else "no key, not encrypted")
    try:
        yield address
    finally:
        await checks.enter_graceful_shutdown()
        service.say_goodbye()
        await server.stop(_GOODBYE_S)
        # gRPC's handlers outlive `stop` a little, and print a traceback if they are cancelled.
        if handlers := asyncio.all_tasks() - earlier_tasks:
            await asyncio.wait(handlers, timeout=_GOODBYE_S)
        await resources.worker.stop()
        log.info("Stopped")
