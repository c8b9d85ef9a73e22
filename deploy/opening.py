"""From a config to a running pipeline, for callers that block."""

from contextlib import ExitStack

from ..cluster.config import Config
from ..initializer import loop
from ..initializer.pipeline import Pipeline
from ..initializer.placing import require_addresses
from ..initializer.preparing import compile_config
from ..initializer.roster import DEFAULT_WAIT_S
from ..models.compiling import Compiled
from .local import local_nodes


def open_pipeline(
    resources: ExitStack,
    config: Config,
    compiled: Compiled | None = None,
    *,
    start_nodes: bool,
    window: int | None = None,
    wait: float = DEFAULT_WAIT_S,
    first_frame: int = 0,
) -> Pipeline:
    """A running pipeline, which ends with `resources`."""
    if not start_nodes:
        require_addresses(config)
    ready = compiled or compile_config(config)
    placed = resources.enter_context(local_nodes(config)) if start_nodes else config

    async def create() -> Pipeline:
        return Pipeline(ready, placed, window=window, wait=wait, first_frame=first_frame)

    pipeline = loop.run(create())
    resources.callback(lambda: loop.run(pipeline.close()))
    loop.run(pipeline.start())
    return pipeline
