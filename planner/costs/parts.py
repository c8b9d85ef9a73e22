"""What each part of a stage costs its node: memory, computing, and traffic.

Every node has one link to a switch, which carries its full rate each way at once. So a node's
costs do not depend on whom it talks to, and stages can be priced one at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import NamedTuple, TypeVar

from ...core.values import Address, Array, Codec
from ...engine.memory import Need
from ...models.compile.tiles.windows import divide_rows
from .facts import BATCH, Chain, Fleet, Machine, Stage

Amount = TypeVar("Amount", float, Array)

INITIALIZER_HOST = Address("initializer")


class Piece(NamedTuple):
    """A part's share of its stage. Bands run from 0, the top of the picture, to 1."""

    need: Need
    share: float = 1.0
    top: float = 0.0
    reads: tuple[float, float] = (0.0, 1.0)
    borders: int = 0


@dataclass
class Traffic:
    """At one node, for one frame and one cut."""

    send_ms: float = 0.0
    receive_ms: float = 0.0
    """These two are the processor's time."""
    out_ms: float = 0.0
    in_ms: float = 0.0
    """And these two the link's."""


def link_ms(machine: Machine, size: Amount) -> Amount:
    return size * 8e-3 / machine.megabits


def handling_ms(machine: Machine, messages: Amount, size: Amount) -> Amount:
    return machine.message_ms * messages + machine.megabyte_ms * size / 1e6


class Costs:
    def __init__(self, chain: Chain, fleet: Fleet) -> None:
        self.chain, self.fleet = chain, fleet
        self.machines = {**fleet.nodes, INITIALIZER_HOST: fleet.initializer}
        self.time_before = cache(self._time_before)
        self.pieces = cache(self._pieces)
        self.held = cache(lambda start, stop: chain.need(start, stop).working)
        self.largest = cache(lambda start, stop: chain.need(start, stop).largest)
        self._reach_time_before = cache(self._weighted_by_reach)

    def compute_ms(self, stage: Stage, piece: Piece, node: Address, lean: bool) -> float:
        machine, start, stop = self.machines[node], stage.start, stage.stop
        before = self.time_before(machine, lean, stage.batch)
        whole = before[stop] - before[start]
        if not piece.borders:
            return whole * piece.share
        # Each layer also computes the rows that the stage's later layers reach for.
        weighted = self._reach_time_before(machine, lean, stage.batch)
        borders = whole * self.chain.reach_before[stop] - (weighted[stop] - weighted[start])
        return min(whole * piece.share + borders * piece.borders / 2, whole)

    def queue_bytes(self, stage: Stage) -> int:
        return self.chain.frame_bytes(stage.start, stage.stop) * stage.batch

    def traffic(
        self, before: Stage, after: Stage, codec: Codec
    ) -> tuple[list[dict[Address, Traffic]], list[dict[Address, Traffic]]]:
        """For each part on either side of a cut, and each replica, if the frame goes that way."""
        cut, machines = after.start, self.machines
        plain, packed = self.chain.sent(cut) / 1e6, self.chain.sent(cut, codec)
        messages = self.chain.messages(cut)
        sent, targets = [0.0] * len(before.parts), [0.0] * len(before.parts)
        received = [0.0] * len(after.parts)
        for source, target, share in self._transfers(before, after):
            sent[source] += share
            received[target] += share
            targets[source] += messages

        def sending(part: int, piece: Piece, machine: Machine) -> Traffic:
            size = packed * sent[part]
            encode = machine.codec(codec).encode_ms * plain * piece.share
            handling = handling_ms(machine, targets[part], size)
            return Traffic(send_ms=encode + handling, out_ms=link_ms(machine, size))

        def receiving(part: int, piece: Piece, machine: Machine) -> Traffic:
            size = packed * received[part]
            decode = machine.codec(codec).decode_ms * plain * (piece.reads[1] - piece.reads[0])
            handling = handling_ms(machine, float(messages), size)
            return Traffic(receive_ms=decode + handling, in_ms=link_ms(machine, size))

        senders, receivers = (
            [
                {node: side(part, piece, machines[node]) for node in stage.parts[part]}
                for part, piece in enumerate(self.pieces(stage))
            ]
            for stage, side in ((before, sending), (after, receiving))
        )
        return senders, receivers

    def feeding(self) -> Stage:
        return Stage(0, 0, ((INITIALIZER_HOST,),))

    def collecting(self) -> Stage:
        return Stage(len(self.chain), len(self.chain), ((INITIALIZER_HOST,),))

    def _transfers(self, before: Stage, after: Stage) -> Iterator[tuple[int, int, float]]:
        """Between parts, each with its share of the cut's bytes. None within a node."""
        readers = list(enumerate(self.pieces(after)))
        for source, made in enumerate(self.pieces(before)):
            replicas = before.parts[source]
            for target, piece in readers:
                top, bottom = piece.reads
                if not after.start:
                    share = 1.0  # Every tile gets the whole picture.
                elif before.split == "tiles":
                    share = min(bottom, made.top + made.share) - max(top, made.top)
                else:
                    share = made.share * (bottom - top)
                if share > 1e-9 and (len(replicas) > 1 or replicas != after.parts[target]):
                    yield source, target, share

    def _pieces(self, stage: Stage) -> list[Piece]:
        chain, start, stop = self.chain, stage.start, stage.stop
        weights, held = chain.weights(start, stop), self.held(start, stop) * stage.batch
        largest = self.largest(start, stop)
        if stage.split != "tiles":
            shares = [share / sum(stage.shares) for share in stage.shares]
            return [
                Piece(Need(round(weights * share), held, round(largest * share)), share)
                for share in shares
            ]
        rows = max(chain.layers[stop - 1].rows, len(stage.parts))
        reach = (chain.reach_before[stop] - chain.reach_before[start]) / 2
        pieces = []
        for run in divide_rows(rows, stage.shares):
            top, bottom = run.start / rows, run.stop / rows
            reads = max(top - reach, 0), min(bottom + reach, 1)
            need = Need(weights, round(held * (reads[1] - reads[0])), largest)
            pieces.append(Piece(need, bottom - top, top, reads, (top > 0) + (bottom < 1)))
        return pieces

    def _layer_times(self, machine: Machine, lean: bool, batch: int) -> list[float]:
        times = machine.lean_ms if lean else machine.layers_ms
        dense, other = (_in_batch(g, batch) for g in (machine.batched_dense, machine.batched_other))
        return [
            time * (dense if layer.reuse == 1 else other)
            for time, layer in zip(times, self.chain.layers, strict=True)
        ]

    def _time_before(self, machine: Machine, lean: bool, batch: int) -> list[float]:
        return [0.0, *accumulate(self._layer_times(machine, lean, batch))]

    def _weighted_by_reach(self, machine: Machine, lean: bool, batch: int) -> list[float]:
        pairs = zip(
            self._layer_times(machine, lean, batch), self.chain.reach_before[1:], strict=True
        )
        return [0.0, *accumulate(time * reach for time, reach in pairs)]


def _in_batch(measured: float, size: int) -> float:
    """A batch's time is a fixed part, which its frames share, and a part for each frame."""
    each = min(max((BATCH * measured - 1) / (BATCH - 1), 0), 1)
    return each + (1 - each) / size
