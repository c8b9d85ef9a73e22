"""How the config asks a node to compute, and what to say where it computes otherwise."""

from collections import defaultdict
from collections.abc import Mapping

from ...cluster.config import Config
from ...core.values import DEFAULT_ENGINE, Address
from ...proto import wire_pb2 as wire

_NEEDS_OPENVINO = (
    "float32 in place of `half`, which ONNX Runtime does not have. Give `engine: openvino` "
    "under `hosts`."
)
_LACKS_HALF = "float32 in place of `half`, as the processor has no bf16 or fp16 arithmetic."
_SLOW_INT8 = (
    "int8 is slower than float32 there ({:.2f} of its speed), and saves only memory and traffic. "
    "`layerline plan --min-agreement 0.97 SOURCE` finds the fastest precision."
)


def node_settings(config: Config, address: Address, is_quantised: bool = False) -> wire.Assignment:
    """`is_quantised` is said of the model, which `half` then leaves as it is."""
    settings = config.settings_for(address)
    return wire.Assignment(
        threads=settings.threads,
        memory=settings.memory,
        device=settings.device,
        engine=settings.engine,
        half=config.precision == "half" and not is_quantised,
    )


def notices(replies: Mapping[Address, wire.Prepared], asked_half: bool) -> list[str]:
    """A line for each way in which these nodes gain nothing from the config's `precision`."""
    by_cause: dict[str, list[Address]] = defaultdict(list)
    slow = {at: reply.int8_speedup for at, reply in replies.items() if 0 < reply.int8_speedup < 1}
    for address, reply in replies.items():
        if address in slow:
            by_cause[_SLOW_INT8.format(max(slow.values()))].append(address)
        if asked_half and reply.arithmetic == "float32":
            cause = _NEEDS_OPENVINO if reply.engine == DEFAULT_ENGINE else _LACKS_HALF
            by_cause[cause].append(address)
    return [f"{', '.join(nodes)}: {cause}" for cause, nodes in by_cause.items()]
