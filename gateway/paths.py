"""Keeping the layout of this machine's disk out of what clients are told."""

import re
import sys
from pathlib import Path

from ..cluster.config import Config
from ..core.store import cache_folder


def without_folders(text: str, config: Config, *more: Path) -> str:
    """The text, less the folders of the config's files, of the cache and of Python, and `more`.

    Only known folders are looked for, since layers and routes have names that look like paths.
    """
    files = (config.model, config.weights, config.labels, config.key, config.origin.name)
    parents = (Path(file).parent for file in (*files, sys.executable) if file)
    folders = {each for each in (*parents, cache_folder(""), *more) if each.is_absolute()}
    for folder in sorted(folders, key=lambda folder: -len(folder.parts)):
        if folder.name:
            start = rf"(?<![\w.]){re.escape(str(folder))}"
            text = re.sub(rf"{start}[/\\]", "", text)
            text = re.sub(rf"{start}(?![\w-])", folder.name.replace("\\", "/"), text)
    return text
