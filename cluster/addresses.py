"""Addresses and counts of nodes, as a config gives them."""

from collections.abc import Iterable

from ..core.values import Address
from .entry import Entry
from .limits import MAX_NODE_COUNT


def read_address(entry: Entry) -> Address:
    if spelling := mistyped_address(entry):
        raise entry.error(f"an address has no space after its colon. Write {spelling}.")
    text = entry.text("an address such as pi1.local or 192.168.1.20:7101")
    try:
        address = Address.parse(text)
    except ValueError as error:
        several = " Several go in brackets: [pi1, pi2]." if "," in text or " " in text else ""
        raise entry.error(f"{error}{several}") from None
    if address.port == 0:
        raise entry.error(
            f"'{text}' has port 0, where no node can be reached. "
            "Give a fixed port, or a count such as `nodes: 1` to have a free one chosen."
        )
    return address


def mistyped_address(entry: Entry) -> str | None:
    """What was meant by `host: 7101`, which YAML takes for a mapping."""
    if isinstance(entry.value, dict) and len(entry.value) == 1:
        [(host, port)] = entry.value.items()
        if isinstance(port.value, str) and port.value.isdecimal() and len(port.value) > 3:
            return f"{host}:{port.value}"
    return None


def read_distinct(entries: Iterable[Entry], role: str, seen: set[Address]) -> tuple[Address, ...]:
    """Addresses that are new to the role, whose earlier ones are in `seen`."""
    addresses = []
    for entry in entries:
        address = read_address(entry)
        if address in seen:
            raise entry.error(
                f"role '{role}' names {address} twice. "
                "Give each of its nodes a host or a port of its own."
            )
        seen.add(address)
        addresses.append(address)
    return tuple(addresses)


def read_count(entry: Entry) -> int | None:
    """How many nodes to start, or None if the entry is something other than a number."""
    if isinstance(entry.value, str) and entry.value.lstrip("+-").replace(".", "", 1).isdecimal():
        return entry.count(MAX_NODE_COUNT, " A port needs its host, as in 127.0.0.1:7101.")
    return None
