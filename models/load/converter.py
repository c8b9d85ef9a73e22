"""Running a converter in a process of its own, which takes its framework's memory with it.

It reports to its parent in JSON lines, and ends when that does. It is not started through
`multiprocessing`, which would import the user's main script a second time.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

from ...errors import DownloadError, MissingExtraError, ModelError

ONNX_FILE = "model.onnx"
SAMPLE_FILES = "sample{}.npz"
"""Numbered from 0. Made-up inputs and the framework's answers, in the order of the graph's own."""

log = logging.getLogger(__name__)

Progress: TypeAlias = Callable[[str], None]

_ERRORS = {kind.__name__: kind for kind in (ModelError, DownloadError)}


@dataclass(frozen=True)
class Framework:
    name: str
    extra: str
    packages: tuple[str, ...]
    """That every conversion imports."""

    def require(self, model: str, *more: str) -> None:
        if not all(map(find_spec, (*self.packages, *more))):
            raise MissingExtraError(f"Importing {model}", self.extra)

    def convert(
        self, worker: str, job: bytes, scratch: Path, environment: Mapping[str, str]
    ) -> None:
        """`worker` is a module that calls `serve`. Raises what it raised."""
        noise = scratch / "stderr"
        with (
            noise.open("wb") as stderr,
            subprocess.Popen(
                [sys.executable, "-P", "-m", worker, job.decode(), str(scratch)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                # A GPU would round differently, and fail the check.
                env={**os.environ, "CUDA_VISIBLE_DEVICES": "-1", **environment},
            ) as process,
        ):
            try:
                for line in process.stdout or ():
                    _relay(line)
                status = process.wait()
            finally:
                process.kill()
        if status:
            raise self._crash(status, noise.read_text(errors="replace"))

    def _crash(self, status: int, noise: str) -> ModelError:
        if -status == getattr(signal, "SIGKILL", None):
            return ModelError(
                f"{self.name} was killed while converting the model, most likely for lack of "
                "memory. Run the initializer on a larger machine; the nodes can stay small."
            )
        last_words = noise.strip().rpartition("\n")[2]
        return ModelError(
            f"{self.name} ended with status {status} while converting the model: {last_words}\n"
            f'Check that `python -c "import {", ".join(self.packages)}"` works on this machine.'
        )


def _relay(line: bytes) -> None:
    if not line.startswith(b'{"kind"'):
        return  # Something printed before the worker took its standard output for itself.
    report = json.loads(line)
    if error := _ERRORS.get(report["kind"]):
        raise error(report["text"])
    log.info("  %s", report["text"])


def serve(convert: Callable[[str, Path, Progress], None]) -> None:
    """In the converter's process. `convert` gets the job and the folder for its files."""
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the framework prints must not mix with the reports.
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def report(text: str, kind: str = "progress") -> None:
        print(json.dumps({"kind": kind, "text": text}), file=reports, flush=True)

    try:
        convert(sys.argv[1], Path(sys.argv[2]), report)
    except (ModelError, DownloadError) as error:
        report(str(error), "DownloadError" if isinstance(error, DownloadError) else "ModelError")


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
