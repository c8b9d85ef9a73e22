"""`layerline status`."""

import logging
import math
import shutil
import sys

import click
from rich.cells import cell_len

from ...cluster.config import Config
from ...core.values import DEFAULT_PORT, Address
from ...errors import ConfigError
from ...initializer.nodes.probe import Answer
from ...initializer.nodes.status import Checkup, check_up
from ...proto.faults import Fault, LinkError
from ..options import with_config
from ..tables import amount, table
from ..terminal import say

log = logging.getLogger(__name__)

_HEADINGS = (
    *("Node", "Role", "State", "Version"),
    *(">Ping", ">Memory", ">Free", ">Temp", ">Cores", ">Frames"),
)
_OPTIONAL_COLUMNS = (">Cores", ">Frames", "Version", ">Ping", ">Memory")
"""A narrow terminal drops them in this order. A differing version is named below the table."""


@click.command()
@with_config
def status(config: Config) -> int:
    """Check each node and each link, and say how to mend a fault. Exits with 1 if there is one."""
    if not config.addresses:
        raise ConfigError(
            f"{config.origin.name} lists no addresses, only counts of nodes. Such nodes exist only "
            "while `layerline run` does."
        )
    checkup = check_up(config)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    click.echo(node_table(checkup, width))
    if checkup.links:
        click.echo(f"\n{_links_summary(checkup)}")
    for (source, target), outcome in checkup.links.items():
        said = f"{outcome:.1f} ms" if isinstance(outcome, float) else outcome and outcome.value
        log.debug("From %s to %s: %s", source, target, said or "not checked")
    faults = checkup.faults()
    for paragraph in filter(None, ["\n".join(checkup.remarks()), *faults]):
        say(f"\n{paragraph}")
    return int(bool(faults))


def node_table(checkup: Checkup, width: float) -> str:
    rows = [
        _row(address, answer, checkup.config)
        | ({"State": "unusable"} if address in checkup.unusable else {})
        for address, answer in checkup.nodes.items()
    ]
    headings = [name for name in _HEADINGS if any(row.get(name) for row in rows)]
    spare = [name for name in _OPTIONAL_COLUMNS if name in headings]
    while True:
        text = table(headings, ([row.get(name, "") for name in headings] for row in rows))
        if not spare or max(map(cell_len, text.splitlines())) <= width:
            return text
        headings.remove(spare.pop(0))


def _row(address: Address, answer: Answer | LinkError, config: Config) -> dict[str, str]:
    roles = ", ".join(role.name for role in config.roles if address in role.addresses)
    row = {"Node": _short(address), "Role": roles or ("spare" if config.roles else "")}
    if isinstance(answer, LinkError):
        return row | {"State": "refused" if answer.fault.needs_a_person else "down"}
    node, vitals = answer.description, answer.vitals
    row |= {
        "State": "running" if node.parts else "idle",
        "Version": node.version.release,
        ">Ping": f"{answer.round_trip_ms:.1f} ms",
        ">Memory": amount(node.rss, "B"),
        ">Cores": str(node.cores),
        ">Frames": f"{node.frames:,}",
    }
    if vitals:
        row[">Free"] = amount(vitals.free_memory, "B")
        if vitals.HasField("celsius"):
            row[">Temp"] = f"{vitals.celsius:.0f} C"
        if vitals.under_voltage or vitals.throttled:
            row["State"] = "low power" if vitals.under_voltage else "throttled"
    return row


def _links_summary(checkup: Checkup) -> str:
    outcomes = checkup.links
    working = {link: item for link, item in outcomes.items() if isinstance(item, float)}
    counts = {
        "working": len(working),
        "broken": sum(isinstance(item, Fault) for item in outcomes.values()),
        "not checked": sum(item is None for item in outcomes.values()),
    }
    text = f"Links: {', '.join(f'{count} {what}' for what, count in counts.items() if count)}."
    if working:
        slowest = max(working, key=working.__getitem__)
        ends = f"{_short(slowest.source)} to {_short(slowest.target)}"
        text += f"\nSlowest: {working[slowest]:.1f} ms, from {ends}."
    return text


def _short(address: Address) -> str:
    return address.removesuffix(f":{DEFAULT_PORT}")
