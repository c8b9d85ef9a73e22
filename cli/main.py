"""The installed commands: `layerline`, `node` and `initializer`."""

import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from ..errors import LayerlineError
from ..release import VERSION
from .handover import hand_over_to_nodejs
from .terminal import say

INTERRUPTED = 130

# Each command's module, and its line in the help, so that neither needs the others loaded.
_COMMANDS = {
    "init": ("init", "Write a first cluster.yaml."),
    "run": ("feed", "Start this host's nodes, feed them frames, and stop them."),
    "node": ("node", "Run one node."),
    "initializer": ("feed", "Feed frames to nodes that are running."),
    "status": ("status", "Show how each node is."),
    "push": ("push", "Send nodes their slices ahead of a run."),
    "inspect": ("inspect", "List a model's layers, and the cost of a cut after each."),
    "verify": ("verify", "Check that the cut model gives the uncut model's outputs."),
    "keygen": ("keygen", "Make a key for a cluster."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in _COMMANDS.items()])


@click.group(cls=_Commands)
@click.version_option(VERSION, prog_name="Layerline")
def _group() -> None:
    """Run one neural network across several small machines."""


def layerline() -> NoReturn:
    _run(None)


def initializer() -> NoReturn:
    _run("initializer")


def node() -> NoReturn:
    hand_over_to_nodejs(sys.argv[1:])
    _run("node")


def _load(name: str) -> click.Command:
    command: click.Command = getattr(import_module(f".{_COMMANDS[name][0]}", __package__), name)
    return command


def _run(name: str | None) -> NoReturn:
    # gRPC's own log repeats, in C++ terms, failures that we explain.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        status = (_load(name) if name else _group).main(
            prog_name=name or "layerline",
            standalone_mode=False,
            help_option_names=["-h", "--help"],
            windows_expand_args=False,
        )
    except click.exceptions.NoArgsIsHelpError as error:
        say(error.format_message())
        status = error.exit_code
    except click.UsageError as error:
        hint = f"\n`{error.ctx.command_path} --help` lists the options." if error.ctx else ""
        say(f"error: {error.format_message()}{hint}")
        status = error.exit_code
    except LayerlineError as error:
        say(f"error: {error}")
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    sys.exit(status or 0)
