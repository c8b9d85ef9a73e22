"""What to try when a node cannot be used."""

import shlex
from collections import defaultdict
from collections.abc import Iterable

from ..cluster.config import Config
from ..proto.faults import Fault, LinkError
from ..values import Address

_SAME_KEY = "Every node and the initializer need the same key file: `key:` in the config, or --key."
_CHECK_HOST = "Check that the host is on and on this network, and that no firewall blocks the port."

_ADVICE = {
    Fault.UNKNOWN_NAME: "Check the spelling and that the host is on, or use its IP address.",
    Fault.UNREACHABLE: _CHECK_HOST,
    Fault.SILENT: _CHECK_HOST,
    Fault.STALLED: _CHECK_HOST,
    Fault.CLOSED: "If it ended while loading, its slice may be too large for its memory.",
    Fault.NOT_A_NODE: "Check the port: another program may have it.",
    Fault.OTHER_KEY: _SAME_KEY,
    Fault.WANTS_KEY: _SAME_KEY,
    Fault.HAS_NO_KEY: _SAME_KEY,
    Fault.OTHER_VERSION: "Install the same release of Layerline on every machine.",
    Fault.CANNOT_PREPARE: "",  # The node has said what to do.
}


def explain(errors: Iterable[tuple[Address, LinkError]], config: Config) -> list[str]:
    """A paragraph for each cause, naming the nodes that it stops and the remedy."""
    by_cause: dict[tuple[Fault, str], list[Address]] = defaultdict(list)
    for address, error in errors:
        by_cause[error.fault, str(error).rstrip(".")].append(address)
    return [
        f"{', '.join(addresses)}: {cause}.\n"
        f"{_ADVICE.get(fault, _how_to_start(addresses, config))}".rstrip()
        for (fault, cause), addresses in by_cause.items()
    ]


def _how_to_start(addresses: list[Address], config: Config) -> str:
    which = "it on its" if len(addresses) == 1 else "each on its own"
    lines = [f"Start {which} host, or let `layerline run` start this host's nodes:"]
    for address in addresses:
        role = next((role.name for role in config.roles if address in role.addresses), None)
        if role and config.origin.name != "config":
            options = ["--role", role, "--config", config.origin.name]
        else:
            options = ["--listen", address, *(["--key", config.key.name] if config.key else [])]
        lines.append(f"  layerline node {shlex.join(options)}")
    return "\n".join(lines)
