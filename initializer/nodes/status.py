"""A cluster's check-up: what was found, and what it means."""

import asyncio
import shlex
from collections import defaultdict
from dataclasses import dataclass, field, replace

from ...cluster.config import Config
from ...core.values import Address
from ...proto.faults import Fault, LinkError
from ...proto.keys import Key, read_key
from ...release import VERSION
from .advice import explain, explain_links
from .probe import Answer, probe, probe_links, try_settings
from .settings import node_settings
from .topology import Link, links, possible_flow

_UNDER_VOLTAGE = (
    "the supply's voltage is too low.\nThe board slows down, and may restart. Use a stronger "
    "supply, or a shorter and thicker cable. On the host, this lists the dips:\n"
    "  sudo dmesg | grep -i voltage"
)
_THROTTLED = (
    "the processor is being slowed to keep it cool.\nGive it a heat sink or a fan. On the host, "
    "this shows thousandths of a degree:\n  cat /sys/class/thermal/thermal_zone*/temp"
)
_ONE_NODE = (
    "these addresses all lead to one node.\nList it once. If they should be different hosts, look "
    "for an old line in this machine's /etc/hosts:\n  getent hosts {hosts}"
)
_MAYBE_UNUSED = (
    "The model may not need every one of these links. Once `layerline verify` has cut it on this "
    "machine, only those that it needs are counted."
)


@dataclass(frozen=True)
class Checkup:
    config: Config
    nodes: dict[Address, Answer | LinkError]
    links: dict[Link, float | Fault | None]
    """A round trip in ms, a fault, or None for a link that could not be checked."""
    is_in_doubt: bool = False
    """Whether a broken link may be one that the model does not use."""
    unusable: dict[Address, LinkError] = field(default_factory=dict)
    """Nodes that answer, but lack the engine or the device that they are to use."""

    @property
    def answers(self) -> dict[Address, Answer]:
        return {node: item for node, item in self.nodes.items() if isinstance(item, Answer)}

    def faults(self) -> list[str]:
        """A paragraph for each cause."""
        errors = [(node, item) for node, item in self.nodes.items() if isinstance(item, LinkError)]
        broken = {link: item for link, item in self.links.items() if isinstance(item, Fault)}
        return [
            *explain([*errors, *self.unusable.items()], self.config),
            *self._host_faults(),
            *explain_links(broken),
            *([_MAYBE_UNUSED] if self.is_in_doubt else []),
        ]

    def remarks(self) -> list[str]:
        """What is worth knowing, but stops nothing."""
        remarks = []
        if old := [node for node, answer in self.answers.items() if not answer.can_check_links]:
            remarks.append(
                f"{', '.join(old)}: too old to tell of its host, or to check its links. "
                "It still works in a run."
            )
        if others := sorted(
            {a.description.version.release for a in self.answers.values()} - {VERSION}
        ):
            remarks.append(f"This is Layerline {VERSION}, but nodes run {', '.join(others)}.")
        if remarks:
            remarks.append("Install this release on every host, or roll it out again.")
        return remarks

    def _host_faults(self) -> list[str]:
        by_cause: dict[str, list[Address]] = defaultdict(list)
        by_instance: dict[str, list[Address]] = defaultdict(list)
        for node, answer in self.answers.items():
            by_instance[answer.description.instance or node].append(node)
            # Too low a voltage throttles a Raspberry Pi too, however cool it is.
            if answer.vitals and answer.vitals.under_voltage:
                by_cause[_UNDER_VOLTAGE].append(node)
            elif answer.vitals and answer.vitals.throttled:
                by_cause[_THROTTLED].append(node)
        paragraphs = [f"{', '.join(nodes)}: {cause}" for cause, nodes in by_cause.items()]
        for nodes in by_instance.values():
            if len(nodes) > 1:
                hosts = shlex.join(node.host for node in nodes)
                paragraphs.append(f"{', '.join(nodes)}: {_ONE_NODE.format(hosts=hosts)}")
        return paragraphs


def check_up(config: Config) -> Checkup:
    """Tries every link that the model might need, so that a sound cluster needs no model."""
    possible = links(config, possible_flow(config))
    checkup = asyncio.run(_ask(config, possible, read_key(config.key)))
    is_certain = len(possible_flow(config)) <= 1
    if is_certain or not any(isinstance(item, Fault) for item in checkup.links.values()):
        return checkup
    from .known_flow import known_flow  # It loads ONNX and its runtime.

    if (flow := known_flow(config)) is None:
        return replace(checkup, is_in_doubt=True)
    return replace(checkup, links={link: checkup.links[link] for link in links(config, flow)})


async def _ask(config: Config, possible: list[Link], key: Key | None) -> Checkup:
    nodes = dict(zip(config.addresses, await probe(config.addresses, key), strict=True))
    checkup = Checkup(config, nodes, {})
    outcomes = await probe_links(possible, checkup.answers, key)
    tries = (try_settings(n, a, node_settings(config, n), key) for n, a in checkup.answers.items())
    tried = zip(checkup.answers, await asyncio.gather(*tries), strict=True)
    unusable = {node: outcome for node, outcome in tried if isinstance(outcome, LinkError)}
    return replace(
        checkup, links={link: outcomes.get(link) for link in possible}, unusable=unusable
    )
