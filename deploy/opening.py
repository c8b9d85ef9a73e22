"""From a config to a running pipeline, for callers that block."""

from contextlib import ExitStack
from dataclasses import replace

from ..cluster.config import Config
from ..initializer.nodes.group import DEFAULT_WAIT_S
from ..models.compile.compiler import Compiled
from .local import LocalNodes
from .ray_nodes import RAY_WAIT_S, RayNodes
from .steward import Steward


def open_steward(
    resources: ExitStack,
    config: Config,
    compiled: Compiled | None = None,
    *,
    start_nodes: bool,
    ray: str | None = None,
    window: int | None = None,
    wait: float | None = None,
    first_frame: int = 0,
) -> Steward:
    """A running pipeline, which ends with `resources`. With `ray`, its nodes start there."""
    if wait is None:
        wait = DEFAULT_WAIT_S if ray is None else RAY_WAIT_S
    nodes: LocalNodes | RayNodes | None = LocalNodes() if start_nodes else None
    if ray is not None:
        config = replace(config, key=None)
        nodes = RayNodes(config, ray, wait)
    return Steward(
        resources, config, compiled, nodes, window=window, wait=wait, first_frame=first_frame
    )
