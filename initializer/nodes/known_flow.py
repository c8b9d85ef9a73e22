"""Which roles send to which, if an earlier command has left the cut model in the cache."""

from ...cluster.config import Config
from ...core.values import INITIALIZER
from ...errors import LayerlineError
from ...models.compile.compiler import compile_model
from ...models.load.importer import import_model
from ..precision import lowered
from .topology import Flow


def known_flow(config: Config) -> Flow | None:
    """Nothing is downloaded, converted or cut, as that may take minutes."""
    try:
        model = lowered(import_model(config, cached_only=True), config)
        deployment = compile_model(model, config).deployment
    except LayerlineError:
        return None
    return {
        (deployment.parts[edge.source].role, deployment.parts[edge.target].role)
        for edge in deployment.edges
        if INITIALIZER not in (edge.source, edge.target)
    }
