"""A pipeline's nodes as a group: who is missing, and how long to wait for them."""

import asyncio
import logging
import math
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

from ...cluster.config import Config
from ...core.store import Store
from ...core.values import Address
from ...errors import ClusterError
from ...models.compile.compiler import Compiled
from ...proto import wire_pb2 as wire
from ...proto.faults import LinkError
from ...proto.framing import Tensor
from ...proto.keys import read_key
from ...proto.link import RETRY_S
from .advice import explain
from .assignments import assignments, place
from .connection import Listener, NodeConnection

log = logging.getLogger(__name__)

DEFAULT_WAIT_S = 60.0

SPARE_REPLICA_WAIT_S = 10.0
"""How long a start waits for nodes that it can do without. They are used when they come."""


class NodeGroup:
    def __init__(
        self,
        assignments: Mapping[Address, wire.Assignment],
        config: Config,
        store: Store,
        listener: Listener,
        wait: float,
        pipeline: str = "",
    ) -> None:
        self.nodes = {
            address: NodeConnection(address, assignment, store, listener)
            for address, assignment in assignments.items()
        }
        self.wait = wait
        self.changed = asyncio.Event()
        self.key = read_key(config.key)
        self.remedy = ""
        """For a node that is gone, where it is not the user who starts nodes."""
        self.expects_room = False
        """Whether crowded nodes are about to get room, and so are worth waiting for."""
        self.is_closed = False
        self._config = config
        self._store = store
        self._listener = listener
        self._pipeline = pipeline or uuid.uuid4().hex
        self._tasks: dict[Address, asyncio.Task[None]] = {}
        self._removed: set[Address] = set()

    @property
    def working(self) -> list[NodeConnection]:
        """All but the spares that have no parts, and the addresses that nodes have left."""
        present = (m for m in self.nodes.values() if m.address not in self._removed)
        return [node for node in present if node.assignment.parts]

    @property
    def crowded(self) -> list[Address]:
        return [node.address for node in self.working if node.is_crowded]

    def add(self, address: Address, assignment: wire.Assignment) -> None:
        self._removed.discard(address)
        self.nodes[address] = NodeConnection(address, assignment, self._store, self._listener)
        self._keep(address)

    def remove(self, node: NodeConnection) -> None:
        """It stays in `nodes`, for its figures."""
        self._removed.add(node.address)
        node.reassign(node.assignment)  # Silences it at once.
        if task := self._tasks.pop(node.address, None):
            task.cancel()

    def call_all(self) -> None:
        for address in self.nodes:
            if address not in self._tasks and address not in self._removed:
                self._keep(address)

    async def start(
        self, can_work: Callable[[], bool], patience: float = SPARE_REPLICA_WAIT_S
    ) -> None:
        """Wait for every node; or after a while, until `can_work` finds a way without some.

        `patience` is for those that are down. Others may be slow to take their slices.
        """
        self.call_all()
        works_since = math.inf

        def is_settled(waited: float) -> bool:
            nonlocal works_since
            if self.is_closed:
                raise ClusterError("the cluster is closed.")
            missing, now = self._missing(), time.monotonic()
            is_refused = any(m.error and m.error.fault.needs_a_person for m in self.working)
            overdue = self._is_overdue(waited, min(self.wait, patience))
            works = (overdue or not missing) and can_work()
            works_since = min(works_since, now) if works else math.inf
            if self._is_busy() and now - works_since < SPARE_REPLICA_WAIT_S:
                return False
            if is_refused:
                raise ClusterError(self._explanation())
            return works or not missing

        await self.wait_until(is_settled)
        if missing := self._missing():
            log.warning("Going on without %s. It is used as soon as it can be.", missing)
        if slow := ", ".join(map(str, self._on_their_way())):
            log.warning("Going on while %s still takes its slice", slow)
        for node in self.nodes.values():
            if node.error and not node.assignment.parts:
                log.warning("%s is down: %s", node, node.error)

    async def until_at_rest(self) -> None:
        """Until each node is either ready or down."""
        await self.wait_until(lambda _: self.is_closed or not self._is_busy())

    async def wait_until(
        self, is_settled: Callable[[float], bool], is_change_pending: Callable[[], bool] = bool
    ) -> None:
        """Says whom it waits for. It never gives up while a node is taking its slice."""
        missing_since, waited, said = math.inf, 0.0, ""
        while not is_settled(waited):
            missing = self._missing()
            is_late = self._is_overdue(waited, self.wait)
            if missing and is_late and not self._is_busy() and not is_change_pending():
                raise ClusterError(f"gave up after {self.wait:g} s (--wait). {self._explanation()}")
            if missing and missing != said and self._is_overdue(waited, 0.25):
                left = max(self.wait - waited, 0)
                log.warning(
                    "Waiting %sfor %s", "" if left == math.inf else f"up to {left:.0f} s ", missing
                )
                said = missing
            missing_since = min(missing_since, time.monotonic()) if missing else missing_since
            self.changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.changed.wait(), 0.25)
            waited = max(time.monotonic() - missing_since, 0)

    def leave(self) -> None:
        """Nothing more is sent to the nodes, or heard of them."""
        if self.is_closed:
            return
        self.is_closed = True
        for address, task in self._tasks.items():
            self.nodes[address].reassign(self.nodes[address].assignment)
            task.cancel()
        self.changed.set()

    async def close(self) -> None:
        self.leave()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _keep(self, address: Address) -> None:
        if not self.is_closed:
            keeping = self.nodes[address].keep(self.key, self._pipeline)
            self._tasks[address] = asyncio.create_task(keeping)

    def _is_overdue(self, waited: float, limit: float) -> bool:
        """A link that failed before its far end was ready needs the time for another try."""
        is_node_down = any(node.error for node in self.working)
        needs_no_retry = is_node_down and not self._broken_links()
        return waited >= (limit if needs_no_retry else max(limit, 3 * RETRY_S))

    def _on_their_way(self) -> list[NodeConnection]:
        unready = (node for node in self.working if not node.error and not node.outbox)
        return [node for node in unready if self.expects_room or not node.is_crowded]

    def _is_busy(self) -> bool:
        """Whether a node or link is on its way up."""
        return bool(self._on_their_way()) or any(
            target.address not in source.link_faults for source, target in self._links()
        )

    def _links(self) -> list[tuple[NodeConnection, NodeConnection]]:
        """Those that are needed between nodes that are ready."""
        return [
            (node, target)
            for node in self.working
            for hop in node.assignment.next_hops
            if node.outbox
            and (target := self.nodes[Address(hop)]).outbox
            and target.assignment.parts
        ]

    def _broken_links(self) -> list[tuple[str, str]]:
        return [
            (f"the link from {source} to {target}", fault)
            for source, target in self._links()
            if (fault := source.link_faults.get(target.address))
        ]

    def _down(self) -> list[tuple[NodeConnection, LinkError]]:
        """If some hold a part that no other node does, only those: they are what stops the run."""
        down = [(node, node.error) for node in self.working if node.error]
        served = {part.index for m in self.working if not m.error for part in m.assignment.parts}
        needed = [
            (node, error)
            for node, error in down
            if error.fault.needs_a_person
            or any(p.index not in served for p in node.assignment.parts)
        ]
        return needed or down

    def _missing(self) -> str:
        by_cause = defaultdict(list)
        down = [(str(node), str(error)) for node, error in self._down()]
        for name, cause in down + self._broken_links():
            by_cause[cause.rstrip(".")].append(name)
        return "; ".join(f"{', '.join(names)}: {cause}" for cause, names in by_cause.items())

    def _explanation(self) -> str:
        errors = [(node.address, error) for node, error in self._down()]
        if self.remedy and not any(error.fault.needs_a_person for _, error in errors):
            return f"{self._missing()}.\n{self.remedy}"
        paragraphs = explain(errors, self._config)
        if links := self._broken_links():
            paragraphs += [f"{name} is down: {cause}." for name, cause in links]
            paragraphs.append(
                "Nodes must reach each other at the addresses in the config. A loopback address "
                "will not do where a node on another machine sends to it."
            )
        return "\n".join(paragraphs)


class Push:
    """Sends nodes their slices ahead of a run."""

    def __init__(self, compiled: Compiled, config: Config, wait: float) -> None:
        deployment = compiled.deployment
        assigned = assignments(compiled, place(deployment, config), config)
        for assignment in assigned.values():
            assignment.files_only = True
            assignment.ClearField("next_hops")
        self._group = NodeGroup(assigned, config, compiled.model.store, self, wait)

    async def run(self) -> list[NodeConnection]:
        try:
            await self._group.start(can_work=lambda: False)
        finally:
            await self._group.close()
        return self._group.working

    def node_changed(self, node: NodeConnection) -> None:
        self._group.changed.set()

    def received(self, node: NodeConnection, item: Tensor | wire.Message) -> None:
        """No frames are sent, so nothing of interest comes back."""
