"""`layerline init`."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

import click

from ...cluster.load import DEFAULT_CONFIG
from ...cluster.write import starter_config
from ...core.values import Address
from ...errors import ConfigError, DownloadError
from ...models.load.builtin import NAMES
from ...models.load.formats import names_repository
from ...models.load.importer import names_language_model
from ...proto.keygen import write_new_key
from ..terminal import say

_KEY_NAME = "cluster.key"


@click.command()
@click.argument("addresses", nargs=-1, metavar="[ADDRESS]...")
@click.option(
    "--model", default="resnet18", show_default=True, help="Built-in, keras:NAME, hf:... or a file."
)
@click.option(
    "--config",
    type=Path,
    default=DEFAULT_CONFIG,
    show_default=True,
    metavar="FILE",
    help="The file to write.",
)
def init(addresses: tuple[str, ...], model: str, config: Path) -> None:
    """Write a first cluster.yaml: for this machine, or for the nodes at these addresses."""
    nodes = [Address.parse(address) for address in addresses]
    is_language, is_repository = False, model not in NAMES and names_repository(model)
    with suppress(DownloadError):  # The file is the same for every kind of repository.
        is_language = names_language_model(model)
    is_planned = is_language or is_repository
    if Path(model).exists() and not Path(model).is_absolute():
        model = Path(os.path.relpath(model, config.parent)).as_posix()
    needs_key = not all(node.is_loopback for node in nodes)
    try:
        with config.open("x", encoding="utf-8") as file:
            file.write(starter_config(model, nodes, _KEY_NAME if needs_key else None, is_planned))
    except FileExistsError:
        raise ConfigError(f"{config} exists. Edit it, or name another with --config.") from None
    except OSError as error:
        raise ConfigError(f"cannot write {config}: {error.strerror}.") from None

    option = "" if str(config) == DEFAULT_CONFIG else f" --config {shlex.quote(str(config))}"
    source = "SOURCE" if is_repository else "PICTURE"
    if model not in NAMES and not model.startswith("keras:") and not is_planned:
        say(
            f"To feed it pictures, first set `input` in {config} to what the model was trained on. "
            "An export of Ultralytics needs none."
        )
    if not needs_key:
        command = f"chat{option}" if is_language else f"run{option} {source}"
        say(f"Wrote {config}. Try it:\n  layerline {command}")
        return
    key = config.with_name(_KEY_NAME)
    if not key.exists():
        write_new_key(key)
    role = "" if is_planned else " --role whole"
    command = f"chat{option}" if is_language else f"initializer{option} {source}"
    say(
        f"Wrote {config}. To install Layerline on the hosts over SSH, as services:\n"
        f"  layerline deploy ansible{option} --output rollout --apply\n"
        f"Or install it yourself, copy {config} and {key} to each host, and there run:\n"
        f"  layerline node{role}{option}\n"
        f"Then, here:\n  layerline {command}"
    )
