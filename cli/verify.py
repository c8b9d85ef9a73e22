"""`layerline verify`."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import click

from ..cluster.config import Config
from ..deploy.opening import open_pipeline
from ..engine import EngineError
from ..errors import ConfigError, FrameError
from ..escapes import printable
from ..initializer.inputs import Inputs, prepare
from ..initializer.pipeline import Pipeline
from ..initializer.preparing import compile_config
from ..initializer.roster import DEFAULT_WAIT_S
from ..models.compiling import Compiled
from ..models.in_process import Slices, Uncut, made_up_inputs, normalise
from ..results.agreement import Agreement
from ..sources.feed import open_feed
from ..sources.frame import Frame
from ..sources.items import as_frame
from ..values import Tensors
from .options import frames_option, wait_option, with_config
from .tables import amount, counted, table
from .terminal import say

_FEW_FRAMES = 8


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@with_config
@click.option("--live", is_flag=True, help="Use the running nodes, not this process.")
@click.option(
    "--rtol",
    type=click.FloatRange(min=0),
    default=1e-3,
    show_default=True,
    metavar="X",
    help="Relative tolerance.",
)
@click.option(
    "--atol",
    type=click.FloatRange(min=0),
    default=1e-5,
    show_default=True,
    metavar="X",
    help="Absolute tolerance.",
)
@frames_option
@wait_option
def verify(
    config: Config,
    sources: tuple[str, ...],
    live: bool,
    rtol: float,
    atol: float,
    frames: int | None,
    wait: float | None,
) -> int:
    """Check that the cut model gives the uncut model's outputs. Exits with 1 if it does not.

    With no SOURCE, a few inputs are made up.
    """
    compiled = compile_config(config)
    whole, agreement, failures = (
        Uncut(compiled.model, compiled.deployment),
        Agreement(rtol, atol),
        0,
    )
    with ExitStack() as resources:
        run: Callable[[Frame, Inputs], Tensors]
        if live:
            wait = DEFAULT_WAIT_S if wait is None else wait
            run = _on_nodes(
                open_pipeline(resources, config, compiled, start_nodes=False, wait=wait)
            )
        else:
            run = _in_process(compiled)
        for frame in _frames(sources, frames, compiled):
            expected = None
            try:
                loaded = replace(frame, load=cache(frame.load))
                inputs = prepare(loaded, compiled)
                expected = whole.run(_as_the_model_takes(inputs, compiled))
                agreement.add(frame.source, run(loaded, inputs), expected)
            except (FrameError, EngineError) as error:
                if not sources and expected is None:
                    remedy = (
                        "Try another `size` under `input`: many models need a multiple of 32."
                        if compiled.deployment.picture
                        else "Name a SOURCE, such as an .npz file of real inputs."
                    )
                    raise ConfigError(
                        f"the uncut model fails on made-up inputs: {error}\n{remedy}"
                    ) from None
                failures += 1
                say(f"{frame.source}: {error}")
    click.echo(f"{_parts(compiled)}\n\n{_verdict(agreement, failures)}")
    return int(bool(agreement.different or failures or not agreement.frames))


def _frames(sources: tuple[str, ...], limit: int | None, compiled: Compiled) -> Iterable[Frame]:
    if not sources and compiled.deployment.picture is None:
        return map(as_frame, made_up_inputs(compiled.deployment, limit or _FEW_FRAMES))
    sources = sources or ("synthetic",)
    feed = open_feed(sources, limit=limit)
    if limit is None and (feed.live or "synthetic" in sources):
        return open_feed(sources, limit=_FEW_FRAMES)
    return feed


def _in_process(compiled: Compiled) -> Callable[[Frame, Inputs], Tensors]:
    slices = Slices(compiled.deployment, compiled.model.store)
    return lambda _, inputs: slices.run(inputs.tensors, inputs.are_pixels)


def _on_nodes(pipeline: Pipeline) -> Callable[[Frame, Inputs], Tensors]:
    def run(frame: Frame, _: Inputs) -> Tensors:
        result = pipeline.submit(frame).result()
        if result.error is not None:
            raise FrameError(result.error)
        return result.outputs

    return run


def _as_the_model_takes(inputs: Inputs, compiled: Compiled) -> Tensors:
    picture = compiled.deployment.picture
    if not (inputs.are_pixels and picture):
        return inputs.tensors
    [kind] = compiled.deployment.inputs
    return {kind.name: normalise(inputs.tensors[kind.name], picture, kind)}


def _parts(compiled: Compiled) -> str:
    deployment, store = compiled.deployment, compiled.model.store
    rows = [
        (
            part.name,
            amount(sum(store.path(file).stat().st_size for file in part.files), "B"),
            ", ".join(dict.fromkeys(edge.tensor for edge in deployment.edges_from(index))),
        )
        for index, part in enumerate(deployment.parts)
    ]
    return table(("Part", ">Slice", "Sends"), rows)


def _verdict(agreement: Agreement, failures: int) -> str:
    frames = counted(agreement.frames, "frame")
    tolerance = f"rtol {agreement.rtol:g}, atol {agreement.atol:g}"
    if agreement.different:
        lines = [
            f"DIFFERENT from the uncut model on {agreement.different:,} of {frames} ({tolerance}).",
            f"First: {printable(agreement.first_difference)}",
        ]
    else:
        lines = [f"Equal to the uncut model on {frames} ({tolerance})."] if agreement.frames else []
    if agreement.frames:
        lines.append(f"Largest difference: {agreement.largest:.3g}")
    if agreement.classified:
        lines.append(f"Same top class: {agreement.same_class:,} of {agreement.classified:,}")
    if failures:
        lines.append(f"{counted(failures, 'frame')} could not be compared.")
    return "\n".join(lines)
