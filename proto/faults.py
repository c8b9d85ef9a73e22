"""Why a node cannot be reached, in words. gRPC reports every such failure as UNAVAILABLE."""

import asyncio
import ssl
from enum import Enum

import grpc

from ..core.values import Address
from ..errors import ClusterError


class Fault(Enum):
    NOT_LISTENING = "nothing is listening there"
    UNKNOWN_NAME = "its name cannot be resolved"
    UNREACHABLE = "it does not answer"
    SILENT = "it stopped answering"
    STALLED = "data stopped moving"
    CLOSED = "the connection was closed"
    LEFT = "it was stopped"
    NOT_A_NODE = "what listens there does not answer as a Layerline node"
    STRANGER = "the node that answers there is not the one that the initializer reaches"
    OTHER_KEY = "it has another key"
    WANTS_KEY = "it asks for a key, and none was given"
    HAS_NO_KEY = "it runs without a key, but one was given"
    OTHER_VERSION = "it speaks another version of the protocol"
    CANNOT_PREPARE = "it cannot take its slice"

    @property
    def needs_a_person(self) -> bool:
        """Whether waiting cannot mend it."""
        return self in (
            Fault.OTHER_KEY,
            Fault.WANTS_KEY,
            Fault.HAS_NO_KEY,
            Fault.OTHER_VERSION,
            Fault.CANNOT_PREPARE,
        )


class LinkError(ClusterError):
    def __init__(self, fault: Fault, detail: str | None = None) -> None:
        super().__init__(detail or fault.value)
        self.fault = fault


_SIGNS = {
    "CERTIFICATE_VERIFY_FAILED": Fault.OTHER_KEY,
    "WRONG_VERSION_NUMBER": Fault.HAS_NO_KEY,
    "refused": Fault.NOT_LISTENING,
    "unreachable": Fault.UNREACHABLE,
    "No route": Fault.UNREACHABLE,
    "timed out": Fault.UNREACHABLE,
}


async def diagnose(error: grpc.aio.AioRpcError, address: Address, has_key: bool) -> LinkError:
    """For a call that failed before the node had answered anything."""
    details = error.details() or ""
    if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
        return LinkError(Fault.UNREACHABLE)
    for sign, fault in _SIGNS.items():
        if sign in details:
            return LinkError(fault)
    # A node with a key just hangs up on a caller without one, as a dying node would.
    if not has_key and await _speaks_tls(address):
        return LinkError(Fault.WANTS_KEY)
    return LinkError(Fault.NOT_A_NODE)


async def _speaks_tls(address: Address) -> bool:
    trusts_nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusts_nobody.set_alpn_protocols(["h2"])
    try:
        async with asyncio.timeout(2):
            await asyncio.open_connection(address.host, address.port, ssl=trusts_nobody)
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return True
