"""`layerline chat`."""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...cluster.config import Config
from ...core.text import printable
from ...errors import ConfigError, FrameError
from ...initializer import blocking
from ...initializer.pipeline import Pipeline
from ...language.options import OptionError, Options, read_options
from ...launchers.running import open_chat, open_cluster
from ...models.load.importer import import_model
from ...models.model import takes_no_text
from ..options import draft_option, wait_option, with_config
from ..tables import counted
from ..terminal import say
from .run.report import introduction, write_stats

if TYPE_CHECKING:
    from ...language.chat import Chat
    from ...language.generation import Generation
    from ...language.prompts import Message


@click.command()
@click.argument("prompt", required=False)
@with_config
@draft_option
@click.option("--system", metavar="TEXT", help="The system message.")
@click.option("--max-tokens", type=int, metavar="N", help="Of each answer.")
@click.option("--temperature", type=float, metavar="T", help="0 always takes the likeliest token.")
@click.option("--top-p", type=float, metavar="P", help="Draw from the likeliest that add up to P.")
@click.option("--top-k", type=int, metavar="K", help="Draw from the K likeliest.")
@click.option("--repetition-penalty", type=float, metavar="R", help="Above 1, repeats are rarer.")
@click.option("--seed", type=int, metavar="N", help="The same seed gives the same answer.")
@click.option("--stop", multiple=True, metavar="TEXT", help="End an answer before this text.")
@click.option("--thinking/--no-thinking", default=None, help="For a model that can think first.")
@click.option(
    "--stats",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the last answer's figures as JSON.",
)
@wait_option
def chat(
    config: Config,
    prompt: str | None,
    system: str | None,
    stats: Path | None,
    wait: float | None,
    **asked: Any,
) -> None:
    """Talk to a language model. It starts this host's nodes, unless they run already.

    With a PROMPT, it writes the answer to standard output; - reads the prompt from standard input.
    Without one, it converses: Ctrl-C stops an answer, and Ctrl-D leaves.
    """
    try:
        options = read_options(**asked)
    except OptionError as error:
        raise ConfigError(f"--{error.option.replace('_', '-')} {error.rule}") from None
    if stats and not stats.parent.is_dir():
        raise ConfigError(f"--stats cannot write {stats}. Name a file in a folder that exists.")
    if prompt == "-":
        prompt = _piped_input().read().removesuffix("\n")
    if prompt is not None and not prompt.strip():
        raise ConfigError("the prompt is empty. Give some text, or leave it out to converse.")
    model = import_model(config)
    with ExitStack() as resources:
        if (texts := open_chat(resources, model, config)) is None:
            raise takes_no_text(model)
        texts.check_template()
        pipeline = open_cluster(
            resources,
            config,
            start_nodes=True,
            use_running=True,
            wait=wait,
            model=model,
            takes_text=True,
        ).pipeline
        say(introduction(pipeline))
        session = _Session(texts, pipeline, options, system, stats)
        if prompt is None:
            session.converse()
        else:
            session.answer(prompt)


class _Session:
    def __init__(
        self,
        texts: "Chat",
        pipeline: Pipeline,
        options: Options,
        system: str | None,
        stats: Path | None,
    ) -> None:
        self._texts = texts
        self._pipeline = pipeline
        self._options = options
        self._stats = stats
        self._context = pipeline.compiled.deployment.context
        self._messages: list[Message] = []
        if system is not None:
            self._messages.append({"role": "system", "content": system})

    def converse(self) -> None:
        for line in filter(str.strip, _lines()):
            try:
                self.answer(line)
            except KeyboardInterrupt:
                say("Stopped.")
            except (ConfigError, FrameError) as error:
                if not sys.stdin.isatty():
                    raise
                say(f"error: {error}")

    def answer(self, text: str) -> None:
        asked = [*self._messages, {"role": "user", "content": text}]
        messages = self._texts.fitted(asked, self._context, self._options)
        generation = self._texts.generate(self._pipeline, messages, self._options)
        if dropped := (len(asked) - len(messages)) // 2:
            say(
                f"Dropped the oldest {counted(dropped, 'turn')}, to fit the context of "
                f"{self._context:,} tokens."
            )
        shown: list[str] = []
        try:
            for piece in generation:
                shown.append(piece)
                _show(piece)
        finally:
            generation.close()
            if shown:
                self._messages = [*messages, {"role": "assistant", "content": "".join(shown)}]
            _show("\n")
            self._report(generation)

    def _report(self, generation: "Generation") -> None:
        figures = generation.figures()
        if generation.finish_reason == "length" and figures["tokens"] != self._options.max_tokens:
            say(f"The answer is cut off: it filled the context of {self._context:,} tokens.")
        if (rate := figures["tokens_per_second"]) and sys.stderr.isatty():
            share = figures["draft_accepted"]
            guesses = "" if share is None else f"; {share:.0%} of guesses right"
            say(f"({figures['tokens']} tokens, {rate:.1f} a second{guesses})")
        if self._stats:
            run = blocking.run(self._pipeline.stats()).as_record()
            write_stats(
                {**figures, "replayed": run["replayed"], "nodes": run["nodes"]}, self._stats
            )


def _piped_input() -> io.TextIOWrapper:
    return io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "replace")


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.rstrip("\n") for line in _piped_input())
        return
    with suppress(ImportError):
        import readline  # noqa: F401  It gives `input` editing and history.
    say("Ctrl-C stops an answer, and Ctrl-D leaves.")
    with suppress(EOFError):
        while True:
            if not sys.stdout.isatty():
                click.echo("> ", nl=False, err=True)
            try:
                line = input("> " if sys.stdout.isatty() else "")
            except KeyboardInterrupt:
                say("\nCtrl-D leaves.")
            else:
                yield line
    say("")


def _show(text: str) -> None:
    """Only line breaks and tabs may act on a terminal."""
    lines = text.replace("\r", "").split("\n")
    safe = "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)
    click.echo(safe.encode(), nl=False)
