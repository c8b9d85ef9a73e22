"""Emulated boards: each a network namespace, a CPU quota and a shaped link. Needs root."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

from layerline.core.values import DEFAULT_PORT
from layerline.proto.keygen import write_new_key
from support.network import Host, Network
from support.processes import Command, Processes

BOARD_MEGABITS = 100
INITIALIZER_MEGABITS = 1000

_PERIOD_US = 10_000
_MIN_QUOTA_US = 1000
_VERSION_1 = Path("/sys/fs/cgroup/cpu")
_UNSHAPED_MEGABITS = 20_000


class Limits(NamedTuple):
    cores: float
    megabits: int = BOARD_MEGABITS


Cores: TypeAlias = float | Sequence[Limits]
"""The same for all boards, or each one's own."""


class Board:
    def __init__(self, host: Host, resources: ExitStack) -> None:
        self.ip = host.ip
        self.host = host
        root = _VERSION_1 if _VERSION_1.is_dir() else _VERSION_1.parent
        self._group = root / f"layerline-{uuid.uuid4().hex[:8]}"
        self._group.mkdir()
        resources.callback(self._group.rmdir)
        join = 'echo $$ > "$0" && exec "$@"'
        self.prefix = ("sh", "-c", join, str(self._group / "cgroup.procs"), *host.prefix)

    def limit(self, cores: float | None, megabits: int = BOARD_MEGABITS) -> None:
        """None lifts both limits."""
        period = max(_PERIOD_US, round(_MIN_QUOTA_US / (cores or 1)))
        quota = None if cores is None else round(cores * period)
        if self._group.parent == _VERSION_1:
            (self._group / "cpu.cfs_period_us").write_text(str(period))
            (self._group / "cpu.cfs_quota_us").write_text(str(quota or -1))
        else:
            (self._group / "cpu.max").write_text(f"{quota or 'max'} {period}")
        self.host.limit_rate(megabits if cores else _UNSHAPED_MEGABITS)


class Bed:
    def __init__(self, folder: Path, initializer: Host, boards: Sequence[Board]) -> None:
        self.folder = folder
        self.initializer = initializer
        self.boards = boards
        self.key = folder / "cluster.key"

    def limit(self, cores: Cores | None) -> None:
        """Starting and loading go quicker with None, and are not what is measured."""
        self.initializer.limit_rate(INITIALIZER_MEGABITS if cores else _UNSHAPED_MEGABITS)
        for number, board in enumerate(self.boards):
            board.limit(*cores[number]) if isinstance(cores, Sequence) else board.limit(cores)

    def start_nodes(self, processes: Processes) -> list[str]:
        nodes = [self.start_node(processes, board) for board in self.boards]
        return [node.address for node in nodes]

    def start_node(self, processes: Processes, board: Board, port: int = DEFAULT_PORT) -> Command:
        """Each board has a cache of its own."""
        return processes.start(
            *("node", "--listen", f"{board.ip}:{port}", "--key", self.key, "--threads", 1),
            prefix=board.prefix,
            LAYERLINE_CACHE=str(self.folder / f"cache-{board.ip}"),
        )


@contextmanager
def emulated_boards(folder: Path, count: int) -> Iterator[Bed]:
    if os.geteuid():
        raise SystemExit("Emulated boards need root, for namespaces and CPU quotas.")
    with Network() as network, ExitStack() as resources:
        initializer = network.host()
        bed = Bed(folder, initializer, [Board(network.host(), resources) for _ in range(count)])
        if not bed.key.exists():
            write_new_key(bed.key)
        yield bed
