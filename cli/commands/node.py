"""`layerline node`."""

import asyncio
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import click

from ...cluster.config import HostSettings
from ...cluster.load import DEFAULT_CONFIG, load_config
from ...cluster.roles import find_role
from ...core.store import Store, cache_folder
from ...core.values import DEVICE_WANTED, Address, EngineName, parse_device
from ...engine.choose import RUNTIMES
from ...engine.devices import require
from ...errors import ConfigError, LayerlineError
from ...node.cache import DEFAULT_CACHE_BYTES, SliceCache
from ...node.host import keep_heap_small
from ...node.server import serving
from ...proto.keys import read_key
from ..options import debug_option, insecure_option, key_option, read_size
from ..terminal import start_log


def _device(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    device = None if text is None else parse_device(text)
    if text is not None and device is None:
        raise click.BadParameter(f"'{text}' is not {DEVICE_WANTED}.")
    return device


@click.command()
@click.option("--role", help="Listen on this role's first address that is on this host and free.")
@click.option(
    "--config",
    metavar="FILE",
    help="The cluster's file. If it has no roles, listen on one of its `nodes`.  "
    f"[default: {DEFAULT_CONFIG}]",
)
@click.option("--listen", metavar="ADDRESS", help="Listen here. Needs no config.")
@key_option
@insecure_option
@click.option("--threads", type=click.IntRange(min=1), metavar="N", help="Cores to compute on.")
@click.option(
    "--memory", metavar="SIZE", callback=read_size, help="The most to use, such as 350MB."
)
@click.option("--device", metavar="cpu|gpu|gpu:N", callback=_device, help="What to compute on.")
@click.option("--engine", type=click.Choice(list(RUNTIMES)), help="What to compute with.")
@click.option(
    "--cache-size",
    metavar="SIZE",
    callback=read_size,
    help=f"Disk for slices.  [default: {DEFAULT_CACHE_BYTES / 1e9:g}GB]",
)
@debug_option
@click.option("--attached", is_flag=True, hidden=True)
def node(
    role: str | None,
    config: str | None,
    listen: str | None,
    key: str | None,
    insecure: bool,
    threads: int | None,
    memory: int | None,
    device: str | None,
    engine: EngineName | None,
    cache_size: int | None,
    debug: bool,
    attached: bool,
) -> int:
    """Run one node. The role only picks the address: an initializer sends it what to run."""
    # An attached node tells its launcher how its start went, and stops when its input closes.
    quiet_level = logging.CRITICAL if attached else logging.INFO
    start_log(
        logging.DEBUG if debug else quiet_level,
        stamped=True,
        name=f"node {os.getpid()}" if attached else "",
    )
    try:
        addresses: Sequence[Address] = [_parse(listen)] if listen else []
        key_file = Path(key).expanduser() if key else None
        if role or config:
            # The model is of no concern to a node, so the file need not name one.
            loaded = load_config(config or DEFAULT_CONFIG, model="any", key=key, insecure=insecure)
            key_file, insecure = loaded.key, loaded.insecure
            unplanned = () if loaded.roles else loaded.spares
            listed = find_role(loaded, role).addresses if role else unplanned
            addresses = addresses or listed
        if not addresses:
            raise ConfigError(
                f"role '{role}' has a count of nodes and no addresses. List them in the config, "
                "or let `layerline run` start its nodes."
                if role
                else "say where to listen, with --role NAME or --listen ADDRESS; or with "
                "--config FILE, if that file has no roles."
            )
        cache = SliceCache(Store(cache_folder("slices")), cache_size or DEFAULT_CACHE_BYTES)
        require(device or "cpu")
        flags = HostSettings(threads, memory, device, engine)
        server = serving(addresses, cache, flags, read_key(key_file), insecure=insecure)
        keep_heap_small()
        # asyncio's own loop: uvloop was measured, and made no hop faster.
        asyncio.run(_serve(server, attached))
    except LayerlineError as error:
        if not attached:
            raise
        print(json.dumps({"error": str(error)}), flush=True)
        return error.exit_code
    return 0


def _parse(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise ConfigError(f"--listen: {error}") from None


async def _serve(server: AbstractAsyncContextManager[Address], attached: bool) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop(*_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(stopping.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, stop)
        except NotImplementedError:  # Windows
            signal.signal(number, stop)
    async with server as address:
        if attached:
            print(json.dumps({"address": address}), flush=True)
            threading.Thread(target=_at_end_of_input, args=[stop], daemon=True).start()
        await stopping.wait()


def _at_end_of_input(callback: Callable[[], None]) -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    callback()
