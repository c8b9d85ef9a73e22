"""The `hosts` key."""

import re
from collections.abc import Sequence

from ..core.values import Address
from ..errors import did_you_mean
from .config import COUNTED_NODE, HostSettings, Role
from .entry import Entry
from .keys import keys_of, read_section

_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):[0-9]+")


def read_hosts(
    section: Entry, roles: Sequence[Role], spares: Sequence[Address]
) -> dict[str, HostSettings]:
    known = _names_in_use(roles).union(spares, (spare.host for spare in spares))
    hosts = {}
    for written, entry in section.mapping("settings below `default`, a host or host:port").items():
        if written in keys_of(HostSettings) and isinstance(entry.value, str):
            raise entry.error(f"`{written}` belongs below `default`, a host or host:port.")
        name = _normalise(written, entry)
        if name not in known:
            raise entry.error(
                f"'hosts' has settings for '{written}', but no role has a node there."
                f"{did_you_mean(name, known) or ' Remove them, or add the node to a role.'}"
            )
        if name in hosts:
            raise entry.error(f"'hosts' has settings for {name} twice. Merge them.")
        hosts[name] = read_section(HostSettings, entry)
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
