"""How a pipeline's results are to be read."""

from ..cluster.config import Config
from ..models.compiling import Compiled
from ..results.scoring import Scoring


def scoring_for(compiled: Compiled, config: Config) -> Scoring:
    inner = compiled.deployment.outputs.keys() - compiled.model.graph.outputs
    return Scoring(compiled.scores, compiled.labels, inner)
