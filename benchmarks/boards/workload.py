"""A model with its inputs, and the outputs that the uncut model gives for them."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from layerline.cluster.load import load_config
from layerline.core.values import Array
from layerline.engine.ort import OrtEngine
from layerline.initializer.compile import compile_config
from layerline.initializer.inputs import prepare
from layerline.models.compile.compiler import Compiled
from layerline.models.local_run import normalise
from layerline.sources.feed import open_feed
from layerline.sources.items import as_frame

MADE_PHOTOS = 200

_SENTENCES = 40


@dataclass(frozen=True)
class Workload:
    model: Mapping[str, Any]
    """The config's keys that name the model."""
    graph: Path
    photos: Sequence[Path]
    inputs: Path
    """The photos as the model takes them, in one .npy file; or several inputs in an .npz."""
    expected: Array

    @property
    def typical_frame(self) -> Path:
        if self.photos:
            return self.photos[0]
        path = self.inputs.with_name("typical.npz")
        np.savez(path, **{name: stack[0] for name, stack in np.load(self.inputs).items()})
        return path

    def compiled(self, roles: Mapping[str, Any]) -> Compiled:
        return compile_config(load_config({**self.model, "roles": roles}, insecure=True))


def write_photos(folder: Path) -> list[Path]:
    """Distinct JPEGs of the size that is usual in ImageNet, cut from the samples."""
    photos = [frame.load().resize((700, 575)) for frame in open_feed(["sample"])]
    paths = [folder / f"{number}.jpg" for number in range(MADE_PHOTOS)]
    for number, path in enumerate(paths):
        box = (number, number, number + 500, number + 375)
        photos[number % len(photos)].crop(box).save(path, quality=90)
    return paths


def folder_of(photos: Sequence[Path], folder: Path) -> Path:
    folder.mkdir()
    for photo in photos:
        shutil.copy(photo, folder)
    return folder


def workload(model: Mapping[str, Any], photos: Sequence[Path], folder: Path) -> Workload:
    compiled = compile_config(load_config({**model, "roles": {"whole": {"nodes": 1}}}))
    picture, [kind] = compiled.deployment.picture, compiled.deployment.inputs
    pixels = (prepare(as_frame(photo), compiled).tensors[kind.name] for photo in photos)
    inputs = np.stack([normalise(each, picture, kind) for each in pixels])
    return with_outputs(model, compiled, photos, inputs, folder)


def sentences(model: Mapping[str, Any], tokens: int, folder: Path) -> Workload:
    """Seeded token ids, for a model of BERT's kind."""
    compiled = compile_config(load_config({**model, "roles": {"whole": {"nodes": 1}}}))
    graph, path = compiled.model.store.path(compiled.model.whole.graph), folder / "sentences.npz"
    ids = np.random.default_rng(0).integers(1000, 20_000, (_SENTENCES, 1, tokens))
    stacks = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    np.savez(path, **stacks)
    engine = OrtEngine(graph)
    runs = (engine.run({name: s[n] for name, s in stacks.items()}) for n in range(_SENTENCES))
    return Workload(model, graph, (), path, np.stack([run[engine.outputs[0]] for run in runs]))


def with_outputs(
    model: Mapping[str, Any],
    compiled: Compiled,
    photos: Sequence[Path],
    inputs: Array,
    folder: Path,
) -> Workload:
    graph = compiled.model.store.path(compiled.model.whole.graph)
    engine, path = OrtEngine(graph), folder / f"{graph.name}.npy"
    np.save(path, inputs)
    outputs = [engine.run({engine.inputs[0]: each})[engine.outputs[0]] for each in inputs]
    if len({(each.argmax(), f"{each.max():.2g}") for each in outputs}) < min(len(outputs), 3):
        raise SystemExit("These inputs give like outputs, so a mixed-up frame would go unseen.")
    return Workload(model, graph, photos, path, np.stack(outputs))
