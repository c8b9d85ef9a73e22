"""`layerline run` and `layerline initializer`."""

import json
import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from os.path import realpath
from pathlib import Path

import click

from ..cluster.config import Config
from ..deploy.opening import open_pipeline
from ..errors import ClusterError, ConfigError, LayerlineError
from ..initializer import loop
from ..initializer.ordering import in_order
from ..initializer.pipeline import Pipeline
from ..initializer.stats import Stats
from ..results.sinks import Sinks, open_sinks
from ..results.writing import Existing
from ..sources.feed import Feed, open_feed
from ..sources.frame import Frame
from .main import INTERRUPTED
from .options import frames_option, labels_option, wait_option, with_config
from .report import introduction, progress, summary
from .terminal import progress_hidden, say

_SOURCES = """

A SOURCE is a picture, a folder, a glob, a video file, camera:0, picamera:0, an rtsp:// or http://
stream, - (video on standard input), an .npz or .npy file of model inputs, `synthetic` or `sample`.
"""

_ray_option = click.option(
    "--ray", metavar="ADDRESS", help="Start the nodes on the Ray cluster whose head is here."
)


def _command(name: str, purpose: str, *, start_nodes: bool) -> click.Command:
    @click.command(name, help=purpose + _SOURCES)
    @click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
    @with_config
    @click.option(
        "--output",
        metavar="FILE",
        help="Results as FILE.jsonl or FILE.csv; - for JSON lines on standard output.",
    )
    @click.option("--resume", is_flag=True, help="Go on where the output file ends.")
    @click.option("--append", is_flag=True, help="Add to the output file.")
    @click.option("--overwrite", is_flag=True, help="Replace the output file.")
    @click.option("--save-tensors", type=Path, metavar="DIR", help="Each frame's outputs as .npz.")
    @click.option("--stats", type=Path, metavar="FILE", help="The run's figures as JSON.")
    @click.option("--timings", is_flag=True, help="Add each hop's times to the results.")
    @click.option("--trace", type=Path, metavar="FILE.json", help="A timeline for Perfetto.")
    @click.option(
        "--top-k",
        type=click.IntRange(min=1),
        default=5,
        metavar="K",
        help="Classes for each frame.  [default: 5]",
    )
    @labels_option
    @frames_option
    @click.option("--loop", "repeat", is_flag=True, help="Start over at the end of the sources.")
    @click.option(
        "--window",
        type=click.IntRange(min=1),
        metavar="N",
        help="Frames in flight.  [default: it adjusts itself]",
    )
    @wait_option
    def command(
        config: Config,
        sources: tuple[str, ...],
        output: str | None,
        save_tensors: Path | None,
        stats: Path | None,
        timings: bool,
        trace: Path | None,
        top_k: int,
        frames: int | None,
        repeat: bool,
        window: int | None,
        wait: float | None,
        ray: str | None = None,
        **modes: bool,
    ) -> int:
        existing = _what_to_do_with_earlier_results(**modes)
        if stats and (stats.is_dir() or not stats.parent.is_dir()):
            raise ConfigError(f"--stats cannot write {stats}. Name a file in a folder that exists.")
        if stats and stats.suffix.lower() in (".jsonl", ".csv"):
            raise ConfigError(
                f"--stats would replace {stats}, a file for results. Use a .json file."
            )
        if stats and trace and realpath(stats) == realpath(trace):
            raise ConfigError(f"--stats and --trace both name {trace}. Give each its own file.")
        with ExitStack() as resources:
            sinks = resources.enter_context(
                open_sinks(
                    output,
                    save_tensors,
                    top_k=top_k,
                    existing=existing,
                    timings=timings,
                    trace=trace,
                )
            )
            done = sinks.first_frame if existing == "resume" else 0
            # One frame early, to see that the sources are still those of the earlier run.
            feed = open_feed(
                sources,
                loop=repeat,
                limit=frames and max(frames, done),
                skip=max(done - 1, 0),
                wait=wait,
            )
            resources.callback(feed.close)
            remaining = _after_last_result(feed, sinks) if done else iter(feed)
            if remaining is None:
                say(f"{output or save_tensors} is complete: the sources have no more frames.")
                return int(bool(sinks.earlier_errors))
            if wait is None and feed.live:
                wait = math.inf
            pipeline = open_pipeline(
                resources,
                config,
                start_nodes=start_nodes,
                ray=ray,
                window=window,
                wait=wait,
                first_frame=sinks.first_frame,
            )
            say(introduction(pipeline))
            sinks.begin(pipeline.compiled.deployment)
            total = feed.total and feed.total - bool(done)
            prints = output in (None, "-")
            status = _stream(pipeline, feed, remaining, total, sinks, stats, prints, bool(window))
            return status or int(bool(done and sinks.earlier_errors))

    return _ray_option(command) if start_nodes else command


