"""Groups whose commands are loaded only when called."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import click


class LazyGroup(click.Group):
    """`entries` has each command's module, and its line in the help."""

    def __init__(
        self, *arguments: Any, entries: Mapping[str, tuple[str, str]], **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._entries = entries

    def load(self, name: str) -> click.Command:
        module = import_module(f".{self._entries[name][0]}", __package__)
        command: click.Command = getattr(module, name)
        return command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._entries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.load(cmd_name) if cmd_name in self._entries else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in self._entries.items()])
