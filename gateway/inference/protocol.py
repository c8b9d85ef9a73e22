"""The Open Inference Protocol's answers, before they are written as JSON or protobuf."""

from collections.abc import Sequence
from typing import Any

from ...core.values import Array, Tensors, TensorType
from ...errors import did_you_mean
from ...release import VERSION
from ...sources.frame import Frame
from ..errors import RefusalError, bad_request, status_of
from ..registry import Registry
from ..served import HangUp, Served
from .tensors import datatype_of, require_distinct

MODEL_VERSION = "1"

SERVER_METADATA: dict[str, Any] = {
    "name": "layerline",
    "version": VERSION,
    "extensions": ["binary_tensor_data"],
}


def is_ready(registry: Registry) -> bool:
    """Loading or unloading one model must not take the gateway out of a load balancer."""
    return all(served.state != "UNAVAILABLE" for served in registry.models.values())


def model_metadata(served: Served) -> dict[str, Any]:
    compiled = served.pipeline.compiled
    deployment, graph = compiled.deployment, compiled.model.graph
    return {
        "name": served.name,
        "versions": [MODEL_VERSION],
        "platform": "onnx_onnxv1",
        "inputs": [_described(kind.name, kind) for kind in deployment.inputs],
        "outputs": [
            _described(name, graph.tensor_type(tensor))
            for name, tensor in deployment.outputs.items()
        ],
    }


def index(registry: Registry, *, only_ready: bool = False) -> list[dict[str, Any]]:
    entries = {
        name: {
            **model_metadata(served),
            "version": MODEL_VERSION,
            "state": served.state,
            "roles": {
                role.name: {"nodes": role.addresses, "compress": role.compress}
                for role in served.pipeline.config.roles
            },
        }
        for name, served in registry.models.items()
    }
    for name, stage in registry.stages.items():
        entries.setdefault(name, {"name": name, "version": MODEL_VERSION, "state": "LOADING"})
        entries[name]["stage"] = stage
    return [entry for entry in entries.values() if entry["state"] == "READY" or not only_ready]


async def infer(
    served: Served, inputs: Tensors, wanted: Sequence[str], hang_up: HangUp | None = None
) -> dict[str, Array]:
    """For the holder of a place. Gives the wanted outputs in their order, or else all."""
    require_distinct(wanted, "output")
    _require_known(wanted, list(served.pipeline.compiled.deployment.outputs))
    result = await served.infer(Frame("request", lambda: inputs), inputs, hang_up)
    if result.error is not None:
        raise RefusalError(status_of(result), result.error)
    _require_known(wanted, list(result.outputs))  # A change may have come between.
    return {name: result.outputs[name] for name in wanted or result.outputs}


def _require_known(wanted: Sequence[str], known: list[str]) -> None:
    for name in wanted:
        if name not in known:
            raise bad_request(
                f"the model has no output '{name:.100}'.{did_you_mean(name[:100], known)} "
                f"It gives {', '.join(map(repr, known))}."
            )


def _described(name: str, kind: TensorType) -> dict[str, Any]:
    """The protocol cannot say that a rank is open."""
    shape = [-1] if kind.shape is None else [-1 if size is None else size for size in kind.shape]
    return {"name": name, "datatype": datatype_of(kind.dtype), "shape": shape}
