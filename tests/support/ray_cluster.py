"""A real Ray cluster, on hosts in network namespaces.

A host is anything with an `ip`, and a `prefix` that runs a command there. While a cluster is up,
its token is in this process's environment, for the drivers that are started from it.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

PORT = 6379
START_TIMEOUT_S = 600
START_TRIES = 3
"""Ray gives a host 30 s to come up, which a crowded machine can miss."""

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
}

# A host with a fraction of a core is slow to answer while it computes.
_PATIENT = {
    "RAY_health_check_initial_delay_ms": "120000",
    "RAY_health_check_timeout_ms": "60000",
    "RAY_health_check_failure_threshold": "20",
}


@contextmanager
def ray_cluster(head, workers):
    """Gives the address. Worker `i` has one CPU and the resource `board{i}`; the head has none."""
    with RayCluster(head, patient=True) as cluster:
        for number, worker in enumerate(workers):
            cluster.add(worker, cpus=1, resources={f"board{number}": 1})
        cluster.wait_until_up()
        yield cluster.address


class RayCluster:
    def __init__(self, head, *, patient=False):
        self.address = f"{head.ip}:{PORT}"
        self._head = head
        self._env = _SETTINGS | (_PATIENT if patient else {})
        self._started = {}
        self._starters = {}
        self._token = mock.patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex())

    def __enter__(self):
        # Short, as the paths of Ray's sockets must fit 107 bytes.
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        self._token.start()
        try:
            self._start(self._head, 0, "--head", f"--port={PORT}", "--include-dashboard=false")
            self.wait_until_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def add(self, host, *, cpus, resources=None, python=sys.executable, **env):
        options = (f"--address={self.address}", f"--resources={json.dumps(resources or {})}")
        self._start(host, cpus, *options, python=python, **env)

    def wait_until_up(self):
        deadline = time.monotonic() + START_TIMEOUT_S
        for ip in list(self._started):
            tries = 1
            while "Ray runtime started" not in (said := self._log(ip).read_text()):
                assert time.monotonic() < deadline, f"{ip}:\n{said}"
                if self._started[ip].poll() is not None:
                    assert tries < START_TRIES, f"{ip}:\n{said}"
                    tries += 1
                    self._starters[ip]()
                time.sleep(0.2)

    def processes(self, host):
        return _family(self._started[host.ip])

    def kill(self, host):
        _kill(self._started.pop(host.ip))

    def __exit__(self, *_):
        while self._started:
            _kill(self._started.popitem()[1])
        for orphan in psutil.process_iter(["cwd"]):  # A start that failed leaves its agents.
            if orphan.info["cwd"] == str(self.folder):
                with suppress(psutil.NoSuchProcess):
                    orphan.kill()
        self._token.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _log(self, ip):
        return self.folder / f"{ip}.log"

    def _start(self, host, cpus, *options, python=sys.executable, **env):
        self._starters[host.ip] = lambda: self._start(host, cpus, *options, python=python, **env)
        own = self.folder / host.ip.rpartition(".")[2]  # Or hosts collide on socket names.
        command = [
            *(*host.prefix, python, Path(sys.executable).with_name("ray"), "start", "--block"),
            *options,
            *(f"--node-ip-address={host.ip}", f"--num-cpus={cpus}", "--num-gpus=0"),
            *(f"--temp-dir={own}", "--object-store-memory=200000000", "--disable-usage-stats"),
            "--include-log-monitor=false",
        ]
        own.mkdir(exist_ok=True)
        # Without this file, Ray asks the clouds' metadata services where it is, statistics or not.
        (own / "ray_bootstrap_config.yaml").write_text("{}")
        home = {"HOME": str(own), "LAYERLINE_CACHE": str(own / "cache"), "RAY_TMPDIR": str(own)}
        with self._log(host.ip).open("w") as log:
            self._started[host.ip] = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | self._env | home | {"PYTHONUNBUFFERED": "1"} | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


def _family(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def _kill(process):
    """All are frozen first, so that none can say goodbye or start another."""
    frozen = set()
    while running := set(_family(process)) - frozen:
        for member in running:
            with suppress(psutil.NoSuchProcess):
                member.suspend()
        frozen |= running
    for member in frozen:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
