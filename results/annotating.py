"""--annotate: which kind of destination a name means."""

from pathlib import Path

from ..errors import ConfigError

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
