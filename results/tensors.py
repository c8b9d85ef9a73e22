"""--save-tensors: a folder with one .npz file for each frame."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from ..core.values import Array, Tensors
from .frame_folder import FrameFolder
from .result import Result
from .writing import Existing

_DEFINED_OUTSIDE_NUMPY = 2


class TensorFolder(FrameFolder):
    def __init__(self, folder: Path, existing: Existing) -> None:
        super().__init__("--save-tensors", folder, ".npz", existing)

    def write(self, result: Result) -> None:
        self.put(result.frame, partial(_save, result.outputs) if result.error is None else None)


def _save(outputs: Tensors, path: Path) -> None:
    # np.savez takes names as keywords, and so cannot save an output named `file`.
    with zipfile.ZipFile(path, "w") as archive:
        for name, output in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _portable(output), allow_pickle=False)


def _portable(array: Array) -> Array:
    """The same values, in a type that np.load reads without pickle or other packages."""
    if array.dtype.hasobject:
        return np.array(array.tolist()).reshape(array.shape)
    if array.dtype.isbuiltin == _DEFINED_OUTSIDE_NUMPY:
        return array.astype(np.float32)  # Exact for bfloat16 and the 8-bit and 4-bit types.
    return array
