"""The runtimes, by name. Each is imported only by a process that uses it.

To add one, write a module with the two functions of `_Module`, and list it in `RUNTIMES`.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from ..errors import ConfigError, MissingExtraError
from .base import Engine, EngineSpec


class Runtime(NamedTuple):
    module: str
    own_bytes: int = 0
    """What it adds to a node's memory for good, once it has been used."""
    can_be_lean: bool = True


RUNTIMES = {
    "onnxruntime": Runtime(".ort"),
    "openvino": Runtime(".openvino", own_bytes=70_000_000, can_be_lean=False),
}
"""Each has the name of its package, and of its extra if it needs one."""


class _Module(Protocol):
    def arithmetic(self, spec: EngineSpec) -> str: ...

    def load(
        self, graph: Path | bytes, spec: EngineSpec, spin: bool, lean: bool, profile: Path | None
    ) -> Engine: ...


def installed_engines() -> list[str]:
    return [name for name in RUNTIMES if find_spec(name)]


def require(spec: EngineSpec) -> str:
    """How float32 is really computed: `float32`, `bf16` or `fp16`. Raises if it cannot be here."""
    return _module(spec.engine).arithmetic(spec)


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
    return _module(spec.engine).load(graph, spec, spin, lean, profile)


def _module(engine: str) -> _Module:
    if engine not in RUNTIMES:
        raise ConfigError(f"this release has no engine '{engine:.40}'. Upgrade Layerline here.")
    if not find_spec(engine):
        raise MissingExtraError(f"`engine: {engine}`", engine)
    return cast(_Module, import_module(RUNTIMES[engine].module, __package__))
