"""A node inside a Ray actor.

Ray is sent this module's code, so that a host can say that it lacks Layerline. That is why
Layerline is imported only inside functions here.
"""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future
from importlib.util import find_spec
from typing import Any

import ray


def has_package(name: str) -> bool:
    return find_spec(name) is not None


class LayerlineNode:
    def __init__(self, version: str, threads: int, memory: int | None) -> None:
        self._version = version
        self._settings = (threads, memory)
        self._address: str | None = None

    def next_address(self, certificate: bytes, private: bytes, known: str | None) -> dict[str, str]:
        """Returns once the node listens somewhere other than `known`.

        That never happens in one life of the actor. The call stays open until the actor dies, and
        Ray then repeats it on the next one. The key comes by this call, as Ray stores the
        arguments of a constructor.
        """
        if self._address is None:
            started: Future[str] = Future()
            arguments = (started, certificate, private)
            try:
                self._check_version()
                threading.Thread(target=self._run, args=arguments, daemon=True).start()
                self._address = started.result()
            except Exception as error:
                return {"error": f"Ray's host {ray.util.get_node_ip_address()}: {error}"}
        elif self._address == known:
            threading.Event().wait()
        return {"address": self._address}

    def _check_version(self) -> None:
        remedy = f"Install Layerline {self._version} there, for the Python {sys.executable}."
        try:
            from layerline.release import VERSION

            if self._version != VERSION:
                raise RuntimeError(f"it has Layerline {VERSION}. {remedy}")
            import layerline.node.server  # noqa: F401
        except ImportError as error:
            raise RuntimeError(f"it cannot import Layerline ({error}). {remedy}") from None

    def _run(self, started: "Future[str]", *key: Any) -> None:
        try:
            asyncio.run(self._serve(started, *key))
        except Exception as error:
            if started.done():
                os._exit(1)  # So that Ray starts another.
            started.set_exception(error)

    async def _serve(self, started: "Future[str]", certificate: bytes, private: bytes) -> None:
        from layerline.cluster.config import HostSettings
        from layerline.core.store import Store, cache_folder
        from layerline.core.values import Address
        from layerline.node.cache import DEFAULT_CACHE_BYTES, SliceCache
        from layerline.node.server import serving
        from layerline.proto.keys import Key

        cache = SliceCache(Store(cache_folder("slices")), DEFAULT_CACHE_BYTES)
        any_port = Address.of(ray.util.get_node_ip_address(), 0)
        settings, key = HostSettings(*self._settings), Key(certificate, private)
        async with serving([any_port], cache, settings, key) as address:
            started.set_result(str(address))
            await asyncio.Event().wait()
