"""--save-tensors: a folder with one .npz file for each frame."""

import re
import zipfile
from pathlib import Path

import numpy as np

from ..errors import ConfigError
from ..values import Array, Tensors
from .result import Result
from .writing import Existing, already_used, explaining_failure, require_writable

# Exactly the names that we write, since --overwrite deletes them.
_FRAME_FILE = re.compile(r"([0-9]{6}|[1-9][0-9]{6,})\.npz")
_DEFINED_OUTSIDE_NUMPY = 2


class TensorFolder:
    def __init__(self, folder: Path, existing: Existing) -> None:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not nearest.is_dir():
            raise ConfigError(f"--save-tensors needs a folder, but '{nearest}' is a file.")
        require_writable(nearest)
        saved = [path for path in folder.glob("*.npz") if _FRAME_FILE.fullmatch(path.name)]
        if saved and existing == "refuse":
            raise already_used(folder)
        self._folder = folder
        self._stale = saved if existing == "overwrite" else []
        self.next_frame = 0 if self._stale else max((int(p.stem) + 1 for p in saved), default=0)

    def write(self, result: Result) -> None:
        path = self._folder / f"{result.frame:06d}.npz"
        with explaining_failure(path):
            self._folder.mkdir(parents=True, exist_ok=True)
            while self._stale:
                self._stale.pop().unlink(missing_ok=True)
            if result.error is None:
                _save(path, result.outputs)
            else:
                path.unlink(missing_ok=True)  # A resumed run may have saved it before.

    def close(self) -> None:
        """Nothing stays open between frames."""


def _save(path: Path, outputs: Tensors) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        # np.savez takes names as keywords, and so cannot save an output named `file`.
        with zipfile.ZipFile(partial, "w") as archive:
            for name, output in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, _portable(output), allow_pickle=False)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _portable(array: Array) -> Array:
    """The same values, in a type that np.load reads without pickle or other packages."""
    if array.dtype.hasobject:
        return np.array(array.tolist()).reshape(array.shape)
    if array.dtype.isbuiltin == _DEFINED_OUTSIDE_NUMPY:
        return array.astype(np.float32)  # Exact for bfloat16 and the 8-bit and 4-bit types.
    return array
