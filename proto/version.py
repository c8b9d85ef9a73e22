"""The protocol's version. Peers work together unless their major versions differ."""

from ..core.values import DEFAULT_ENGINE
from ..release import VERSION
from . import wire_pb2 as wire
from .faults import Fault, LinkError

OURS = wire.Version(major=1, minor=4, release=VERSION)

_FIRST_MINOR_WITH_BUNDLES = 2
_FIRST_MINOR_WITH_ENGINES = 3
_FIRST_MINOR_WITH_SEQUENCES = 4


def reads_bundles(peer: wire.Version) -> bool:
    return peer.minor >= _FIRST_MINOR_WITH_BUNDLES


def incompatibility(node: wire.Version, caller: wire.Version) -> str | None:
    if node.major == caller.major:
        return None
    return (
        f"it runs Layerline {node.release} with protocol {node.major}, but was called by "
        f"Layerline {caller.release} with protocol {caller.major}"
    )


def too_old(node: wire.Version, settings: wire.Assignment) -> LinkError | None:
    """A node ignores the fields that it does not know, and would seem to obey them."""
    engine = settings.engine if settings.engine != DEFAULT_ENGINE else ""
    if node.minor < _FIRST_MINOR_WITH_SEQUENCES and any(part.context for part in settings.parts):
        asked = "a language model"
    elif node.minor < _FIRST_MINOR_WITH_ENGINES and (engine or settings.half):
        asked = f"`engine: {engine}`" if engine else "`precision: half`"
    else:
        return None
    package = f'".[{engine}]"' if engine else "."
    return LinkError(
        Fault.TOO_OLD,
        f"its Layerline {node.release} is too old for {asked}. To upgrade it, run "
        f"`pip install {package}` in a checkout of {VERSION} on its host and restart it, or run "
        "`layerline deploy ansible --output DIR --apply` here",
    )
