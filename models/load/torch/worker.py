"""The converter's process."""

from pathlib import Path

from pydantic import TypeAdapter

from ..converter import Progress, serve
from .jobs import Job, Program


def _convert(described: str, scratch: Path, progress: Progress) -> None:
    job = TypeAdapter[Job](Job).validate_json(described)
    progress("starting PyTorch")
    from .export import export, load_program

    progress("loading the model")
    if isinstance(job, Program):
        source = load_program(job.path)
    else:
        from .pretrained import load_pretrained

        source = load_pretrained(job)
    export(source, scratch, progress)


if __name__ == "__main__":
    serve(_convert)
