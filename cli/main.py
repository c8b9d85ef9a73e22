"""The installed commands: `layerline`, `node` and `initializer`."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import click

from ..errors import LayerlineError
from ..release import VERSION
from .terminal import say

NODE_OPTIONS = frozenset(
    {"--role", "--config", "--listen", "--key", "--insecure", "--threads", "--memory"}
    | {"--device", "--engine", "--cache-size", "--attached", "-d", "--debug", "-h", "--help"}
)

_TRIED = "LAYERLINE_NODE_TRIED"

INTERRUPTED = 130

_COMMANDS = {
    "init": ("init", "Write a first cluster.yaml."),
    "plan": ("plan.command", "Measure the nodes, and find the best roles for them."),
    "run": ("run.command", "Start this host's nodes, feed them frames, and stop them."),
    "chat": ("chat", "Talk to a language model."),
    "node": ("node", "Run one node."),
    "initializer": ("run.command", "Feed frames to nodes that are running."),
    "serve": ("serve", "Answer other programs over HTTP and gRPC, and show the monitor."),
    "status": ("status", "Check each node and link, and say how to mend a fault."),
    "health": ("health", "Exit with 0 if one node is serving."),
    "push": ("push", "Send nodes their slices ahead of a run."),
    "inspect": ("inspect", "List a model's layers, and the cost of a cut after each."),
    "verify": ("verify.command", "Check that the cut model gives the uncut model's outputs."),
    "keygen": ("keygen", "Make a key for a cluster."),
    "deploy": ("deploy.command", "Roll nodes out with Ansible, Compose or Kubernetes."),
}


def hand_over_to_nodejs(arguments: list[str]) -> None:
    """Node.js is called `node` too. Returns only if the call is for us, or PATH has no other."""
    if arguments and arguments[0].partition("=")[0] in NODE_OPTIONS:
        return
    # A version manager's shim, or another install of ours, may hand the call back to us.
    # It keeps the process id, which tells that from a new call by a child of Node.js.
    process, *tried = os.environ.get(_TRIED, "").split(os.pathsep)
    tried = tried if process == str(os.getpid()) else []
    tried.append(str(Path(sys.argv[0]).resolve().parent))
    for folder in os.get_exec_path():
        other, place = shutil.which("node", path=folder), str(Path(folder).resolve())
        if other and place not in tried:
            if sys.platform == "win32":
                sys.exit(subprocess.call([other, *arguments]))
            os.environ[_TRIED] = os.pathsep.join([str(os.getpid()), *tried, place])
            os.execv(other, [other, *arguments])


class LazyGroup(click.Group):
    """`entries` has each command's module, and its line in the help."""

    def __init__(
        self, *arguments: Any, entries: Mapping[str, tuple[str, str]], **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._entries = entries

    def load(self, name: str) -> click.Command:
        module = import_module(f".commands.{self._entries[name][0]}", __package__)
        command: click.Command = getattr(module, name)
        return command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._entries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.load(cmd_name) if cmd_name in self._entries else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in self._entries.items()])


@click.group(cls=LazyGroup, entries=_COMMANDS)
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


def _run(name: str | None) -> NoReturn:
    # gRPC's own log repeats, in C++ terms, failures that we explain.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        status = (_group.load(name) if name else _group).main(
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
