"""From a config to a running pipeline, for callers that block."""

from contextlib import ExitStack
from dataclasses import replace

from ..cluster.config import Config
from ..initializer import loop
from ..initializer.pipeline import Pipeline
from ..initializer.placing import require_addresses
from ..initializer.preparing import compile_config
from ..initializer.roster import DEFAULT_WAIT_S
from ..models.compiling import Compiled
from .local import local_nodes
from .ray_nodes import RAY_WAIT_S, RayNodes


def open_pipeline(
    resources: ExitStack,
    config: Config,
    compiled: Compiled | None = None,
    *,
    start_nodes: bool,
    ray: str | None = None,
    window: int | None = None,
    wait: float | None = None,
    first_frame: int = 0,
) -> Pipeline:
    """A running pipeline, which ends with `resources`. With `ray`, its nodes start there."""
    if wait is None:
        wait = DEFAULT_WAIT_S if ray is None else RAY_WAIT_S
    on_ray = None
    if ray is not None:
        config = replace(config, key=None)
        on_ray = RayNodes(config, ray, wait)
    if not start_nodes:
        require_addresses(config)
    ready = compiled or compile_config(config)
    placed = resources.enter_context(on_ray or local_nodes(config)) if start_nodes else config

    async def create() -> Pipeline:
        pipeline = Pipeline(ready, placed, window=window, wait=wait, first_frame=first_frame)
        if on_ray:
            on_ray.serve(pipeline)
        return pipeline

    pipeline = loop.run(create())
    resources.callback(lambda: loop.run(pipeline.close()))
    loop.run(pipeline.start())
    return pipeline
