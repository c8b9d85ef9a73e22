"""Sending nodes their slices ahead of a run."""

from ...cluster.config import Config
from ...models.compile.compiler import Compiled
from ...proto import wire_pb2 as wire
from ...proto.framing import Tensor
from .assignments import assignments, place
from .connection import NodeConnection
from .group import NodeGroup


class Push:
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
