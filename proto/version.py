"""The protocol's version. Peers work together unless their major versions differ."""

from ..release import VERSION
from . import wire_pb2 as wire

OURS = wire.Version(major=1, minor=2, release=VERSION)

_FIRST_MINOR_WITH_BUNDLES = 2


def reads_bundles(peer: wire.Version) -> bool:
    return peer.minor >= _FIRST_MINOR_WITH_BUNDLES


def incompatibility(node: wire.Version, caller: wire.Version) -> str | None:
    if node.major == caller.major:
        return None
    return (
        f"it runs Layerline {node.release} with protocol {node.major}, but was called by "
        f"Layerline {caller.release} with protocol {caller.major}"
    )
