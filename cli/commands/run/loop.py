"""The body of a run: frames go to the pipeline and results to the sinks, until one ends."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from os.path import realpath
from pathlib import Path

from ....errors import ClusterError, ConfigError, LayerlineError
from ....initializer import blocking
from ....initializer.blocking import in_order
from ....initializer.pipeline import Pipeline
from ....results.sinks.open import Sinks
from ....sources.feed import Feed
from ....sources.frame import Frame
from ...main import INTERRUPTED
from ...terminal import progress_hidden, say
from .report import progress, summary, write_stats


def after_last_result(feed: Feed, sinks: Sinks) -> Iterator[Frame] | None:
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


def stream(
    pipeline: Pipeline,
    feed: Feed,
    frames: Iterator[Frame],
    total: int | None,
    sinks: Sinks,
    stats_file: Path | None,
    prints_results: bool,
) -> int:
    """Returns the exit status."""
    pipeline.is_live = feed.live
    if sinks.need_pictures:
        frames = (replace(frame, keep_picture=True) for frame in frames)
    shares_terminal = progress_hidden if prints_results and sys.stdout.isatty() else nullcontext
    written = errors = 0  # A run that is cut short may have results that it never wrote.
    with _finishing_on_interrupt(pipeline, feed) as interrupted:
        try:
            with progress(pipeline, feed, total):
                for result in in_order(frames, pipeline.submit, lambda: pipeline.capacity):
                    # A picture from the monitor takes a number in the pipeline, but has no line.
                    if result.frame != (number := sinks.first_frame + written):
                        result = replace(result, frame=number)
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
                blocking.run(pipeline.stats()),
                frames=written,
                errors=errors,
                dropped=feed.dropped,
                skipped=feed.skipped,
                bytes_in=pipeline.meter.bytes_in,
            )
            if stats.frames:
                say(summary(stats))
            if stats_file:
                write_stats(stats.as_record(), stats_file)
    return INTERRUPTED if interrupted.is_set() else int(stats.errors > 0)


@contextmanager
def _finishing_on_interrupt(pipeline: Pipeline, feed: Feed) -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM lets the frames in flight finish. The second does not."""
    interrupted = threading.Event()

    def wind_down() -> None:
        say("Finishing the frames in flight. Ctrl-C again stops at once.")
        pipeline.group.wait = 0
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
