"""Starting a config's nodes on this host, as processes that end when their launcher does."""

import json
import logging
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ..cluster.config import Config, Replicas
from ..errors import ClusterError
from ..node.ports import is_on_this_host
from ..values import Address

_STOP_TIMEOUT_S = 5


@contextmanager
def local_nodes(config: Config) -> Iterator[Config]:
    """Gives the config with an address in place of each counted node."""
    counts = sum(part.count for role in config.roles for part in role.parts)
    listed = [address for address in config.addresses if is_on_this_host(address)]
    anywhere = Address.of(_reachable_host(config), 0) if counts else None
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for address in [*listed, *([anywhere] * counts if anywhere else [])]:
            processes.append(_start(address, config))
        started = iter([_announced_address(process) for process in processes][len(listed) :])

        def filled(part: Replicas) -> Replicas:
            addresses = part.addresses or tuple(next(started) for _ in range(part.count))
            return replace(part, addresses=addresses, count=0)

        roles = [replace(role, parts=tuple(map(filled, role.parts))) for role in config.roles]
        yield replace(config, roles=tuple(roles))
    finally:
        _stop(processes)


def _reachable_host(config: Config) -> str:
    """Our address as the config's other machines see it; loopback if there are none."""
    for address in config.addresses:
        if not address.is_loopback:
            # Connecting a datagram socket picks the route, and sends nothing.
            with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.connect((address.host, address.port))
                return str(probe.getsockname()[0])
    return "127.0.0.1"


def _start(address: Address, config: Config) -> subprocess.Popen[bytes]:
    # -P keeps the working folder, and whatever its files are called, off the import path.
    command = [sys.executable, "-P", "-m", "layerline", "node", "--listen", address, "--attached"]
    command += [f"--key={config.key}"] if config.key else []
    command += ["--insecure"] if config.insecure else []
    command += ["--debug"] if logging.getLogger("layerline").level == logging.DEBUG else []
    # In a group of its own, a node is spared the Ctrl-C that asks for frames to be finished.
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _announced_address(process: subprocess.Popen[bytes]) -> Address:
    for line in process.stdout or ():
        with suppress(ValueError):  # A library may print, too.
            announcement = json.loads(line)
            if "error" in announcement:
                raise ClusterError(announcement["error"])
            return Address(announcement["address"])
    raise ClusterError(f"a node ended with status {process.wait()} before it could listen.")


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        if process.stdin:
            process.stdin.close()
    for process in processes:
        with process:
            try:
                process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
