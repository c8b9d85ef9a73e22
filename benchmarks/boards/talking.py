"""A language model on emulated boards: Layerline's clusters, and llama.cpp's RPC servers."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from layerline.cluster.load import load_config
from rivals import llama_cpp
from support.processes import Command, Lines, Processes

from .bed import INITIALIZER_MEGABITS, Bed, Board, emulated_boards

BOARDS = 4
BOARD_CORES = 0.3
INITIALIZER_CORES = 0.4

_PATIENCE_S = 1800
_RPC_PORT = 50052


def _line(lines: Lines, number: int, command: Command) -> str:
    """A job may take many minutes."""
    lines.wait_until(
        lambda: len(lines.lines) > number or command.process.poll() is not None, _PATIENCE_S
    )
    if len(lines.lines) <= number:
        raise SystemExit(command.log.whole())
    return lines.lines[number]


class Talker:
    """An initializer that stays connected, and is idle between jobs."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._replies = count()
        self._reply()

    def run(self, job: str, *arguments: object) -> Any:
        print(json.dumps([job, *arguments]), file=self._command.process.stdin, flush=True)
        return json.loads(self._reply())

    def _reply(self) -> str:
        return _line(self._command.out, next(self._replies), self._command)


class LanguageBed:
    """Each cluster has CPU quotas of its own, so that an idle one takes none of another's."""

    def __init__(self, bed: Bed, quotas: ExitStack, processes: Processes) -> None:
        self._bed, self._quotas, self._processes = bed, quotas, processes
        self._boards = list(bed.boards)
        self._initializers = [Board(bed.initializer, quotas)]
        self._servers: list[str] = []

    def limit(self, is_limited: bool) -> None:
        for board in self._boards:
            board.limit(BOARD_CORES if is_limited else None)
        for each in self._initializers:
            each.limit(INITIALIZER_CORES if is_limited else None, INITIALIZER_MEGABITS)

    @contextmanager
    def cluster(self, settings: dict[str, Any], boards: int = BOARDS) -> Iterator[Talker]:
        """With nodes of its own, and the planner's cuts."""
        processes, bed = self._processes, self._bed
        self.limit(False)
        own = [Board(board.host, self._quotas) for board in bed.boards[:boards]]
        self._boards += own
        self._initializers.append(Board(bed.initializer, self._quotas))
        nodes = [bed.start_node(processes, board, port=0) for board in own]
        config = {**settings, "key": str(bed.key), "nodes": [node.address for node in nodes]}
        file, prefix = processes.config(config, "talker.yaml"), self._initializers[-1].prefix
        self.limit(True)
        planning = ("layerline", "plan", "--config", file, "--output", file, "--overwrite")
        processes.start(*planning, prefix=prefix).finish(timeout=_PATIENCE_S)
        self.limit(False)
        print(*(role.until for role in load_config(file).roles), flush=True)
        script = Path(__file__).with_name("talker.py")
        command = processes.start(
            "python", "-P", script, file, prefix=prefix, stdin=subprocess.PIPE
        )
        try:
            talker = Talker(command)
            talker.run("one_by_one", ["Hello"], 4)
            self.limit(True)
            yield talker
        finally:
            command.process.stdin.close()
            command.finish()
            for node in nodes:
                node.process.kill()

    def rival(self, program: str, *options: object, ready: str, boards: int = BOARDS) -> str:
        """All its output. The boards are limited from when it has loaded, and logs `ready`.

        On one board, it runs there by itself.
        """
        self.limit(False)
        host = self._initializers[0] if boards > 1 else self._bed.boards[0]
        remote = ("--rpc", ",".join(self._rpc_servers()), "-ngl", 99) if boards > 1 else ()
        merged = ("sh", "-c", 'exec "$@" 2>&1', "sh")
        command = self._processes.start(
            llama_cpp.program(program), *remote, *options, "-t", 1, prefix=(*host.prefix, *merged)
        )
        command.out.wait_for(ready)
        self.limit(True)
        return command.finish(timeout=_PATIENCE_S).stdout

    def _rpc_servers(self) -> Sequence[str]:
        for board in self._bed.boards[len(self._servers) :]:
            server = self._processes.start(
                *(llama_cpp.program("ggml-rpc-server"), "-H", board.ip, "-p", _RPC_PORT, "-t", 1),
                prefix=board.prefix,
            )
            server.log.wait_for("transport")
            self._servers.append(f"{board.ip}:{_RPC_PORT}")
        return self._servers


@contextmanager
def language_bed(folder: Path) -> Iterator[LanguageBed]:
    with (
        emulated_boards(folder, BOARDS) as bed,
        ExitStack() as quotas,
        Processes(folder) as started,
    ):
        yield LanguageBed(bed, quotas, started)
