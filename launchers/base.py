"""What a RunningCluster asks of whatever starts its nodes."""

import subprocess
import sys
from collections.abc import Collection, Mapping
from typing import Protocol

from ..cluster.config import Config
from ..core.values import Address
from ..initializer.nodes.assignments import require_addresses
from ..initializer.nodes.group import DEFAULT_WAIT_S
from ..initializer.pipeline import Pipeline


class Launcher(Protocol):
    """The methods are in the order of their calls. A subclass overrides those that it needs."""

    default_wait_s: float = DEFAULT_WAIT_S

    def accept(self, config: Config) -> Config:
        """The config as it would be run, or an error if it cannot be. Starts nothing."""
        return config

    def provide(self, config: Config) -> Config:
        """Starts the nodes that do not run yet. Gives the config with addresses for its counts."""
        return config

    def attach(self, pipeline: Pipeline) -> None:
        """Called once, on the pipeline's loop, before the pipeline starts."""
        return

    def keep_only(self, addresses: Collection[Address]) -> None:
        """Stops its other nodes, after a change of config has succeeded or failed."""
        return

    def close(self) -> None:
        """Stops all its nodes. Also called if `accept` or `provide` raised."""
        return


class ExternalNodes(Launcher):
    """Nodes that were started some other way."""

    def accept(self, config: Config) -> Config:
        require_addresses(config)
        return config


def start_module(
    *arguments: str, env: Mapping[str, str] | None = None, stderr: int | None = None
) -> subprocess.Popen[bytes]:
    """In a group of its own, it is spared the Ctrl-C that asks for frames to be finished."""
    return subprocess.Popen(
        # -P keeps the working folder, and whatever its files are called, off the import path.
        [sys.executable, "-P", "-m", *arguments],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
