"""Which deployments have slices loaded here, so that one can wait for another to make room."""

import asyncio
import gc
from collections.abc import Iterable
from itertools import count
from weakref import WeakValueDictionary

from .shelf import LoadedPart

_POLL_S = 0.05
_POLLS_BETWEEN_COLLECTIONS = 20


class Tenants:
    """A part counts until nothing refers to it, which may be a step that outlives its session.

    An initializer calls a pipeline's deployments ID/1, ID/2 and so on.
    """

    def __init__(self) -> None:
        self._parts: WeakValueDictionary[tuple[str, int], LoadedPart] = WeakValueDictionary()

    def add(self, name: str, parts: Iterable[LoadedPart]) -> None:
        self._parts.update({(name, id(part)): part for part in parts})

    def has_kin(self, name: str) -> bool:
        """Whether another deployment of the same pipeline is here."""
        pipeline = name.partition("/")[0]
        return any(
            other != name and other.partition("/")[0] == pipeline for other, _ in self._parts
        )

    async def until_alone(self, name: str) -> None:
        for polls in count(1):
            if not self.has_kin(name):
                return
            if polls % _POLLS_BETWEEN_COLLECTIONS == 0:
                gc.collect()  # A traceback may hold a part, and an idle node never collects.
            await asyncio.sleep(_POLL_S)
