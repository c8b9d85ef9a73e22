"""`layerline health`. It is the probe of containers on slow boards, so it imports little."""

import asyncio
import time
from pathlib import Path

import click
from grpc_health.v1 import health_pb2

from ...core.values import Address
from ...errors import ClusterError
from ...proto.channels import CONNECT_TIMEOUT_S, SERVICE, calling
from ...proto.faults import Fault, LinkError
from ...proto.keys import Key, read_key

_RETRY_S = 0.25


@click.command()
@click.argument("address")
@click.option("--key", metavar="FILE", help="The cluster's key file.")
@click.option(
    "--wait",
    type=click.FloatRange(min=0),
    default=0,
    metavar="SECONDS",
    help="Keep trying for this long.",
)
def health(address: str, key: str | None, wait: float) -> None:
    """Exit with 0 if the node at ADDRESS is serving, or else with 1 and the reason."""
    node = Address.parse(address)
    try:
        asyncio.run(_until_serving(node, read_key(Path(key).expanduser() if key else None), wait))
    except LinkError as error:
        raise ClusterError(f"{node}: {error}.") from None
    click.echo(f"{node} is serving.")


async def _until_serving(address: Address, key: Key | None, wait: float) -> None:
    deadline = time.monotonic() + wait
    while True:
        try:
            return await _check(address, key)
        except LinkError:
            # Even a wrong key is waited out: the node may be about to restart with the right one.
            if not time.monotonic() < deadline:
                raise
        await asyncio.sleep(_RETRY_S)


async def _check(address: Address, key: Key | None) -> None:
    async with calling(address, key) as stub:
        check = stub.channel.unary_unary(
            "/grpc.health.v1.Health/Check",
            health_pb2.HealthCheckRequest.SerializeToString,
            health_pb2.HealthCheckResponse.FromString,
        )
        request = health_pb2.HealthCheckRequest(service=SERVICE)
        answer = await check(request, timeout=CONNECT_TIMEOUT_S)
    if answer.status != health_pb2.HealthCheckResponse.SERVING:
        raise LinkError(Fault.LEFT, "it is stopping")
