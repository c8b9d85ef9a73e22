"""Run one neural network across several small machines.

The names in `__all__` are the Python API. Everything else in the package may change.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from .errors import ClusterError, ConfigError, FrameError, LayerlineError
from .release import VERSION

if TYPE_CHECKING:
    from .api import Cluster, connect, launch
    from .results.result import Detection, Prediction, Result

__version__ = VERSION
__all__ = [
    "Cluster",
    "ClusterError",
    "ConfigError",
    "Detection",
    "FrameError",
    "LayerlineError",
    "Prediction",
    "Result",
    "connect",
    "launch",
]

# ONNX Runtime reports usage to its makers unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> object:
    """Import on first use, so that a node never loads what only an initializer needs."""
    if name not in __all__:
        raise AttributeError(f"module 'layerline' has no attribute '{name}'")
    module = ".results.result" if name in ("Detection", "Prediction", "Result") else ".api"
    return getattr(import_module(module, __name__), name)
