"""`layerline status`."""

import asyncio

import click

from ..cluster.config import Config
from ..errors import ConfigError
from ..initializer.advice import explain
from ..initializer.probing import Answer, probe
from ..proto.faults import LinkError
from ..proto.keys import read_key
from .options import with_config
from .tables import amount, table
from .terminal import say

_HEADINGS = ("Node", "Role", "State", "Version", ">Ping", ">Cores", ">Memory", ">Frames")


@click.command()
@with_config
def status(config: Config) -> int:
    """Show how each node is. Exits with 1 if any cannot be used."""
    if not config.addresses:
        raise ConfigError(
            f"{config.origin.name} lists no addresses, only counts of nodes. Such nodes exist only "
            "while `layerline run` does."
        )
    answers = dict(
        zip(
            config.addresses,
            asyncio.run(probe(config.addresses, read_key(config.key))),
            strict=True,
        )
    )
    rows = []
    for address, answer in answers.items():
        roles = (
            ", ".join(role.name for role in config.roles if address in role.addresses) or "spare"
        )
        rows.append((address, roles, *_cells(answer)))
    click.echo(table(_HEADINGS, rows))
    errors = [(address, item) for address, item in answers.items() if isinstance(item, LinkError)]
    for paragraph in explain(errors, config):
        say(f"\n{paragraph}")
    return int(bool(errors))


def _cells(answer: Answer | LinkError) -> tuple[str, ...]:
    if isinstance(answer, LinkError):
        return ("refused" if answer.fault.needs_a_person else "down", *[""] * 5)
    node = answer.description
    return (
        f"running {', '.join(node.parts)}" if node.parts else "idle",
        node.version.release,
        f"{answer.round_trip_ms:.1f} ms",
        str(node.cores),
        amount(node.rss, "B"),
        f"{node.frames:,}",
    )
