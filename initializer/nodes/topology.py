"""Which nodes must reach which."""

from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from ...cluster.config import Config
from ...core.values import Address

Flow: TypeAlias = Collection[tuple[str, str]]
"""Pairs of roles, of which the first sends to the second."""


class Link(NamedTuple):
    source: Address
    target: Address


def possible_flow(config: Config) -> Flow:
    """All that any model could need.

    The model decides the roles' order, and a skip connection can join any two. Only this is
    certain: the role without `until` runs last, and so sends to no other.
    """
    roles = config.roles
    return {(one.name, to.name) for one in roles for to in roles if one.until and one is not to}


def links(config: Config, flow: Flow) -> list[Link]:
    """In the config's order. A spare may step in at either end of any link.

    With no roles, a plan may have any node send to any other.
    """
    holders = {role.name: (*role.addresses, *config.spares) for role in config.roles}
    needed = {
        (source, target) for one, to in flow for source in holders[one] for target in holders[to]
    }
    addresses = config.addresses
    return [
        Link(source, target)
        for source in addresses
        for target in addresses
        if source != target and ((source, target) in needed or not config.roles)
    ]
