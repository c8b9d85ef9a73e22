"""`layerline push`."""

import asyncio

import click

from ...cluster.config import Config
from ...initializer.compile import compile_config
from ...initializer.nodes.assignments import require_addresses
from ...initializer.nodes.group import DEFAULT_WAIT_S, Push
from ...launchers.running import fitted_to_nodes
from ..options import wait_option, with_config
from ..tables import amount, table


@click.command()
@with_config
@wait_option
def push(config: Config, wait: float | None) -> None:
    """Send nodes their slices ahead of a run. Only files that a node lacks travel."""
    require_addresses(config)
    config, compiled = fitted_to_nodes(config, compile_config(config))
    pushing = Push(compiled, config, DEFAULT_WAIT_S if wait is None else wait)
    rows = [
        (str(node), amount(node.bytes_pushed, "B") if node.bytes_pushed else "up to date")
        for node in asyncio.run(pushing.run())
    ]
    click.echo(table(("Node", ">Sent"), rows))
