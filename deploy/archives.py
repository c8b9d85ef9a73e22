"""Zip files that are the same whenever their content is."""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path


def write_zip(path: Path, files: Mapping[str, bytes | Path]) -> None:
    """It appears whole or not at all. It is not compressed, as zlib's versions differ in that."""
    partial = path.with_suffix(".partial")
    try:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, content in files.items():
                entry = zipfile.ZipInfo(name)  # Dated 1980.
                entry.create_system, entry.external_attr = 3, 0o100644 << 16
                if isinstance(content, bytes):
                    archive.writestr(entry, content)
                    continue
                entry.file_size = content.stat().st_size
                with content.open("rb") as source, archive.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
