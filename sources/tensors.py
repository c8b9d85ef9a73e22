"""Reading a model's own inputs from NumPy's files, without ever unpickling."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from ..core.values import MAX_FRAME_BYTES, Array, Tensors
from ..errors import FrameError


def load_tensors(path: str) -> "Tensors | Array":
    """The arrays of an .npz by name, or the one array of an .npy."""
    try:
        with Path(path).open("rb") as file:
            if path.lower().endswith(".npy"):
                _check_size(Path(path).stat().st_size)
                return _read_array(file)
            return _read_archive(file)
    except FrameError:
        raise
    except OSError as error:
        raise FrameError(f"cannot read the file: {error.strerror or error}") from None
    except Exception as error:  # zipfile, zlib and NumPy each have their own.
        raise FrameError(f"not a NumPy file of plain arrays: {error}") from None


def _read_archive(file: IO[bytes]) -> Tensors:
    with zipfile.ZipFile(file) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        return {
            name.removesuffix(".npy"): _read_array(archive.open(name))
            for name in archive.namelist()
        }


def _read_array(file: IO[bytes]) -> Array:
    array: Array = np.lib.format.read_array(file, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise FrameError(
            f"the arrays take {size:,} bytes, and a frame may take {MAX_FRAME_BYTES:,}. "
            "Save them as several files."
        )
