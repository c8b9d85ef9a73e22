"""The operator's log of a running pipeline: one line for each fault, and one for its end."""

import asyncio
import logging

from .member import Member

log = logging.getLogger(__name__)

# When a node dies, the links to it fail as well, and may be reported a little before it is.
_SETTLE_S = 1.5


class Journal:
    def __init__(self) -> None:
        self.faults = 0
        self._doubts: dict[tuple[Member, Member], asyncio.TimerHandle] = {}
        self._broken_links: set[tuple[Member, Member]] = set()
        self._down: set[Member] = set()

    def member_changed(self, member: Member) -> None:
        for link in [link for link in self._doubts if member in link]:
            self._doubts.pop(link).cancel()
        if member.error is None:
            self._down.discard(member)
            log.info("%s is ready", member)
        elif member not in self._down or member.error.fault.needs_a_person:
            self._down.add(member)
            self.faults += 1
            log.warning("%s is down: %s", member, member.error)

    def link_changed(self, source: Member, target: Member, fault: str) -> None:
        link = (source, target)
        if not fault and link in self._broken_links:
            self._broken_links.remove(link)
            log.info("The link from %s to %s is up", source, target)
        elif fault and target.outbox and link not in self._broken_links | self._doubts.keys():
            loop = asyncio.get_running_loop()
            self._doubts[link] = loop.call_later(_SETTLE_S, self._blame, source, target, fault)

    def close(self) -> None:
        for doubt in self._doubts.values():
            doubt.cancel()

    def _blame(self, source: Member, target: Member, fault: str) -> None:
        del self._doubts[source, target]
        self._broken_links.add((source, target))
        self.faults += 1
        log.warning("The link from %s to %s is down: %s", source, target, fault)
        self.link_changed(source, target, source.link_faults.get(target.address, ""))
