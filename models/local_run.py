"""Running a model here, cut or whole, so that the two can be compared."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from ..core.store import Store
from ..core.values import INITIALIZER, Array, Deployment, PictureInput, Slice, Tensors, TensorType
from ..engine.base import Engine, EngineError, EngineSpec
from ..engine.choose import open_engine
from ..engine.ort import OrtEngine
from ..engine.part import PartRunner
from .model import Model
from .weights import save_slice

_MADE_UP_SIZE = 64

Engines: TypeAlias = dict[Slice, Engine]
Made: TypeAlias = "dict[int, Tensors]"
"""What each part computed for one frame."""


class Slices:
    """A deployment's slices. Each sees only the tensors that its edges bring."""

    def __init__(
        self,
        deployment: Deployment,
        store: Store,
        shared: Engines | None = None,
        spec: EngineSpec = EngineSpec(),  # noqa: B008  It is frozen.
    ) -> None:
        """Deployments that share their engines load the slices that they have in common once."""
        self._deployment = deployment
        engines = {} if shared is None else shared

        def load(piece: Slice, its_spec: EngineSpec) -> Engine:
            if piece not in engines:
                engines[piece] = open_engine(store.path(piece.graph), its_spec)
            return engines[piece]

        def small(*pieces: Slice | None) -> list[Engine | None]:
            return [load(piece, EngineSpec(1)) if piece else None for piece in pieces]

        [self._assembler] = small(deployment.assembler)
        self._runners = [
            PartRunner(load(p.slice, spec), *small(p.normaliser, p.restorer, p.quantiser))
            for p in deployment.parts
        ]

    def run(self, tensors: Tensors, is_picture: bool = False) -> Tensors:
        return self.outputs(self.run_parts(tensors, is_picture, {}))

    def run_parts(self, tensors: Tensors, is_picture: bool, exact: Made) -> Made:
        """`exact` keeps what is computed before any loss, for this frame with other codecs."""
        made: Made = {INITIALIZER: tensors}
        after_loss: set[int] = set()
        for index, runner in enumerate(self._runners):
            edges = self._deployment.edges_into(index)
            if any(edge.stands_for or edge.source in after_loss for edge in edges):
                after_loss.add(index)
                outputs = self._run_part(index, made, is_picture)
            else:
                outputs = exact[index] = exact.get(index) or self._run_part(index, made, is_picture)
            made[index] = runner.quantise(outputs)
        return made

    def outputs(self, made: Made) -> Tensors:
        outputs = self._arriving(INITIALIZER, made)
        if self._assembler:
            outputs = self._assembler.run(outputs)
        return {name: outputs[tensor] for name, tensor in self._deployment.outputs.items()}

    def _run_part(self, index: int, made: Made, is_picture: bool) -> Tensors:
        runner, picture = self._runners[index], self._deployment.picture
        pixels = [picture.tensor] if is_picture and picture else []
        return runner.compute([runner.prepare(self._arriving(index, made), pixels)])[0]

    def _arriving(self, part: int, made: Made) -> dict[str, Array]:
        return {e.tensor: made[e.source][e.tensor] for e in self._deployment.edges_into(part)}


class Uncut:
    """The whole model, giving the same outputs as a deployment of it."""

    def __init__(self, model: Model, deployment: Deployment) -> None:
        self._deployment, self._outputs = deployment, deployment.outputs
        graph, tensors = model.graph, tuple(dict.fromkeys(self._outputs.values()))
        # The user's own file where it will do, so that importing is checked too.
        if model.original and tensors == graph.outputs:
            with suppress(EngineError):
                self._engine = OrtEngine(model.original)
                return
        inputs = [kind.name for kind in deployment.inputs]
        whole = save_slice(graph.extract(range(len(graph.nodes)), inputs, tensors), model.store)
        self._engine = OrtEngine(model.store.path(whole.graph))

    def run(self, tensors: Tensors, are_pixels: bool = False) -> Tensors:
        made = self._engine.run(model_inputs(self._deployment, tensors, are_pixels))
        outputs = {name: made[tensor] for name, tensor in self._outputs.items()}
        return for_one_picture(outputs, self._deployment) if are_pixels else outputs


def model_inputs(deployment: Deployment, tensors: Tensors, are_pixels: bool) -> Tensors:
    """A frame's tensors as the uncut model takes them."""
    if not (are_pixels and deployment.picture):
        return tensors
    picture = deployment.picture
    [kind] = (kind for kind in deployment.inputs if kind.name == picture.tensor)
    return {**tensors, kind.name: normalise(tensors[kind.name], picture, kind)}


def for_one_picture(outputs: Tensors, deployment: Deployment) -> Tensors:
    """Without the rows for its copies, which a model with a fixed batch was given."""
    if (copies := deployment.picture.copies if deployment.picture else 1) == 1:
        return outputs
    return {name: a[:1] if a.shape[:1] == (copies,) else a for name, a in outputs.items()}


def normalise(pixels: Array, picture: PictureInput, kind: TensorType) -> Array:
    """What the normaliser's graph must compute, written a second time in NumPy."""
    values: Array = (pixels[..., ::-1] if picture.order == "bgr" else pixels).astype(np.float32)
    mean, std = np.array(picture.mean, np.float32), np.array(picture.std, np.float32)
    values = (values * np.float32(picture.scale) - mean) / std
    if picture.layout == "nchw":
        values = values.transpose(2, 0, 1)
    if kind.shape is None or len(kind.shape) == 4:
        values = values[None].repeat(picture.copies, axis=0)
    if np.dtype(kind.dtype).kind in "iu":
        values = values.round()
    return np.ascontiguousarray(values, kind.dtype)


def made_up_inputs(deployment: Deployment, frames: int) -> Iterator[Tensors]:
    """Seeded values from 0 to 1, which suit most models: as pixels, token ids or masks."""
    random = np.random.default_rng(0)

    def values(kind: TensorType) -> Array:
        sizes = enumerate(kind.shape or ())
        shape = [size or (_MADE_UP_SIZE if axis else 1) for axis, size in sizes]
        made = np.asarray(random.random(shape))
        if kind.dtype == "object":
            return made.astype(str)
        return np.asarray(made.round() if np.dtype(kind.dtype).kind in "iub" else made, kind.dtype)

    for _ in range(frames):
        yield {kind.name: values(kind) for kind in deployment.inputs}