run = _command("run", "Start this host's nodes, feed them frames, and stop them.", start_nodes=True)
initializer = _command("initializer", "Feed frames to nodes that are running.", start_nodes=False)


def _what_to_do_with_earlier_results(resume: bool, append: bool, overwrite: bool) -> Existing:
    if resume + append + overwrite > 1:
        raise ConfigError("choose one of --resume, --append and --overwrite.")
    return "resume" if resume else "append" if append else "overwrite" if overwrite else "refuse"


def _after_last_result(feed: Feed, sinks: Sinks) -> Iterator[Frame] | None:
    """None if no frames are left."""
    frames = iter(feed)
    last, earlier = next(frames, None), sinks.last_source
    if last is None or (earlier and realpath(earlier) != realpath(last.source)):
        now = f"is {last.source}" if last else "is past their end"
        raise ConfigError(
            f"cannot resume: frame {sinks.first_frame - 1} was {earlier}, but with these "
            f"sources it {now}. Give the same sources as before, or use --append or --overwrite."
        )
    if (first := next(frames, None)) is None:
        return None
    say(f"Resuming at frame {sinks.first_frame}")
    return chain([first], frames)


def _stream(
    pipeline: Pipeline,
    feed: Feed,
    frames: Iterator[Frame],
    total: int | None,
    sinks: Sinks,
    stats_file: Path | None,
    prints_results: bool,
    window_is_fixed: bool,
) -> int:
    pipeline.is_live = feed.live
    shares_terminal = progress_hidden if prints_results and sys.stdout.isatty() else nullcontext
    written = errors = 0  # A run that is cut short may have results that it never wrote.
    with _finishing_on_interrupt(pipeline, feed) as interrupted:
        try:
            with progress(pipeline, feed, total):
                for result in in_order(frames, pipeline.submit, lambda: pipeline.places):
                    with shares_terminal():
                        sinks.write(result)
                    written += 1
                    errors += result.error is not None
        except LayerlineError as error:
            if isinstance(error, ClusterError) and written and not (prints_results or feed.live):
                error.args = (f"{error}\nThen add --resume to go on from where the output ends.",)
            if not interrupted.is_set():
                raise
        finally:
            stats = replace(
                loop.run(pipeline.stats()),
                frames=written,
                errors=errors,
                dropped=feed.dropped,
                skipped=feed.skipped,
                window_is_fixed=window_is_fixed,
                bytes_in=pipeline.meter.bytes_in,
            )
            if stats.frames:
                say(summary(stats))
            if stats_file:
                _write_stats(stats, stats_file)
    return INTERRUPTED if interrupted.is_set() else int(stats.errors > 0)


@contextmanager
def _finishing_on_interrupt(pipeline: Pipeline, feed: Feed) -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM lets the frames in flight finish. The second does not."""
    interrupted = threading.Event()

    def wind_down() -> None:
        say("Finishing the frames in flight. Ctrl-C again stops at once.")
        pipeline.roster.wait = 0
        feed.close()

    def handle(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()
        threading.Thread(target=wind_down).start()  # A handler may not take locks.

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _write_stats(stats: Stats, path: Path) -> None:
    try:
        path.write_text(json.dumps(stats.as_record(), indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise LayerlineError(f"cannot write {path}: {error.strerror}.") from None
