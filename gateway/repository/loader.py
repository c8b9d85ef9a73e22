"""Loading, changing and unloading models, with the nodes that have to be started for them."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

from ...cluster.config import Config
from ...core.values import Address
from ...errors import ConfigError
from ...initializer.compile import check_files, compile_for
from ...initializer.pipeline import Pipeline
from ...initializer.precision import lowered
from ...launchers.local import LocalNodes
from ...launchers.running import RunningCluster, open_chat
from ...models.compile.compiler import compile_model
from ...models.load.importer import import_model
from ...node.ports import is_on_this_host

if TYPE_CHECKING:
    from ...language.chat import Chat

Stage: TypeAlias = Literal["check", "import", "cut", "plan", "push"]
Report: TypeAlias = Callable[[Stage], None]

_CONNECT_TIMEOUT_S = 2.0


@dataclass
class _Loaded:
    config: Config
    running: RunningCluster


class Loader:
    """Every method blocks. Different models may be worked on at once, from different threads."""

    def __init__(self, wait: float) -> None:
        self._wait = wait
        # Models share the nodes at listed addresses, so those last as long as the gateway does.
        self._listed = LocalNodes(starts=_is_vacant)
        self._addresses: dict[Address, None] = {}
        self._loaded: dict[str, _Loaded] = {}
        self._resources: dict[str, ExitStack] = {}

    @property
    def addresses(self) -> tuple[Address, ...]:
        """That any config so far has listed."""
        return tuple(self._addresses)

    def config_of(self, name: str) -> Config | None:
        return loaded.config if (loaded := self._loaded.get(name)) else None

    def load(
        self, name: str, config: Config, report: Report = lambda _: None
    ) -> "tuple[Pipeline, Chat | None]":
        check_files(config)
        report("import")
        model, compiled = import_model(config), None
        if config.roles:
            report("cut")
            compiled = compile_for(model, config)
        self._resources[name] = resources = ExitStack()
        counted = LocalNodes(starts=lambda _: False)
        try:
            chat = open_chat(resources, model, config)
            self._start_listed(config, report)
            running = RunningCluster(
                resources, config, compiled, counted, wait=self._wait, takes_text=True
            )
        except BaseException:
            self.unload(name)
            raise
        self._loaded[name] = _Loaded(config, running)
        return running.pipeline, chat

    def change(self, name: str, config: Config, report: Report) -> None:
        """If this raises, the model goes on as it was."""
        loaded = self._loaded[name]
        try:
            loaded.running.check(config)
        except ConfigError as error:
            raise ConfigError(f"{error} Here, that means to unload '{name}' first.") from None
        if config.roles:
            report("cut")
            model = loaded.running.pipeline.compiled.model
            compile_model(lowered(model, config), config)  # `apply` finds it cached.
        self._start_listed(config, report)
        loaded.running.apply(config)
        loaded.config = config

    def unload(self, name: str) -> None:
        self._loaded.pop(name, None)
        if resources := self._resources.pop(name, None):
            resources.close()

    def close(self) -> None:
        for name in list(self._resources):
            self.unload(name)
        self._listed.close()

    def _start_listed(self, config: Config, report: Report) -> None:
        report("push" if config.roles else "plan")
        self._listed.provide(replace(config, roles=(), spares=config.addresses))
        self._addresses |= dict.fromkeys(config.addresses)


def _is_vacant(address: Address) -> bool:
    """Whether it is this host's, and nothing listens there."""
    if not is_on_this_host(address):
        return False
    try:
        socket.create_connection((address.host, address.port), _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
