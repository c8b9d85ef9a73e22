"""All that can be done, and can go wrong, before any node is called."""

from dataclasses import replace

from ..cluster.config import Config
from ..models.compiling import Compiled, compile_model
from ..models.importing import import_model
from ..proto.keys import read_key
from ..results.labels import read_labels


def compile_config(config: Config) -> Compiled:
    """The quick checks come first, as a model may take minutes to fetch."""
    read_key(config.key)
    labels = read_labels(config.labels) if config.labels else None
    compiled = compile_model(import_model(config), config)
    return replace(compiled, labels=labels) if labels else compiled
