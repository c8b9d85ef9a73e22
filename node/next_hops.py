"""One pipeline's links from this node to the nodes after it."""

import asyncio
import logging
from collections.abc import Callable, Iterable

from ..core.values import Address
from ..proto import wire_pb2 as wire
from ..proto.faults import Fault, LinkError
from ..proto.keys import Key
from ..proto.link import RETRY_S, open_link
from ..proto.outbox import Outbox

log = logging.getLogger(__name__)


class NextHops:
    """Keeps the links up, and reports each change so that routes can avoid a broken one."""

    def __init__(
        self, pipeline: str, key: Key | None, report: Callable[[wire.Message], None]
    ) -> None:
        self._pipeline = pipeline
        self._key = key
        self._report = report
        self._keepers: dict[str, asyncio.Task[None]] = {}
        self._outboxes: dict[str, Outbox] = {}

    def outbox(self, address: str) -> Outbox | None:
        return self._outboxes.get(address)

    def keep(self, addresses: Iterable[str]) -> None:
        """Have links to these addresses, and to no others."""
        wanted = set(addresses)
        for address in self._keepers.keys() - wanted:
            self._keepers.pop(address).cancel()
        for address in wanted - self._keepers.keys():
            self._keepers[address] = asyncio.create_task(self._keep(Address(address)))

    async def _keep(self, address: Address) -> None:
        fault: Fault | None = None
        while True:
            try:
                async with open_link(
                    address, self._key, self._pipeline, from_initializer=False
                ) as link:
                    log.info("Link to %s is up", address)
                    fault = None
                    self._outboxes[address] = link.outbox
                    self._tell(address, "")
                    try:
                        await link.run(lambda _: None)
                    finally:
                        del self._outboxes[address]
            except LinkError as error:
                if error.fault is not fault:
                    log.info("Link to %s is down: %s", address, error)
                    self._tell(address, str(error))
                fault = error.fault
            await asyncio.sleep(RETRY_S)

    def _tell(self, address: Address, fault: str) -> None:
        self._report(wire.Message(link_state=wire.LinkState(address=address, fault=fault)))
