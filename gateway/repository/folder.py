"""The models folder: the only place where a client may name, add or remove files."""

import re
import zipfile
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path
from typing import IO

import h5py
from onnx import GraphProto, ModelProto

from ...errors import ConfigError
from ...models.load.formats import (
    MODEL_SUFFIXES,
    Format,
    format_of,
    is_hdf5,
    names_repository,
    read_onnx,
)
from ...models.weights import data_file, data_files
from ...sources.files import find_files, kind_of
from ..errors import RefusalError, bad_request

CONFIG_SUFFIXES = (".yaml", ".yml")

# No configs: those in the folder may name any node, so only its owner may put them there.
_UPLOAD_SUFFIXES = (*MODEL_SUFFIXES, ".data", ".onnx_data", ".safetensors", ".txt", ".json")
_NAME = re.compile(r"\w[\w .+-]{0,127}")


def forbidden(message: str) -> RefusalError:
    return RefusalError(HTTPStatus.FORBIDDEN, message)


class Folder:
    def __init__(self, path: Path, secrets: Iterable[Path] = ()) -> None:
        if not path.is_dir():
            raise ConfigError(f"--models: '{path}' is not a folder. Make it first.")
        self.path = path.resolve()
        for secret in secrets:
            if self.holds(secret):
                raise ConfigError(
                    f"--models: clients could read {secret}, as it is inside '{path}'. "
                    "Give the models a folder of their own."
                )

    def find(self, name: str, suffixes: Iterable[str]) -> Path | None:
        paths = [self.path / f"{checked_name(name)}{suffix}" for suffix in suffixes]
        return next((self.inside(path) for path in paths if path.exists()), None)

    def place_for(self, file_name: str) -> Path:
        """Of a file that a client adds or removes."""
        if not checked_name(file_name).endswith(_UPLOAD_SUFFIXES):
            raise forbidden(f"a file's name must end in one of {', '.join(_UPLOAD_SUFFIXES)}.")
        return self.path / file_name

    def inside(self, path: Path) -> Path:
        """Refuses alike whether or not something is there, so nothing outside can be probed."""
        if not self.holds(path):
            raise forbidden(f"'{path.name}' is outside the models folder. Upload it first.")
        if path.exists() and not path.is_file():
            raise forbidden(f"'{path.name}' is not a plain file.")
        return path

    def require_own_frames(self, source: Path) -> None:
        """Blocks. It may be a file, a folder or a pattern."""
        if ".." in source.parts or not self.holds(source):
            raise forbidden(f"'{source.name}' is outside the models folder. Upload it first.")
        for file in find_files(str(source)).files:
            # FFmpeg would take an uploaded text for a playlist, and open whatever that names.
            if not kind_of(str(self.inside(Path(file.path)))):
                raise forbidden(f"'{source.name}' is no picture, video or file of tensors.")

    def require_self_contained(self, model: Path, *, is_weights: bool = False) -> None:
        """Blocks. ONNX and HDF5 files can both take their numbers from other files."""
        if self.holds(model) and names_repository(str(model)):
            for path in (*model.iterdir(), *model.glob("*/*")):
                if not path.is_dir():
                    self.inside(path)
            return
        if not self.inside(model).exists():
            raise RefusalError(HTTPStatus.NOT_FOUND, f"the models folder has no '{model.name}'.")
        if is_hdf5(model):
            with model.open("rb") as file:
                _require_no_links(file, model.name)
        elif format_of(model) is Format.KERAS:
            with zipfile.ZipFile(model) as archive:
                for member in archive.infolist():
                    if member.filename.endswith(".h5"):
                        with archive.open(member) as file:
                            _require_no_links(file, model.name)
        elif not is_weights and format_of(model) is Format.ONNX:
            whole = read_onnx(model)
            functions = [ModelProto(graph=GraphProto(node=each.node)) for each in whole.functions]
            for name in (name for part in (whole, *functions) for name in data_files(part)):
                self.inside(model.parent / name.replace("\\", "/"))
                data_file(model.parent, name)

    def holds(self, path: Path) -> bool:
        try:
            return path.resolve().is_relative_to(self.path)
        except (OSError, RuntimeError, ValueError):
            return False


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise bad_request(
            f"'{name:.140}' cannot be a name here. Use up to 128 letters, digits and `_.+-`, "
            "and start with a letter or digit."
        )
    return name


def _require_no_links(file: IO[bytes], name: str) -> None:
    def leads_outside(path: str, link: object) -> bool | None:
        if isinstance(link, h5py.ExternalLink):
            return True
        item = opened[path] if isinstance(link, h5py.HardLink) else None
        return (
            True if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None
        )

    try:
        with h5py.File(file) as opened:
            if opened.visititems_links(leads_outside):
                raise forbidden(f"'{name}' takes weights from other files. Save it again, whole.")
    except (OSError, KeyError, RuntimeError, zipfile.BadZipFile):
        raise bad_request(f"'{name}' is cut off or damaged. Upload it again.") from None
