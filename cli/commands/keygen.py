"""`layerline keygen`."""

from pathlib import Path

import click

from ...proto.keygen import write_new_key
from ..terminal import say


@click.command()
@click.argument("file", type=Path)
def keygen(file: Path) -> None:
    """Make a key for a cluster. Whoever has the file can use the nodes."""
    write_new_key(file)
    say(f"Wrote {file}. Copy it to every machine, and name it with `key:` in cluster.yaml.")
