"""Putting the hops of one frame, each timed by its own node, on the initializer's clock."""

from collections.abc import Callable, Iterable

from ..core.values import Address, Deployment, Hop, Route
from ..proto import wire_pb2 as wire


class Timeline:
    def __init__(self, deployment: Deployment, ahead_s: Callable[[Address], float | None]) -> None:
        """`ahead_s` tells how far a node's clock is ahead of ours, if that is known."""
        self._ahead_s = ahead_s
        self._roles = [part.role for part in deployment.parts]
        self._feeders = [
            {edge.source for edge in deployment.edges_into(part)}
            for part in range(len(deployment.parts))
        ]

    def hops(
        self, timed: Iterable[wire.Hop], route: Route, first_sent: float, sent: float, now: float
    ) -> tuple[Hop, ...]:
        """An error in a clock never puts a hop before its inputs left, or after the result."""
        hops: dict[int, Hop] = {}
        sent_ms, now_ms = (sent - first_sent) * 1000, (now - first_sent) * 1000
        for hop in sorted(timed, key=lambda hop: hop.part):
            part, address = hop.part, route[hop.part]
            left_ms = max(
                hops[f].finished_ms if f in hops else sent_ms for f in self._feeders[part]
            )
            ahead_s = self._ahead_s(address)
            arrived_ms = 0.0 if ahead_s is None else (hop.arrived_s - ahead_s - first_sent) * 1000
            latest_ms = now_ms - hop.queue_ms - hop.codec_ms - hop.compute_ms
            arrived_ms = max(min(arrived_ms, latest_ms), left_ms)
            hops[part] = Hop(
                part,
                address,
                hop.queue_ms,
                hop.compute_ms,
                hop.bytes_out,
                codec_ms=hop.codec_ms,
                transfer_ms=arrived_ms - left_ms,
                batch=hop.batch or 1,
                role=self._roles[part],
                arrived_ms=arrived_ms,
            )
        return tuple(hops.values())
