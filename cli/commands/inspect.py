"""`layerline inspect`."""

import logging
import math
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

import click

from ...cluster.config import WHOLE, Config
from ...cluster.load import load_config
from ...cluster.paths import locate_model, locate_weights
from ...core.text import printable
from ...engine.memory import megabytes
from ...errors import ConfigError, ModelError
from ...initializer.precision import lowered
from ...models.compile.compiler import compile_model
from ...models.compile.memory import need_of
from ...models.compile.picture import describe, picture_input
from ...models.footprint import Footprint
from ...models.inspect import LayerFacts, survey
from ...models.language import EMBEDDING, HEAD, Outline
from ...models.load.importer import import_model, language_outline
from ...models.model import Model
from ..options import trust_option, weights_option
from ..tables import amount, counted, table
from ..terminal import say, start_log

_HEADINGS = (
    "Layer",
    "Operators",
    "Output",
    ">Weights",
    ">Work",
    ">So far",
    ">Cut sends",
    "Also ends",
)

_DROPPED_IF_NARROW = ("Operators", ">Work", "Output")


@click.command()
@click.argument("model")
@weights_option
@trust_option
@click.option(
    "--size",
    nargs=2,
    type=click.IntRange(min=1),
    metavar="HEIGHT WIDTH",
    help="For a model that takes pictures of any size.",
)
def inspect(
    model: str, weights: str | None, trust_model_code: bool, size: tuple[int, int] | None
) -> None:
    """List a model's layers: the names that `until` takes, and what a cut after each would send.

    Figures are for one frame. Work is in multiply-adds; "So far" is the share of all work that is
    done by the end of the layer.
    """
    start_log(logging.INFO)
    weights = weights and locate_weights(weights, Path())
    is_config = model.lower().endswith((".yaml", ".yml"))
    config = load_config(model) if is_config else Config(locate_model(model, Path()), roles=())
    config = replace(config, weights=weights or config.weights, trust_model_code=trust_model_code)
    if outline := language_outline(config):
        click.echo(_language_listing(outline))
        return
    imported = import_model(config)
    layers, graph = survey(imported, size or config.input.size), imported.graph
    work = sum(layer.multiply_adds or 0 for layer in layers)
    rows, done = [], 0
    for layer in layers:
        done += layer.multiply_adds or 0
        rows.append(
            (
                layer.name,
                "+".join(layer.operators),
                _shape(layer.shape),
                amount(layer.weight_bytes, "B") if layer.weight_bytes else "",
                "" if layer.multiply_adds == 0 else amount(layer.multiply_adds),
                f"{done / work:.0%}" if work else "",
                _cut(layer),
                ", ".join(layer.also_ends),
            )
        )
    listing, left_out = table(_HEADINGS, rows), []
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    for heading in _DROPPED_IF_NARROW:
        if max(map(len, listing.splitlines())) > width:
            left_out.append(heading)
            kept = [name not in left_out for name in _HEADINGS]
            listing = table([*compress(_HEADINGS, kept)], ([*compress(row, kept)] for row in rows))
    click.echo(listing)
    if left_out:
        say("Some columns do not fit this terminal. To see them, pipe this into `less -S`.")
    size_in_all = amount(sum(layer.weight_bytes for layer in layers), "B")
    is_known = all(layer.multiply_adds is not None for layer in layers)
    work_in_all = f", {amount(work)} multiply-adds a frame" if is_known else ""
    lines = ["", f"{counted(len(layers), 'layer')}, {size_in_all} of weights{work_in_all}"]
    shapes = {name: layer.shape for layer in layers for name in layer.outputs[:1]}
    for side, names in (("Input", graph.inputs), ("Output", graph.outputs)):
        for kind in map(graph.tensor_type, filter(graph.element_type, names)):
            shape = _shape(shapes.get(kind.name, kind.shape))
            lines.append(f"{side} '{kind.name}': {kind.dtype} {shape}")
    with suppress(ModelError):
        lines.append(f"Pictures: {describe(picture_input(imported, config))}")
    if text := imported.traits.text:
        lines.append(f"Texts: up to {text.max_tokens:,} tokens")
    lines += _memory(imported, config, size)
    click.echo("\n".join(map(printable, lines)))


def _memory(model: Model, config: Config, size: tuple[int, int] | None) -> Iterator[str]:
    """Of the config's slices. If its roles are wrong, this listing is what will mend them."""
    sized = replace(config, input=replace(config.input, size=size or config.input.size))
    whole = replace(config, roles=(WHOLE,))
    for each in (
        replace(sized, roles=config.roles or (WHOLE,)),
        whole,
        Config(config.model, (WHOLE,)),
    ):
        with suppress(ConfigError, ModelError):
            compiled = compile_model(lowered(model, each), each)
            break
    else:
        return
    store, parts = compiled.model.store, compiled.deployment.parts
    precision = f" in {each.precision}" if each.precision else ""
    yield f"Memory{precision}, on top of about 112 MB for a node itself:"
    for part in parts:
        need = need_of(part, store)
        name = "the whole model" if each.roles == (WHOLE,) else f"'{part.name}'"
        yield f"  {name}: {megabytes(need.fast)} loaded fast, {megabytes(need.lean)} lean"
    is_open = any(
        kind.shape is None or None in kind.shape[1:] for kind in compiled.deployment.inputs
    )
    if is_open and not (compiled.deployment.picture or model.traits.text):
        yield "  and more for tensors whose size depends on the frame"


def _language_listing(outline: Outline) -> str:
    shape, footprint = outline.architecture, Footprint.of(outline)
    block, state, cut = footprint.block.stored, shape.state_bytes, 4 * shape.hidden
    rows = [
        (EMBEDDING, footprint.embedding.stored, 0, cut),
        *((f"layers.{number}", block, state, cut) for number in range(shape.layers)),
        (HEAD, footprint.head.stored, 0, 0),
    ]
    listing = table(
        ("Layer", ">Weights", ">State a token", ">Cut sends a token"),
        ([name, *(amount(size, "B") if size else "" for size in sizes)] for name, *sizes in rows),
    )
    weights = sum(map(math.prod, shape.shapes().values()))
    return (
        f"{listing}\n\n{shape.family}, {counted(shape.layers, 'block')}, {amount(weights)} "
        f"weights: {amount(outline.stored_bytes, 'B')} in {outline.precision}\n"
        f"Context: up to {shape.max_context:,} tokens, with "
        f"{amount(shape.layers * state, 'B')} of state for each"
    )


def _shape(shape: tuple[int | None, ...] | None) -> str:
    return "?" if shape is None else "x".join(str(size or "?") for size in shape) or "scalar"


def _cut(layer: LayerFacts) -> str:
    if not layer.can_cut:
        return "no cut"
    tensors = f"{layer.cut_tensors} tensors, " if layer.cut_tensors > 1 else ""
    return tensors + amount(layer.cut_bytes, "B")
