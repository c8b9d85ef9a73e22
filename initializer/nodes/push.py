"""Sending nodes their slices ahead of a run."""

from ...cluster.config import Config
from ...models.compile.compiler import Compiled
from ...proto import wire_pb2 as wire
from ...proto.framing import Tensor
from .assignments import assignments, place
from .connection import Member
from .group import Roster


class Push:
    def __init__(self, compiled: Compiled, config: Config, wait: float) -> None:
        deployment = compiled.deployment
        assigned = assignments(compiled, place(deployment, config), config)
        for assignment in assigned.values():
            assignment.files_only = True
            assignment.ClearField("next_hops")
        self._roster = Roster(assigned, config, compiled.model.store, self, wait)

    async def run(self) -> list[Member]:
        try:
            await self._roster.start(can_work=lambda: False)
        finally:
            await self._roster.close()
        return self._roster.working

    def member_changed(self, member: Member) -> None:
        self._roster.changed.set()

    def received(self, member: Member, item: Tensor | wire.Message) -> None:
        """No frames are sent, so nothing of interest comes back."""
