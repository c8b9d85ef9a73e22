"""`layerline push`."""

import asyncio

import click

from ...cluster.config import Config
from ...initializer.compile import compile_config
from ...initializer.nodes.assignments import require_addresses
from ...initializer.nodes.group import DEFAULT_WAIT_S
from ...initializer.nodes.push import Push
from ..options import wait_option, with_config
from ..tables import amount, table


@click.command()
@with_config
@wait_option
def push(config: Config, wait: float | None) -> None:
    """Send nodes their slices ahead of a run. Only files that a node lacks travel."""
    require_addresses(config)
    pushing = Push(compile_config(config), config, DEFAULT_WAIT_S if wait is None else wait)
    rows = [
        (str(member), amount(member.bytes_pushed, "B") if member.bytes_pushed else "up to date")
        for member in asyncio.run(pushing.run())
    ]
    click.echo(table(("Node", ">Sent"), rows))
