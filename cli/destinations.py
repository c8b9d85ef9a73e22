"""The options that say where a run's results go."""

import functools
from dataclasses import dataclass, fields
from os.path import realpath
from pathlib import Path
from typing import Any

import click

from ..cluster.paths import locate
from ..errors import ConfigError
from ..results.sinks.checks import Existing
from ..results.sinks.folders import require_apart
from ..results.sinks.open import Sinks, open_sinks
from ..sources.feed import Feed
from .options import Command
from .watching import keep_option


@dataclass(frozen=True)
class Destinations:
    output: str | None
    save_tensors: Path | None
    annotate: Path | None
    keep: int | None
    stats: Path | None
    timings: bool
    trace: Path | None
    top_k: int
    resume: bool
    append: bool
    overwrite: bool

    @property
    def name(self) -> str:
        """Of the one that tells where an earlier run stopped."""
        return str(self.output or self.save_tensors or self.annotate)

    @property
    def existing(self) -> Existing:
        if self.resume + self.append + self.overwrite > 1:
            raise ConfigError("choose one of --resume, --append and --overwrite.")
        if self.resume or self.append:
            return "resume" if self.resume else "append"
        return "overwrite" if self.overwrite else "refuse"

    def open(self) -> Sinks:
        existing = self.existing
        if self.stats:
            self._check_stats(self.stats)
        return open_sinks(
            self.output,
            self.save_tensors,
            top_k=self.top_k,
            existing=existing,
            timings=self.timings,
            trace=self.trace,
            annotate=self.annotate,
            keep=self.keep,
        )

    def require_apart_from(self, feed: Feed) -> None:
        sources = [file.path for file in feed.files]
        if self.annotate:
            require_apart("--annotate", locate(self.annotate, Path()), ".jpg", sources)
        if self.save_tensors and (self.keep or not self.append):  # Appending replaces nothing.
            require_apart("--save-tensors", locate(self.save_tensors, Path()), ".npz", sources)

    def _check_stats(self, stats: Path) -> None:
        if stats.is_dir() or not stats.parent.is_dir():
            raise ConfigError(f"--stats cannot write {stats}. Name a file in a folder that exists.")
        if stats.suffix.lower() in (".jsonl", ".csv"):
            raise ConfigError(
                f"--stats would replace {stats}, a file for results. Use a .json file."
            )
        if self.trace and realpath(stats) == realpath(self.trace):
            raise ConfigError(
                f"--stats and --trace both name {self.trace}. Give each its own file."
            )


def with_destinations(command: Command) -> Command:
    """The command gets them all as `to`."""

    @click.option(
        "--output",
        metavar="FILE",
        help="Results as FILE.jsonl or FILE.csv; - for JSON lines on standard output.",
    )
    @click.option("--resume", is_flag=True, help="Go on where the output file ends.")
    @click.option("--append", is_flag=True, help="Add to the output file.")
    @click.option("--overwrite", is_flag=True, help="Replace the output file.")
    @click.option("--save-tensors", type=Path, metavar="DIR", help="Each frame's outputs as .npz.")
    @click.option(
        "--annotate",
        type=Path,
        metavar="FILE.mp4|DIR",
        help="The frames with their boxes or top labels drawn.",
    )
    @keep_option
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
    @functools.wraps(command)
    def wrapper(*arguments: Any, **options: Any) -> int | None:
        to = Destinations(*(options.pop(field.name) for field in fields(Destinations)))
        return command(*arguments, to=to, **options)

    return wrapper
