"""What a run achieved, and what held it back."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ..values import Address, Part

_BUSY = 0.7


@dataclass(frozen=True)
class NodeStats:
    address: Address
    part: Part
    threads: int
    frames: int
    busy: float
    bytes_out: int
    peak_rss: int | None


@dataclass(frozen=True)
class Stats:
    frames: int
    """Failed ones included."""
    errors: int
    replayed: int
    fps: float
    p50_ms: float | None
    p99_ms: float | None
    window: int
    window_full: float
    nodes: tuple[NodeStats, ...]
    faults: int = 0
    """How often a node or link went down."""
    dropped: int = 0
    skipped: int = 0

    def as_record(self) -> dict[str, Any]:
        def rounded(value: float | None) -> float | None:
            return None if value is None else round(value, 1)

        return {
            "frames": self.frames,
            "errors": self.errors,
            "dropped": self.dropped,
            "skipped": self.skipped,
            "replayed": self.replayed,
            "fps": float(f"{self.fps:.4g}"),
            "latency_ms": {"p50": rounded(self.p50_ms), "p99": rounded(self.p99_ms)},
            "nodes": [
                {
                    "address": str(node.address),
                    "role": node.part.role,
                    "threads": node.threads,
                    "frames": node.frames,
                    "busy": round(node.busy, 3),
                    "bytes_out": node.bytes_out,
                    "peak_rss_mb": rounded(node.peak_rss and node.peak_rss / 1e6),
                }
                for node in self.nodes
            ],
        }

    def bottleneck(self) -> str:
        if self.frames - self.errors < 2 * self.window:
            return "Too few frames to name a bottleneck."
        on_node: dict[Address, float] = defaultdict(float)
        for node in self.nodes:
            on_node[node.address] += node.busy
        working = [node for node in self.nodes if node.frames]

        def load(part: Part) -> tuple[float, float]:
            """How busy its nodes are, with all their roles; then with this one."""
            replicas = [node for node in working if node.part == part]
            frames = [node.frames for node in replicas]  # One that was down for long counts little.
            busy = [on_node[node.address] for node in replicas]
            return fmean(busy, frames), fmean([node.busy for node in replicas], frames)

        part = max((node.part for node in working), key=load)
        busy = min(load(part)[0], 1)
        if busy >= _BUSY:
            return (
                f"Bottleneck: role '{part.role}', whose nodes compute {busy:.0%} of the time. "
                f"{self._how_to_relieve(part)}"
            )
        if self.faults:
            return "Nodes or links were down for part of the run, which hides its bottleneck."
        if self.window_full < 0.5 and not self.dropped:
            return (
                "Bottleneck: the source. Frames are read and decoded more slowly than the nodes "
                f"take them; the busiest role, '{part.role}', computes {busy:.0%} of the time."
            )
        idle = f"No role computes over {busy:.0%} of the time"
        if self._is_one_machine:
            return (
                f"Bottleneck: the window, or this machine's cores. {idle}. "
                f"Try a --window above {self.window}."
            )
        sender = max(self.nodes, key=lambda node: node.bytes_out)
        rate = sender.bytes_out / self.frames * self.fps * 8 / 1e6
        return (
            f"Bottleneck: the network or the window. {idle}, and {sender.address} sends the most, "
            f"{rate:.1f} Mbit/s. If that is all that its link can carry, cut where fewer bytes "
            f"cross; otherwise try a --window above {self.window}."
        )

    @property
    def _is_one_machine(self) -> bool:
        return all(node.address.is_loopback for node in self.nodes)

    def _how_to_relieve(self, part: Part) -> str:
        if self._is_one_machine:
            return (
                "All nodes share this machine's cores; for more speed, put some on other machines."
            )
        if len({node.part.role for node in self.nodes}) == 1:
            return "Add replicas for more speed."
        return f"Give '{part.role}' more nodes or fewer layers."
