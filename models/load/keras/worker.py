"""The converter's process."""

from pathlib import Path

from pydantic import TypeAdapter

from ..converter import Progress, serve
from .jobs import Application, Job, KerasFile


def _convert(described: str, scratch: Path, progress: Progress) -> None:
    job = TypeAdapter[Job](Job).validate_json(described)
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


if __name__ == "__main__":
    serve(_convert)
