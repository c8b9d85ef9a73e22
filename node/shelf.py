"""The slices that are loaded, shared by all pipelines that use the same ones."""

import threading
from weakref import WeakValueDictionary

from ..engine import Engine
from ..store import Store
from ..values import Digest


class Shelf:
    """A slice stays loaded for as long as an assignment refers to its Engine."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._engines: WeakValueDictionary[tuple[Digest, int], Engine] = WeakValueDictionary()
        self._loading = threading.Lock()  # One at a time: loading is a node's peak of memory.

    def load(self, graph: Digest, threads: int, spin: bool = False) -> Engine:
        """Blocks."""
        with self._loading:
            engine = self._engines.get((graph, threads))
            if engine is None:
                engine = Engine(self._store.path(graph), threads=threads, spin=spin)
                self._engines[graph, threads] = engine
            return engine
