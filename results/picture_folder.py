"""--annotate DIR: a folder with one JPEG for each frame."""

from pathlib import Path

from ..errors import ConfigError
from .drawing import annotated
from .frame_folder import FrameFolder, frame_files
from .result import Result
from .writing import Existing

_MARK = b"Annotated by Layerline"
_MOST_SIDE = 65500  # Of a JPEG.


class PictureFolder(FrameFolder):
    def __init__(self, folder: Path, existing: Existing) -> None:
        # Data sets number their photos as we do, and --overwrite must not take those for ours.
        if foreign := next((p for p in frame_files(folder, ".jpg") if not _is_ours(p)), None):
            raise ConfigError(
                f"--annotate would replace '{foreign}', which Layerline did not draw. "
                "Name another folder."
            )
        super().__init__("--annotate", folder, ".jpg", existing)

    def write(self, result: Result) -> None:
        is_huge = result.picture is not None and max(result.picture.size) > _MOST_SIDE
        picture = annotated(result, within=(_MOST_SIDE, _MOST_SIDE) if is_huge else None)
        self.put(result.frame, lambda path: picture.save(path, "JPEG", quality=90, comment=_MARK))


def _is_ours(path: Path) -> bool:
    """A power cut can leave one of ours empty, or full of zeros."""
    with path.open("rb") as file:
        start = file.read(128)
    return _MARK in start or not start.strip(b"\0")
