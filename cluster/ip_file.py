"""The `ip` topology file of Hadidi et al. (2018), whose role names imply where the model is cut."""

from itertools import takewhile
from typing import NamedTuple

from .addresses import read_distinct
from .config import Replicas, Role
from .entry import Entry


class _Cut(NamedTuple):
    until: tuple[str, ...] = ()
    sharded: bool = False


_SHARDED_FC1 = _Cut(("fc1",), sharded=True)
_REST = _Cut()

# The sharded role takes the flatten layer with it where the role before ends at `block5`.
_LAYOUTS = (
    {"block12345": _Cut(("block5",)), "fc1": _SHARDED_FC1, "fc2": _REST},
    {
        "block1": _Cut(("block1",)),
        "block234": _Cut(("block4",)),
        "block5": _Cut(("block5",)),
        "fc1": _SHARDED_FC1,
        "fc2": _REST,
    },
    {"block1": _Cut(("flatten",)), "block2": _SHARDED_FC1, "block3": _REST},
)
_ROLE_NAMES = sorted({name for layout in _LAYOUTS for name in layout})


def is_ip_file(top: Entry) -> bool:
    keys = top.value if isinstance(top.value, dict) else {}
    return "roles" not in keys and "node" in keys and isinstance(keys["node"].value, dict)


def read_ip_roles(section: Entry) -> tuple[Role, ...]:
    fields = section.fields((*_ROLE_NAMES, "initial"))
    fields.pop("initial", None)  # The initializer listens on no port, so it needs no address.
    filled = {name: listed for name, entry in fields.items() if (listed := _before_end(entry))}
    layout = min(_LAYOUTS, key=lambda layout: len(layout.keys() ^ filled.keys()))
    names = ", ".join(layout)
    if missing := [name for name in layout if name not in filled]:
        raise fields.get(missing[0], section).error(
            f"role '{missing[0]}' has no address. This layout needs one for each of {names}."
        )
    if extra := [name for name in filled if name not in layout]:
        raise fields[extra[0]].error(
            f"role '{extra[0]}' does not belong to the layout of {names}. "
            "Leave the lists of all layouts but one empty."
        )
    return tuple(_role(name, cut, filled[name]) for name, cut in layout.items())


def _before_end(entry: Entry) -> list[Entry]:
    # A `#` without quotes starts a comment, and leaves an item with no value.
    items = entry.items() if entry.value else []
    return list(takewhile(lambda item: item.value not in ("#", None), items))


def _role(name: str, cut: _Cut, listed: list[Entry]) -> Role:
    addresses = read_distinct(listed, name, set())
    if cut.sharded:
        return Role(name, tuple(Replicas((address,)) for address in addresses), cut.until)
    return Role(name, (Replicas(addresses),), cut.until)
