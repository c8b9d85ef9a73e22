"""What to try when a node or a link cannot be used."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...cluster.config import Config
from ...core.values import Address
from ...proto.faults import Fault, LinkError
from .topology import Link

_SAME_KEY = (
    "Every node and the initializer need the same key file: `key:` in the config, or --key. "
    "Compare the copies, and restart a node after replacing its own:\n  sha256sum {key}"
)
_CHECK_HOST = (
    "Check that the host is on and on this network, and that no firewall blocks the port:\n"
    "  ping {host}"
)
_CHECK_PROCESS = (
    "The node is on this machine, so it may be suspended or short of memory. This names its "
    "process:\n  ss -ltnp sport = :{port}"
)

_ADVICE = {
    Fault.UNKNOWN_NAME: (
        "Check the spelling and that the host is on, or use its IP address. Try:\n  ping {host}"
    ),
    Fault.UNREACHABLE: _CHECK_HOST,
    Fault.SILENT: _CHECK_HOST,
    Fault.STALLED: _CHECK_HOST,
    Fault.CLOSED: "If it ended while loading, its slice may be too large for its memory.",
    Fault.NOT_A_NODE: (
        "Check the port: another program may have it. On its host, this tells which:\n"
        "  sudo ss -ltnp sport = :{port}"
    ),
    Fault.OTHER_KEY: _SAME_KEY,
    Fault.WANTS_KEY: _SAME_KEY,
    Fault.HAS_NO_KEY: _SAME_KEY,
    Fault.OTHER_VERSION: (
        "Install the same release of Layerline on every machine. Compare:\n  layerline --version"
    ),
    # These say what to do themselves.
    Fault.TOO_OLD: "",
    Fault.CANNOT_PREPARE: "",
    Fault.OWN_FAULT: "",
}

_LOOK_UP = "\n  getent hosts {host}"
_LOOPBACK = (
    "A loopback address leads each host to itself. In the config, name that node by its host's "
    "address on the network, which this shows there:\n  hostname -I"
)
_LEADS_ELSEWHERE = (
    "The address seems to lead to another host from there. Look for an old line in /etc/hosts, or "
    "for two hosts with one name or IP address. Compare here and on {source}:" + _LOOK_UP
)
_LINK_ADVICE = {
    Fault.UNKNOWN_NAME: (
        "Nodes look up each other's names for themselves. Use IP addresses, or add the name to "
        "/etc/hosts; a .local name needs libnss-mdns. On {source}, try:" + _LOOK_UP
    ),
    Fault.UNREACHABLE: (
        "Both ends answer here, so look between them: a firewall, separate networks, or Wi-Fi "
        "that isolates its clients. On {source}, try:\n  ping {host}"
    ),
    Fault.NOT_LISTENING: (
        "A firewall rejects the call, or the address leads to another host from there: see "
        "/etc/hosts. Compare here and on {source}:" + _LOOK_UP
    ),
}


def explain(errors: Iterable[tuple[Address, LinkError]], config: Config) -> list[str]:
    """A paragraph for each cause, naming the nodes that it stops and the remedy."""
    by_cause: dict[tuple[Fault, str], list[Address]] = defaultdict(list)
    for address, error in errors:
        by_cause[error.fault, str(error).rstrip(".")].append(address)
    return [
        f"{', '.join(addresses)}: {cause}.\n{_remedy(fault, addresses, config)}".rstrip()
        for (fault, cause), addresses in by_cause.items()
    ]


def explain_links(faults: Mapping[Link, Fault]) -> list[str]:
    """A paragraph for each cause. One host that is cut off breaks many links, but takes a line."""
    by_cause: dict[tuple[Fault, str], list[Link]] = defaultdict(list)
    for link, fault in faults.items():
        is_loopback = link.target.is_loopback and not link.source.is_loopback
        advice = _LOOPBACK if is_loopback else _LINK_ADVICE.get(fault, _LEADS_ELSEWHERE)
        by_cause[fault, advice].append(link)
    paragraphs = []
    for (fault, advice), links in by_cause.items():
        lines = [f"From {ends}: {fault.value}." for ends in _bundles(links)]
        source, target = links[0]
        lines.append(advice.format(source=source.host, host=shlex.quote(target.host)))
        paragraphs.append("\n".join(lines))
    return paragraphs


def _bundles(links: Iterable[Link]) -> list[str]:
    sources: dict[Address, list[Address]] = defaultdict(list)
    for link in links:
        sources[link.target].append(link.source)
    targets: dict[str, list[Address]] = defaultdict(list)
    for target, senders in sources.items():
        targets[", ".join(senders)].append(target)
    return [f"{senders} to {', '.join(receivers)}" for senders, receivers in targets.items()]


def _remedy(fault: Fault, addresses: Sequence[Address], config: Config) -> str:
    if fault not in _ADVICE:
        return _how_to_start(addresses, config)
    first, key = addresses[0], str(config.key or "cluster.key")
    is_here = all(address.is_loopback for address in addresses)
    advice = _CHECK_PROCESS if is_here and _ADVICE[fault] == _CHECK_HOST else _ADVICE[fault]
    return advice.format(host=shlex.quote(first.host), port=first.port, key=shlex.quote(key))


def _how_to_start(addresses: Sequence[Address], config: Config) -> str:
    which = "it on its" if len(addresses) == 1 else "each on its own"
    lines = [f"Start {which} host, or let `layerline run` start this host's nodes:"]
    for address in addresses:
        role = next((role.name for role in config.roles if address in role.addresses), None)
        if role and config.origin.at("roles", role):  # Not for a role that the planner made.
            options = ["--role", role, "--config", config.origin.name]
        else:
            options = ["--listen", address, *(["--key", config.key.name] if config.key else [])]
        lines.append(f"  layerline node {shlex.join(options)}")
    if remote := next((address for address in addresses if not address.is_loopback), None):
        lines += [
            f"If `layerline deploy ansible` set {remote.host} up, ask there why its service ended:",
            f"  sudo systemctl status layerline-node-{remote.port}",
        ]
    return "\n".join(dict.fromkeys(lines))
