"""A folder with one file for each frame, named by the frame's number."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from os.path import realpath
from pathlib import Path

from ..errors import ConfigError
from .result import Result
from .writing import Existing, already_used, explaining_failure, require_writable

# Exactly the names that we write, since --overwrite deletes them.
_FRAME_NUMBER = re.compile(r"[0-9]{6}|[1-9][0-9]{6,}")


def frame_files(folder: Path, suffix: str) -> list[Path]:
    return [path for path in folder.glob(f"*{suffix}") if _FRAME_NUMBER.fullmatch(path.stem)]


def require_apart(option: str, path: Path, suffix: str, sources: Iterable[str]) -> None:
    """Not even --overwrite or --keep replaces what the run is about to read."""
    replaced = set(map(realpath, frame_files(path, suffix) if path.is_dir() else [path]))
    for source in sources if path.exists() else ():
        if realpath(source) in replaced:
            raise ConfigError(
                f"{option} would replace '{source}', which is among the sources. "
                "Name a place outside them."
            )


class FrameFolder(ABC):
    def __init__(self, option: str, folder: Path, suffix: str, existing: Existing) -> None:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not nearest.is_dir():
            raise ConfigError(f"{option} needs a folder, but '{nearest}' is a file.")
        require_writable(nearest)
        saved = frame_files(folder, suffix)
        if saved and existing == "refuse":
            raise already_used(folder)
        self.option, self.folder, self.suffix = option, folder, suffix
        self._stale = saved if existing == "overwrite" else []
        self.next_frame = 0 if self._stale else max((int(p.stem) + 1 for p in saved), default=0)

    @abstractmethod
    def write(self, result: Result) -> None: ...

    def put(self, frame: int, save: Callable[[Path], None] | None) -> None:
        """The file appears whole or not at all. Without `save`, the frame has none."""
        path = self.folder / f"{frame:06d}{self.suffix}"
        partial = path.with_name(f".{path.name}.partial")
        with explaining_failure(path):
            self.folder.mkdir(parents=True, exist_ok=True)
            while self._stale:
                self._stale.pop().unlink(missing_ok=True)
            if save is None:
                path.unlink(missing_ok=True)  # A resumed run may have saved it before.
                return
            try:
                save(partial)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def close(self) -> None:  # noqa: B027
        """Nothing stays open between frames."""
