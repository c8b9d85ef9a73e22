"""A pipeline as the page draws it."""

from itertools import groupby
from typing import Any

from ...core.values import INITIALIZER, Address
from ...initializer.active import ActiveDeployment
from ...initializer.nodes.connection import NodeConnection
from ..served import Served
from .rates import Recent

Record = dict[str, Any]


def describe(served: Served, recent: Recent | None) -> Record:
    pipeline = served.pipeline
    active, meter, stats = pipeline.active, pipeline.meter, recent and recent.stats
    nodes = active.group.nodes
    return {
        "frames": meter.frames,
        "errors": meter.errors,
        "dropped": served.dropped,
        "replayed": pipeline.dispatcher.replayed,
        "in_flight": pipeline.dispatcher.in_flight,
        "window": pipeline.dispatcher.window,
        "has_route": pipeline.has_route,
        "no_pictures": served.no_pictures,
        "fps": stats and stats.fps,
        "p50_ms": stats and stats.p50_ms,
        "p99_ms": stats and stats.p99_ms,
        "bottleneck": stats.bottleneck() if stats and stats.frames else None,
        "bottleneck_role": stats and stats.limiting_role,
        "roles": _roles(active, recent),
        "flows": _flows(active),
        "spares": [_health(each) for each in nodes.values() if not each.assignment.parts],
        "broken_links": [
            {"source": node.address, "target": target, "fault": fault}
            for node in nodes.values()
            for target, fault in node.link_faults.items()
            if fault and nodes[Address(target)].is_ready
        ],
    }


def _roles(active: ActiveDeployment, recent: Recent | None) -> list[Record]:
    parts = active.compiled.deployment.parts
    roles = {role.name: role for role in active.config.roles}
    return [
        {
            "name": name,
            "split": "tile" if roles[name].tiled else "shard",
            "codec": roles[name].compress,
            "parts": [
                {
                    "index": index,
                    "nodes": [
                        _node(active, index, at, recent) for at in active.router.placement[index]
                    ],
                }
                for index in indices
            ],
        }
        for name, indices in groupby(range(len(parts)), lambda index: parts[index].role)
    ]


def _flows(active: ActiveDeployment) -> list[tuple[int | str, int | str]]:
    """Pairs of parts, of which the first sends to the second."""
    pairs = dict.fromkeys((edge.source, edge.target) for edge in active.compiled.deployment.edges)
    return [
        ("in" if source == INITIALIZER else source, "out" if target == INITIALIZER else target)
        for source, target in pairs
    ]


def _node(active: ActiveDeployment, index: int, address: Address, recent: Recent | None) -> Record:
    record = _health(active.group.nodes[address])
    if recent and record["state"] == "up":
        load, seconds = recent.loads[index, address], recent.seconds
        record |= {
            "busy": min(load.compute_s / seconds, 1),
            "fps": load.frames / seconds,
            "queue": load.queue_s / seconds,  # By Little's law, the mean number that wait.
            "bytes_per_s": load.bytes_out / seconds,
        }
    return record


def _health(node: NodeConnection) -> Record:
    round_trip_s = node.round_trip_s
    return {
        "address": node.address,
        "state": "up" if node.is_ready else "down" if node.error else "starting",
        "fault": node.error and str(node.error),
        "round_trip_ms": round_trip_s and round_trip_s * 1000,
        "memory": node.rss,
    }
