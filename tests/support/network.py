"""Hosts in network namespaces, on a switch in a namespace of its own, with no way out."""

import shutil
import subprocess
import uuid
from dataclasses import dataclass

import pytest


def _may_make_namespaces():
    has_tools = shutil.which("ip") and shutil.which("unshare")
    return has_tools and not subprocess.call(["unshare", "-nm", "true"], stderr=subprocess.DEVNULL)


needs_namespaces = pytest.mark.skipif(
    not _may_make_namespaces(), reason="network namespaces need root and iproute2"
)


def _run(*command):
    subprocess.run(command, check=True, capture_output=True)


@dataclass(frozen=True)
class Host:
    namespace: str
    switch: str
    number: int

    @property
    def ip(self):
        return f"10.77.0.{self.number}"

    @property
    def port(self):
        """Its port on the switch."""
        return f"port{self.number}"

    @property
    def prefix(self):
        """Runs a command on this host."""
        return ("ip", "netns", "exec", self.namespace)

    def unplug(self):
        """The host keeps its own link up, so that nothing tells either end."""
        _run("ip", "-n", self.switch, "link", "set", self.port, "nomaster")

    def plug_in(self):
        _run("ip", "-n", self.switch, "link", "set", self.port, "master", "switch", "up")

    def lose_packets_to(self, other):
        nobody = ("lladdr", "02:00:00:00:00:01", "nud", "permanent")
        _run("ip", "-n", self.namespace, "neigh", "replace", other.ip, *nobody, "dev", "eth0")

    def reach(self, other):
        _run("ip", "-n", self.namespace, "neigh", "del", other.ip, "dev", "eth0")

    def limit_rate(self, megabits, queue_ms=100):
        shape = (
            "root",
            "tbf",
            "rate",
            f"{megabits}mbit",
            "burst",
            f"{max(16, megabits // 8)}kb",  # At least a millisecond's worth.
            "latency",
            f"{queue_ms}ms",
        )
        _run("tc", "-n", self.namespace, "qdisc", "replace", "dev", "eth0", *shape)
        _run("tc", "-n", self.switch, "qdisc", "replace", "dev", self.port, *shape)


class Network:
    def __enter__(self):
        self._switch = f"layerline-{uuid.uuid4().hex[:8]}"
        self._hosts = []
        _run("ip", "netns", "add", self._switch)
        _run("ip", "-n", self._switch, "link", "add", "switch", "up", "type", "bridge")
        return self

    def host(self):
        number = len(self._hosts) + 1
        host = Host(f"{self._switch}-{number}", self._switch, number)
        _run("ip", "netns", "add", host.namespace)
        self._hosts.append(host)
        far_end = ("peer", "name", "eth0", "netns", host.namespace)
        _run("ip", "-n", self._switch, "link", "add", host.port, "type", "veth", *far_end)
        _run("ip", "-n", host.namespace, "address", "add", f"{host.ip}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            _run("ip", "-n", host.namespace, "link", "set", device, "up")
        host.plug_in()
        return host

    def __exit__(self, *_):
        for namespace in (*(host.namespace for host in self._hosts), self._switch):
            _run("ip", "netns", "delete", namespace)
