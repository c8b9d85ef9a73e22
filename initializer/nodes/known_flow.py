"""Which roles send to which, if an earlier command has left the cut model in the cache."""

import logging
import os
from collections.abc import Iterable

from ...cluster.config import Config
from ...core.store import Store, StoreError, cache_folder
from ...core.values import INITIALIZER, Digest
from ...errors import LayerlineError
from ...models.compile.compiler import compile_model
from ...models.load.importer import import_model
from .topology import Flow


class _EarlierWork(Store):
    """Stops an import or a cut that the cache cannot answer, as it may take minutes."""

    def note(self, key: Digest) -> bytes:
        if (text := super().note(key)) is None:
            raise StoreError("not done before")
        return text

    def lacking(self, digests: Iterable[Digest]) -> list[Digest]:
        if super().lacking(digests):
            raise StoreError("no longer whole")
        return []


def known_flow(config: Config) -> Flow | None:
    """Nothing is downloaded or converted. For a command: it takes the process off the hub."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    # The one model whose weights come from elsewhere, and are fetched before the cache is asked.
    is_vgg16 = config.model == "vgg16" and config.weights in (None, "imagenet")
    if is_vgg16 and not any(cache_folder("downloads").glob("vgg16*")):
        return None
    logging.disable()  # Or it would announce a download that does not happen.
    try:
        model = import_model(config, _EarlierWork(cache_folder("models")))
        deployment = compile_model(model, config).deployment
    except LayerlineError:
        return None
    finally:
        logging.disable(logging.NOTSET)
    return {
        (deployment.parts[edge.source].role, deployment.parts[edge.target].role)
        for edge in deployment.edges
        if INITIALIZER not in (edge.source, edge.target)
    }
