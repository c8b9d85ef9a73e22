"""Starting a config's nodes as actors on a Ray cluster, and following them when they move."""

import asyncio
import json
import logging
import os
import queue
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import IO, Any

from ...cluster.config import COUNTED_NODE, Config
from ...core.values import DEFAULT_ENGINE, Address
from ...errors import ClusterError, ConfigError, MissingExtraError
from ...initializer.pipeline import Pipeline
from ...proto.channels import CONNECT_TIMEOUT_S
from ...proto.keygen import new_key
from ..base import Launcher, start_module
from ..local import with_addresses

log = logging.getLogger(__name__)

_RAY_PORT = 6379
_JOIN_TIMEOUT_S = 45.0
_START_TIMEOUT_S = 180.0
# Or Ray tries for minutes to join what is not Ray.
_FEW_TRIES = {"RAY_NUM_REDIS_GET_RETRIES": "1", "RAY_py_gcs_connect_timeout_s": "10"}
_REMEDY = (
    "Ray starts a lost node again once a host has room for it: see `ray status`. "
    "The hosts must also reach each other on any TCP port."
)


class RayNodes(Launcher):
    """It runs one config, under a key of its own."""

    default_wait_s = 180.0  # Ray may take over a minute to give up on a host that lost its power.

    def __init__(self, head: str, wait: float | None) -> None:
        self._head = _parse(head)
        self._wait = self.default_wait_s if wait is None else wait
        self._process: subprocess.Popen[bytes] | None = None
        self._key = new_key()
        self._addresses: dict[int, Address] = {}
        self._answers: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._stopping = threading.Event()

    def accept(self, config: Config) -> Config:
        if self._process:
            raise ConfigError("a cluster on Ray cannot be changed while it runs. Launch a new one.")
        _require_counts(config)
        if find_spec("ray") is None:
            raise MissingExtraError("--ray", "ray")
        _require_listener(self._head)
        return replace(config, key=None)

    def provide(self, config: Config) -> Config:
        self._config = config
        self._process = process = start_module(
            f"{__package__}.driver",
            env=_FEW_TRIES | dict(os.environ),
            stderr=None if log.isEnabledFor(logging.DEBUG) else subprocess.DEVNULL,
        )
        assert process.stdin and process.stdout
        threading.Thread(target=self._read_answers, args=[process.stdout], daemon=True).start()
        with suppress(OSError):  # Its answers tell that it has ended.
            process.stdin.write(json.dumps(self._request()).encode() + b"\n")
            process.stdin.flush()
        return self._wait_for_nodes()

    def close(self) -> None:
        self._stopping.set()
        if self._process:
            self._process.kill()  # Ray ends the actors of a driver that has gone.
            self._process.wait()
            if self._process.stdin:
                with suppress(OSError):
                    self._process.stdin.close()

    def attach(self, pipeline: Pipeline) -> None:
        """Gives the pipeline the key, and from now on each new address."""
        pipeline.group.key, pipeline.group.remedy = self._key, _REMEDY
        loop = asyncio.get_running_loop()

        def follow() -> None:
            while "ended" not in (answer := self._answers.get()):
                if "address" in answer:
                    node, address = answer["node"], Address(answer["address"])
                    log.warning("Ray started %s again, as %s", self._addresses[node], address)
                    self._addresses[node] = address
                    loop.call_soon_threadsafe(pipeline.relocate, self._placed())
                else:
                    log.warning("A node cannot be started again. %s", answer["error"])
                    pipeline.group.remedy = answer["error"]
            if not self._stopping.is_set():
                pipeline.group.remedy = self._lost()
                pipeline.group.wait = 0  # No node will come back.

        threading.Thread(target=follow, daemon=True).start()

    def _request(self) -> dict[str, Any]:
        settings = self._config.settings_for(COUNTED_NODE)
        return {
            "address": self._head,
            "counts": [part.count for role in self._config.roles for part in role.parts],
            "threads": settings.threads or 1,
            "memory": settings.memory,
            "engine": settings.engine or DEFAULT_ENGINE,
            "wait": self._wait,
            "certificate": self._key.certificate.decode(),
            "private": self._key.private.decode(),
        }

    def _read_answers(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                with suppress(ValueError):  # A library may print, too.
                    self._answers.put(json.loads(line))
        self._answers.put({"ended": True})

    def _wait_for_nodes(self) -> Config:
        self._take_answers(
            lambda answer: "connected" in answer,
            _JOIN_TIMEOUT_S,
            f"{self._head} did not let this machine join within {_JOIN_TIMEOUT_S:g} s. Check that "
            "it is the address of Ray's head, and that this machine is one of its hosts.",
        )
        self._take_answers(lambda answer: "placed" in answer)
        self._take_answers(
            lambda _: len(self._addresses) == self._config.counted,
            _START_TIMEOUT_S,
            f"Ray did not start every node within {_START_TIMEOUT_S:g} s. See `ray status`.",
        )
        return self._placed()

    def _take_answers(
        self,
        is_last: Callable[[dict[str, Any]], bool],
        timeout: float | None = None,
        too_late: str = "",
    ) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            try:
                answer = self._answers.get(timeout=deadline and max(deadline - time.monotonic(), 0))
            except queue.Empty:
                raise ClusterError(too_late) from None
            if "error" in answer or "ended" in answer:
                raise ClusterError(answer.get("error") or self._lost())
            if "notice" in answer:
                log.warning("%s", answer["notice"])
            if "address" in answer:
                self._addresses[answer["node"]] = Address(answer["address"])
            if is_last(answer):
                return

    def _placed(self) -> Config:
        return with_addresses(self._config, [at for _, at in sorted(self._addresses.items())])

    def _lost(self) -> str:
        return f"The connection to Ray at {self._head} ended. --debug shows Ray's own messages."


def _parse(text: str) -> Address:
    with suppress(ValueError):
        address = Address.parse(text)
        if text.strip().endswith(f":{address.port}"):
            return address
    raise ConfigError(
        f"--ray takes the HOST:PORT of Ray's head, as `ray start --address` does, but it is "
        f"'{text}'. The port is {_RAY_PORT} unless the head was given another."
    )


def _require_counts(config: Config) -> None:
    if not config.roles:
        raise ConfigError(
            f"{config.origin.name} has no roles, but with --ray there are no nodes to measure "
            "before Ray has started them. Replace `nodes` with `roles` that give counts, such as "
            "`roles: {whole: {nodes: 2}}`."
        )
    for role in config.roles:
        if role.addresses:
            key = "tiles" if role.tiled else "shards" if len(role.parts) > 1 else "nodes"
            raise ConfigError(
                f"{config.origin.at('roles', role.name)}role '{role.name}' lists addresses, but "
                "with --ray it is Ray that chooses the hosts. Give a count instead, such as "
                f"`{key}: {len(role.addresses) if key == 'nodes' else len(role.parts)}`."
            )
    if config.spares:
        raise ConfigError(
            f"{config.origin.at('nodes')}{config.spares[0]} is a spare, but with --ray it is Ray "
            "that replaces a lost node. Remove the top-level `nodes`."
        )


def _require_listener(head: Address) -> None:
    """Ray itself would go on trying for many minutes."""
    try:
        socket.create_connection((head.host, head.port), CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise ClusterError(
            f"no Ray answers at {head}: {error.strerror or error}. Give the address that "
            "`ray start --head` printed."
        ) from None
