"""A few real photos, from scikit-image's wheel."""

from importlib.util import find_spec
from pathlib import Path

from ..errors import MissingExtraError
from .files import File, Kind

_PHOTOS = ("chelsea.png", "coffee.png", "motorcycle_left.png")


def sample_files() -> list[File]:
    package = find_spec("skimage")  # Importing it would load SciPy, for nothing.
    if package is None or package.origin is None:
        raise MissingExtraError("The source 'sample'", "demo")
    folder = Path(package.origin).with_name("data")
    return [File(str(folder / name), Kind.PICTURE, f"sample/{name}") for name in _PHOTOS]
