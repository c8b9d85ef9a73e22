"""Reproducible zip files, and a wheel of the running Layerline for hosts to install."""

import hashlib
import shutil
import tomllib
import zipfile
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from pathlib import Path

from ..core.files import explaining_failed_write, write_atomically
from ..errors import LayerlineError
from ..release import VERSION

PACKAGE = Path(__file__).resolve().parent.parent
_ROOT_MODULES = ("__init__", "__main__", "api", "errors", "release")
"""People also keep scripts of their own in a checkout's top folder."""
_FIELDS = ("Summary", "License-Expression", "Requires-Python", "Provides-Extra", "Requires-Dist")
_WHEEL = "Wheel-Version: 1.0\nGenerator: layerline\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_zip(path: Path, files: Mapping[str, bytes | Path]) -> None:
    """It appears whole or not at all. It is not compressed, as zlib's versions differ in that."""
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # Dated 1980.
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            if isinstance(content, bytes):
                archive.writestr(entry, content)
                continue
            entry.file_size = content.stat().st_size
            with content.open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target)


def own_wheel(folder: Path) -> Path:
    """Write the wheel into the folder. It needs no network and no build tools.

    The same code gives the same bytes. The version ends in a hash of the content, as in
    `0.1.0+3f9a01c2d4e5`, so that pip and the file's name tell two states of one release apart.
    """
    try:
        installed = distribution("layerline")
    except PackageNotFoundError:
        raise LayerlineError(
            f"Layerline is not installed, so its requirements are unknown. Run: "
            f"pip install --editable {PACKAGE}"
        ) from None
    code = {f"layerline/{name}": (PACKAGE / name).read_bytes() for name in own_files()}
    about = _about(installed)
    version = f"{VERSION}+{hashlib.sha256(_record(code | about)).hexdigest()[:12]}"
    about["METADATA"] = (
        f"Metadata-Version: 2.4\nName: layerline\nVersion: {version}\n".encode() + about["METADATA"]
    )
    info = f"layerline-{version}.dist-info"
    files = code | {f"{info}/{name}": content for name, content in about.items()}
    files[f"{info}/RECORD"] = _record(files) + f"{info}/RECORD,,\n".encode()
    path = folder / f"layerline-{version}-py3-none-any.whl"
    with explaining_failed_write(path):
        write_zip(path, files)
    return path


def own_files() -> list[str]:
    """The package's files, by their paths inside it. Whatever else lies there is left out."""
    if (PACKAGE / "pyproject.toml").is_file():
        return _files_of_checkout()
    listed = (file.parts for file in distribution("layerline").files or ())
    names = ["/".join(p[1:]) for p in listed if p[0] == "layerline" and "__pycache__" not in p]
    if not names:
        raise LayerlineError(
            f"the install at {PACKAGE} has no list of its files. Install Layerline with pip."
        )
    return sorted(names)


def _files_of_checkout() -> list[str]:
    settings = tomllib.loads((PACKAGE / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    found: set[Path] = set()
    for package in settings["packages"]:
        folder = PACKAGE.joinpath(*package.split(".")[1:])
        stems = _ROOT_MODULES if folder == PACKAGE else [f.stem for f in folder.glob("*.py")]
        found.update(folder / f"{stem}.py" for stem in stems if stem.isidentifier())
        for pattern in settings["package-data"].get(package, ()):
            found.update(folder.glob(pattern))
    found = {file for file in found if file.is_file() and not file.name.startswith(".")}
    return sorted(file.relative_to(PACKAGE).as_posix() for file in found)


def _about(installed: Distribution) -> dict[str, bytes]:
    """The files of .dist-info, but for the name, the version and the list of files."""
    fields = [(name, value) for name in _FIELDS for value in installed.metadata.get_all(name) or ()]
    scripts = sorted(f"{script.name} = {script.value}\n" for script in installed.entry_points)
    licence = installed.read_text("licenses/LICENSE")
    if licence is None and (PACKAGE / "LICENSE").is_file():
        licence = (PACKAGE / "LICENSE").read_text("utf-8")
    texts = {
        "METADATA": "".join(f"{name}: {value}\n" for name, value in fields),
        "WHEEL": _WHEEL,
        "entry_points.txt": "".join(["[console_scripts]\n", *scripts]),
        "licenses/LICENSE": licence,
    }
    return {name: text.encode() for name, text in texts.items() if text}


def _record(files: dict[str, bytes]) -> bytes:
    lines = []
    for name, content in files.items():
        digest = urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        lines.append(f"{name},sha256={digest},{len(content)}\n")
    return "".join(lines).encode()
