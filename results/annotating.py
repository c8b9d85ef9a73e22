"""--annotate: which kind of destination a name means."""

from collections.abc import Iterable
from os.path import realpath
from pathlib import Path

from ..errors import ConfigError
from .frame_folder import frame_files

_OTHER_VIDEOS = (".avi", ".gif", ".h264", ".m4v", ".mjpeg", ".mkv", ".mov", ".mpg", ".ts", ".webm")
_PICTURES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


def is_video(path: Path) -> bool:
    """Or else it is a folder."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return False
    if suffix in _OTHER_VIDEOS or suffix in _PICTURES or str(path) == "-":
        raise ConfigError(
            f"--annotate cannot write '{path}'. Name a file that ends in .mp4 for a video, "
            "or a folder for one JPEG a frame."
        )
    return suffix == ".mp4"


def require_apart(path: Path, sources: Iterable[str]) -> None:
    """Not even --overwrite replaces what the run is about to read."""
    replaced = set(map(realpath, frame_files(path, ".jpg") if path.is_dir() else [path]))
    for source in sources if path.exists() else ():
        if realpath(source) in replaced:
            raise ConfigError(
                f"--annotate would replace '{source}', which is among the sources. "
                "Name a place outside them."
            )
