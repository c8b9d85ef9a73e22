"""What the monitor is shown of a frame."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from ..proto import wire_pb2 as wire
from .fit import Reduced

_LONGEST_SIDE = 640


@dataclass
class Glimpse:
    taps: Sequence[wire.Tap] = ()
    """The tensors that the nodes should sketch."""
    sketches: Sequence[wire.Sketch] = ()
    picture: Image.Image | None = None
    """A small copy, if the frame is a picture."""
    size: tuple[int, int] = (0, 0)
    """The source's own width and height, in which boxes are given."""

    def keep(self, source: Image.Image | Reduced) -> None:
        """Blocks."""
        decoded = source.picture if isinstance(source, Reduced) else source
        scale = min(_LONGEST_SIDE / max(decoded.size), 1)
        width, height = (max(round(side * scale), 1) for side in decoded.size)
        self.picture = decoded.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
        self.size = source.size
