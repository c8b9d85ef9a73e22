"""A reader's shell: it keeps its folder and its variables from one command to the next."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from support.processes import BIN, PATIENCE_S, Lines

_LONGEST_COMMAND_S = 900

# Commands that run until they are stopped, and what each says once it is of use.
_NODE = r"layerline node "
_LASTING = {
    _NODE: "Listening on",
    r"layerline serve\b": "Serving ",
    r"layerline run .*--loop": "sample/coffee.png",
}


class Terminal:
    def __init__(self, home, folder):
        self.folder = folder
        self.printed = ""
        self._state = home / "shell-state"
        self._lasting = {}
        # Or curl exits with 0 whatever the server answers.
        (home / ".curlrc").write_text('fail-with-body\nno-progress-meter\nnoproxy = "*"\n')
        self._env = os.environ | {
            "CURL_HOME": str(home),
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        }

    def export(self, **variables):
        self._env |= variables

    def forget(self, *variables):
        for name in variables:
            self._env.pop(name, None)

    def enter(self, command, prefix=()):
        """One that lasts is left running, until the end or until another needs its ports."""
        sign = next((sign for start, sign in _LASTING.items() if re.match(start, command)), None)
        if sign:
            place = command if re.match(_NODE, command) else "the HTTP port"
            self._stop(place)
            self._lasting[place] = _, lines = self._start(f"exec {command}", prefix)
            lines.wait_for(sign)
            return
        keep_state = '{ printf "%s\\0" "$PWD"; env -0; } > "$0"'
        process, lines = self._start(f"{command}\n(exit $?)\n{keep_state}", prefix)
        try:
            process.wait(_LONGEST_COMMAND_S)
        finally:
            _kill_family(process)
        self._note(command, process, lines, statuses=(0,))
        folder, *variables = self._state.read_text().split("\0")[:-1]
        self.folder = Path(folder)
        self._env = dict(variable.split("=", 1) for variable in variables)

    def _start(self, script, prefix):
        process = subprocess.Popen(
            [*prefix, "bash", "-e", "-o", "pipefail", "-c", script, self._state],
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        )
        return process, Lines(process.stdout)

    def _stop(self, place):
        if place in self._lasting:
            process, lines = self._lasting[place]
            assert process.poll() is None, f"it ended by itself:\n{lines.whole()}"
            process.terminate()
            process.wait(PATIENCE_S)
            del self._lasting[place]
            self._note(place, process, lines, statuses=(0, 130))

    def _note(self, command, process, lines, statuses):
        told = f"$ {command}\n{lines.whole()}\n"
        print(told)
        assert process.returncode in statuses and "Traceback" not in told, told
        self.printed += lines.whole()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            while self._lasting and not failure:
                self._stop(next(reversed(self._lasting)))
        finally:
            for process, _ in self._lasting.values():
                _kill_family(process)


def _kill_family(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
