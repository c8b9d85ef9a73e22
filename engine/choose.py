"""The runtimes, by name. Each is imported only by a process that uses it."""

from importlib import import_module
from pathlib import Path

from .base import Engine, EngineSpec

_ENGINES = {"onnxruntime": (".ort", "OrtEngine")}


def open_engine(
    graph: Path | bytes,
    spec: EngineSpec,
    *,
    spin: bool = False,
    lean: bool = False,
    profile: Path | None = None,
) -> Engine:
    """Blocks. With `spin`, idle threads poll, which is faster only on cores that nobody shares.

    A `lean` engine computes straight from the weight files, which is slower but needs no second
    copy of them. With `profile`, a folder for its files, it times operators until `end_profile`.
    """
    module, name = _ENGINES[spec.engine]
    engine: Engine = getattr(import_module(module, __package__), name)(
        graph, threads=spec.threads, device=spec.device, spin=spin, lean=lean, profile=profile
    )
    return engine
