"""Which addresses are this host's, and taking one to listen on."""

import errno
import socket
from collections.abc import Sequence

import grpc

from ..core.values import Address
from ..errors import ClusterError, ConfigError
from ..proto.channels import add_port
from ..proto.keys import Key


def is_on_this_host(address: Address) -> bool:
    return _why_not(Address.of(address.host, 0)) is None


def listen(server: grpc.aio.Server, addresses: Sequence[Address], key: Key | None) -> Address:
    """Take the first address that is this host's and free. Port 0 becomes a free port."""
    ours = [address for address in addresses if is_on_this_host(address)]
    if not ours:
        raise ConfigError(
            f"{', '.join(addresses)}: no such address on this host ({socket.gethostname()}). Start "
            f"the node on its own host, or add `--listen 0.0.0.0:{addresses[0].port}`."
        )
    for address in ours:
        try:
            return Address.of(address.host, add_port(server, _interface(address), key))
        except RuntimeError:
            continue
    reason = _why_not(_interface(ours[0]))
    if reason and reason.errno != errno.EADDRINUSE:
        raise ClusterError(f"cannot listen on {ours[0]}: {reason.strerror}. Choose another port.")
    raise ClusterError(
        f"{' and '.join(ours)} {'is' if len(ours) == 1 else 'are'} already in use. If a node runs "
        "there (`layerline status` tells), `layerline initializer` can feed it as it is. "
        "Otherwise stop the program that has the port, or choose another port."
    )


def _interface(address: Address) -> Address:
    """A named address listens everywhere, as Debian maps a host's own name to 127.0.1.1."""
    if not address.is_named:
        return address
    return Address.of("127.0.0.1" if address.is_loopback else "::", address.port)


def _why_not(address: Address) -> OSError | None:
    """Why a socket cannot be bound to any of the address's IPs, if it cannot."""
    reason = None
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except OSError as error:
        return error
    for family, kind, _, _, place in found:
        try:
            with socket.socket(family, kind) as probe:
                probe.bind(place)
                return None
        except OSError as error:
            reason = error
    return reason
