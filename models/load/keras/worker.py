"""The converter's process. It reports to its parent in JSON lines, and ends when that does."""

import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from pydantic import TypeAdapter

from ....errors import DownloadError, ModelError
from .process import Application, Job, KerasFile


def main(job: Job, scratch: Path) -> None:
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What TensorFlow prints must not mix with the reports.
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def report(text: str, kind: str = "progress") -> None:
        print(json.dumps({"kind": kind, "text": text}), file=reports, flush=True)

    try:
        _convert(job, scratch, report)
    except (ModelError, DownloadError) as error:
        report(str(error), type(error).__name__)


def _convert(job: Job, scratch: Path, progress: Callable[[str], None]) -> None:
    progress("starting TensorFlow")
    from . import applications, files, trace
    from .convert import convert

    progress("loading the model")
    if isinstance(job, Application):
        model = applications.build(job.name, job.weights, progress)
        traced = trace.trace_keras(model, applications.picture_settings(job.name, model))
    elif isinstance(job, KerasFile):
        traced = trace.trace_keras(files.load_keras_file(job, scratch))
    else:
        traced = trace.trace_signature(files.load_signature(job))
    convert(traced, scratch, progress)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main(TypeAdapter[Job](Job).validate_json(sys.argv[1]), Path(sys.argv[2]))
