"""The `hosts` key."""

import re
from collections.abc import Sequence

from ..core.values import DEVICE_WANTED, Address, parse_device
from ..errors import did_you_mean
from .config import COUNTED_NODE, HostSettings, Role
from .entry import Entry, Reader
from .limits import MAX_THREADS


def _read_device(entry: Entry) -> str:
    device = parse_device(entry.text(DEVICE_WANTED))
    if device is None:
        raise entry.must_be(DEVICE_WANTED)
    return device


_READERS: dict[str, Reader] = {
    "threads": lambda entry: entry.count(MAX_THREADS),
    "memory": Entry.size,
    "device": _read_device,
}

_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):[0-9]+")


def read_hosts(
    section: Entry, roles: Sequence[Role], spares: Sequence[Address]
) -> dict[str, HostSettings]:
    known = _names_in_use(roles).union(spares, (spare.host for spare in spares))
    hosts = {}
    for written, entry in section.mapping("settings below `default`, a host or host:port").items():
        if written in _READERS and isinstance(entry.value, str):
            raise entry.error(f"`{written}` belongs below `default`, a host or host:port.")
        name = _normalise(written, entry)
        if name not in known:
            raise entry.error(
                f"'hosts' has settings for '{written}', but no role has a node there."
                f"{did_you_mean(name, known) or ' Remove them, or add the node to a role.'}"
            )
        if name in hosts:
            raise entry.error(f"'hosts' has settings for {name} twice. Merge them.")
        hosts[name] = entry.read(HostSettings, _READERS)
    return hosts


def _names_in_use(roles: Sequence[Role]) -> set[str]:
    names = {"default"}
    for role in roles:
        names.update(role.addresses, (address.host for address in role.addresses))
        if any(part.count for part in role.parts):
            names.add(COUNTED_NODE.host)
    return names


def _normalise(written: str, entry: Entry) -> str:
    try:
        address = Address.parse(written)
    except ValueError as error:
        raise entry.error(str(error)) from None
    return address if _WITH_PORT.fullmatch(written) else address.host
