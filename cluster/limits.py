"""Bounds on a config, far above real use, so that a wrong or hostile file is refused quickly."""

from .entry import Place

MAX_BYTES = 256 * 1024
MAX_VALUES = 20_000
MAX_DEPTH = 20
MAX_TEXT = 4096
MAX_NODE_COUNT = 256
MAX_THREADS = 1024
MAX_CALIBRATION_FRAMES = 10_000
MAX_CONTEXT = 2**20
MAX_BATCH = 128
MAX_BATCH_WAIT_MS = 10_000
MAX_SIDE = 16_384


class Budget:
    """Counts values as they are met, since a few aliases can stand for billions of them."""

    def __init__(self) -> None:
        self._values = 0

    def spend(self, place: Place, depth: int) -> None:
        self._values += 1
        if depth > MAX_DEPTH:
            raise place.error(
                f"the config nests deeper than the limit of {MAX_DEPTH} levels. "
                "Look for unclosed brackets, or a value that contains itself."
            )
        if self._values > MAX_VALUES:
            raise place.error(
                f"the config holds more than the limit of {MAX_VALUES:,} keys and values. "
                "An alias counts as all that it stands for."
            )
