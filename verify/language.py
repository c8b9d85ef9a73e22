"""A language model's logits, computed in this process, and how well two runs' agree."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import psutil

from ..cluster.config import WHOLE, Config
from ..core.values import MAX_PIECE, Array, Part, Sampling
from ..engine.ort import OrtEngine
from ..engine.sequences import Member, new_buffers, run_members
from ..initializer.compile import compile_for
from ..initializer.schedule.sequence import Sequence as TokenSequence
from ..models.footprint import Footprint
from ..models.language import HEAD, Outline
from ..models.model import Model


def logits(
    model: Model, config: Config, texts: Sequence[Sequence[int]], piece: int = MAX_PIECE
) -> Iterator[Array]:
    """After each token of each text, a piece at a time. Only one slice is loaded at once."""
    deployment = compile_for(model, replace(config, outputs=(HEAD,))).deployment
    pieces = [inputs for tokens in texts for inputs in _pieces(tokens, piece)]

    def run(part: Part) -> Iterator[dict[str, Array]]:
        buffers = new_buffers(part.state)
        with closing(OrtEngine(model.store.path(part.slice.graph))) as engine:
            for positions, tensors in pieces:
                arrived = {name: tensors.pop(name) for name in made if name in engine.inputs}
                member = Member(tensors | arrived, positions, buffers)
                yield from run_members(engine, part.state, [member])

    made: Sequence[str] = ()
    for part in deployment.parts[:-1]:
        outputs = list(run(part))
        pieces = [(at, a | b) for (at, a), b in zip(pieces, outputs, strict=True)]
        made = list(outputs[0])
    for last in run(deployment.parts[-1]):
        yield last[deployment.outputs[HEAD]]


def _pieces(tokens: Sequence[int], size: int) -> Iterator[tuple[range, dict[str, Array]]]:
    sequence = TokenSequence(tokens, 1, Sampling(), ())
    for start, stop in pairwise([*range(0, len(tokens), size), len(tokens)]):
        yield range(start, stop), sequence.inputs(sequence.tokens[:stop], start, sampled_from=0)


def least_cut(outline: Outline, config: Config) -> Config:
    """Uncut, unless this machine's memory cannot hold that."""
    blocks = outline.architecture.layers
    need = Footprint.of(outline).loaded_bytes(blocks, True, True, config.context or 0)
    parts = min(math.ceil(2 * need / psutil.virtual_memory().available), blocks)
    cuts = [(f"layers.{number * blocks // parts - 1}",) for number in range(1, parts)]
    roles = (replace(WHOLE, name=f"part{n}", until=until) for n, until in enumerate([*cuts, ()]))
    return replace(config, roles=tuple(roles))


@dataclass
class LogitAgreement:
    tokens: int = 0
    same_top: int = 0
    largest: float = 0.0
    """Of the differences, as a share of the largest logit in its row."""
    _loss: float = 0.0
    _exact_loss: float = 0.0

    @property
    def perplexities(self) -> tuple[float, float]:
        """Ours, and the exact model's."""
        return math.exp(self._loss / self.tokens), math.exp(self._exact_loss / self.tokens)

    def add(self, ours: Array, exact: Array, following: Sequence[int]) -> None:
        self.tokens += len(following)
        self.same_top += int(np.sum(ours.argmax(1) == exact.argmax(1)))
        gaps = np.abs(ours - exact).max(1) / np.abs(exact).max(1)
        self.largest = max(self.largest, float(np.nan_to_num(gaps, nan=np.inf).max()))
        self._loss += loss(ours, following)
        self._exact_loss += loss(exact, following)


def loss(rows: Array, following: Sequence[int]) -> float:
    """The sum of the negative log-likelihoods of the tokens that do follow."""
    shifted = rows - rows.max(1, keepdims=True)
    totals = np.log(np.exp(shifted).sum(1, dtype=np.float64))
    return float(np.sum(totals - shifted[np.arange(len(rows)), following]))
