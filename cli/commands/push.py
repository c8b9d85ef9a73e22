"""`layerline push`."""

import asyncio

import click

from ...cluster.config import Config
from ...initializer.compile import compile_config
from ...initializer.nodes.assignments import require_addresses
from ...initializer.nodes.group import DEFAULT_WAIT_S, Push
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
        (str(node), amount(node.bytes_pushed, "B") if node.bytes_pushed else "up to date")
        for node in asyncio.run(pushing.run())
    ]
    click.echo(table(("Node", ">Sent"), rows))
