"""Running the converter in a process of its own, which takes TensorFlow's memory and noise with it.

Not through `multiprocessing`, which would import the user's main script a second time.
"""

import json
import logging
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from pydantic import TypeAdapter

from ....errors import DownloadError, ModelError

ONNX_FILE = "model.onnx"
SAMPLE_FILES = "sample{}.npz"
"""Numbered from 0. Made-up inputs and TensorFlow's answers, in the order of the graph's own."""

log = logging.getLogger(__name__)

_ERRORS = {kind.__name__: kind for kind in (ModelError, DownloadError)}
_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "TF_USE_LEGACY_KERAS": "0",
    "CUDA_VISIBLE_DEVICES": "-1",  # A GPU would round differently, and fail the check.
}


@dataclass(frozen=True)
class Application:
    name: str
    """Of a function in `keras.applications`."""
    weights: str
    """`imagenet`, `random` or a path."""


@dataclass(frozen=True)
class KerasFile:
    path: Path
    is_keras_2: bool
    trusted: bool


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    trusted: bool


Job: TypeAlias = Application | KerasFile | SavedModel


def convert_in_subprocess(job: Job, scratch: Path) -> None:
    """Raises what the worker raised."""
    described = TypeAdapter[Job](Job).dump_json(job).decode()
    command = [sys.executable, "-P", "-m", f"{__package__}.worker", described, str(scratch)]
    noise = scratch / "stderr"
    with (
        noise.open("wb") as stderr,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=os.environ | _ENVIRONMENT,
        ) as worker,
    ):
        try:
            for line in worker.stdout or ():
                _relay(line)
            status = worker.wait()
        finally:
            worker.kill()
    if status:
        raise _crash(status, noise.read_text(errors="replace"))


def _relay(line: bytes) -> None:
    if not line.startswith(b'{"kind"'):
        return  # Something printed before the worker took its standard output for itself.
    report = json.loads(line)
    if error := _ERRORS.get(report["kind"]):
        raise error(report["text"])
    log.info("  %s", report["text"])


def _crash(status: int, noise: str) -> ModelError:
    if -status == getattr(signal, "SIGKILL", None):
        return ModelError(
            "TensorFlow was killed while converting the model, most likely for lack of memory. "
            "Run the initializer on a larger machine; the nodes can stay small."
        )
    last_words = noise.strip().rpartition("\n")[2]
    return ModelError(
        f"TensorFlow ended with status {status} while converting the model: {last_words}\n"
        'Check that `python -c "import tensorflow, tf2onnx"` works on this machine.'
    )
