"""Layerline's commands as real processes."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import yaml

BIN = Path(sys.executable).parent
PATIENCE_S = 90


def free_addresses(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in sockets]


def three_roles(model, addresses, **settings):
    """The layout of the example, on five addresses."""
    roles = {
        "conv": {"until": "flatten", "nodes": list(addresses[:2])},
        "fc1": {"until": "fc1", "shards": list(addresses[2:4])},
        "fc2": {"nodes": list(addresses[4:])},
    }
    scale = {"input": {"scale": "1/255"}} if str(model).endswith(".onnx") else {}
    return {"model": str(model), **scale, "roles": roles, **settings}


class Lines:
    """A pipe's lines so far, which can be waited on."""

    def __init__(self, pipe):
        self.lines = []
        self.times = []
        self._open = True
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, args=[pipe], daemon=True)
        self._reader.start()

    def _read(self, pipe):
        with pipe:
            for line in pipe:
                with self._changed:
                    self.times.append(time.monotonic())
                    self.lines.append(line)
                    self._changed.notify_all()
        with self._changed:
            self._open = False
            self._changed.notify_all()

    def wait_until(self, found, seconds=PATIENCE_S):
        with self._changed:
            self._changed.wait_for(lambda: found() or not self._open, seconds)
            result = found()
            assert result, f"it never came:\n{''.join(self.lines[-30:])}"
            return result

    def wait_for(self, pattern, times=1):
        """The matches, once there are that many."""

        def found():
            matches = re.findall(pattern, "".join(self.lines))
            return matches if len(matches) >= times else None

        return self.wait_until(found)

    def wait_for_count(self, count):
        self.wait_until(lambda: len(self.lines) >= count)

    def whole(self):
        self._reader.join(PATIENCE_S)
        return "".join(self.lines)


class Command:
    def __init__(self, arguments, folder, env, prefix=(), stdin=subprocess.DEVNULL):
        self.process = subprocess.Popen(
            [*prefix, BIN / arguments[0], *map(str, arguments[1:])],
            cwd=folder,
            env=os.environ | env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self.out, self.log = Lines(self.process.stdout), Lines(self.process.stderr)

    @cached_property
    def address(self):
        """Of a node, once it listens."""
        return self.log.wait_for(r"Listening on (\S+)")[0]

    def finish(self, status=0, timeout=PATIENCE_S):
        """Every command of every test must end without a traceback."""
        self.process.wait(timeout)
        self.stdout, self.stderr = self.out.whole(), self.log.whole()
        assert self.process.returncode == status, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return self


class Processes:
    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def start(self, *arguments, prefix=(), stdin=subprocess.DEVNULL, **env):
        self._started.append(Command(arguments, self.folder, env, prefix, stdin))
        return self._started[-1]

    def run(self, *arguments, status=0, **env):
        return self.start("layerline", *arguments, **env).finish(status)

    def node(self, *options, listen="127.0.0.1:0", **env):
        return self.start("node", "--listen", listen, *options, **env)

    def patched_node(self, code, *options, listen="127.0.0.1:0", prefix=()):
        """A node that has run this Python first."""
        code = f"{code}\nfrom layerline.cli.main import node; node()"
        return self.start("python", "-Pc", code, "--listen", listen, *options, prefix=prefix)

    def nodes(self, count, *options):
        return [self.node(*options) for _ in range(count)]

    def config(self, settings, name="cluster.yaml"):
        (self.folder / name).write_text(yaml.safe_dump(settings, sort_keys=False))
        return self.folder / name

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self._started:
            command.process.kill()
            command.process.wait()


def replicated_roles(model, addresses, **settings):
    """`three_roles` with a second replica of every part, on eight addresses."""
    config = three_roles(model, addresses, **settings)
    config["roles"]["fc1"]["shards"] = [list(addresses[2:4]), list(addresses[4:6])]
    config["roles"]["fc2"]["nodes"] = list(addresses[6:])
    return config
