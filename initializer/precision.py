"""Applying a config's `precision` to its model, with the frames that `calibration` names."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..cluster.config import WHOLE, Config
from ..core.store import digest_of_file, digest_of_values, scratch_folder
from ..core.values import Tensors
from ..engine.base import EngineError
from ..errors import ConfigError, FrameError, ModelError
from ..models.compile.compiler import Compiled, compile_model
from ..models.local_run import model_inputs
from ..models.model import Lowering, Model
from ..models.precision.calibrate import Frames
from ..models.precision.lower import to_float32, to_int8
from ..proto.framing import encode
from ..sources.feed import Feed, open_feed
from ..sources.files import File, Kind, kind_of
from .inputs import Inputs, prepare

log = logging.getLogger(__name__)

_FEW_FRAMES = 10


def lowered(model: Model, config: Config) -> Model:
    """One that was lowered with these settings stays as it is, even if the frames have changed."""
    if model.language:  # It was imported in its precision.
        return model
    settings = (config.precision, config.calibration, config.calibration_frames, config.outputs)
    if model.lowering and model.lowering.settings == settings:
        return model
    exact = model.exact
    if config.precision is None or (config.precision == "half" and not exact.is_quantised):
        return exact
    if exact.is_quantised:
        log.warning("%s is quantised already, so `precision` leaves it as it is.", exact.name)
        made = None
    elif config.precision == "float32":
        made = to_float32(exact)
    else:
        whole = compile_model(exact, replace(config, roles=(WHOLE,)))
        picture, kept = whole.deployment.picture, [*whole.deployment.outputs.values()]
        size = (picture.height, picture.width) if picture else None
        try:
            made = to_int8(exact, size, kept, _Calibration(whole, config))
        except EngineError as error:
            raise ModelError(
                f"{config.origin.at('precision')}{exact.name} cannot be made int8: {error}\n"
                "Check that it runs on the frames of `calibration`, or leave `precision` out."
            ) from None
        if not made.int8_share:
            log.warning(
                "%s has no layer that int8 would speed up, so it stays as it is.", exact.name
            )
    if made is None or made.whole == exact.whole:
        return replace(exact, lowering=Lowering(exact, settings, {}))
    lowering = Lowering(
        exact, settings, made.aliases, made.int8_share, frozenset(made.calibrated_on)
    )
    return replace(exact, whole=made.whole, original=None, lowering=lowering)


def calibration_files(config: Config) -> dict[str, Path]:
    """Those that are used, under names that keep their order: a folder of them calibrates alike."""
    files = _used(_open_calibration(config).files, config.calibration_frames)
    # A video that was named may have any suffix, but in a folder it needs a known one.
    if any(file.kind is Kind.TEXTS for file in files):
        raise ConfigError(
            f"{config.origin.at('calibration')}a .txt file cannot be packed as `calibration`. "
            "Leave `calibration` out: a text embedder seldom needs it."
        )
    return {
        f"{number:05}{Path(file.path).suffix if kind_of(file.path) else '.mkv'}": Path(file.path)
        for number, file in enumerate(files)
    }


def frame_digest(inputs: Inputs) -> str:
    """Equal for equal frames, whatever their files are called."""
    data = (encode(inputs.tensors[name]).data for name in sorted(inputs.tensors))
    return digest_of_values(*(hashlib.sha256(each).hexdigest() for each in data))[:16]


def open_ending(source: str, subject: str) -> Feed:
    """`subject` opens the sentence of an error."""
    try:
        if source not in ("synthetic", "-") and not (feed := open_feed([source])).live:
            return feed
    except ConfigError as error:
        raise ConfigError(f"{subject}: {error}") from None
    raise ConfigError(
        f"{subject} must be frames that end and can be read again. Name a folder of pictures or a "
        "video: a minute recorded from the camera will do."
    )


def count_frames(feed: Feed) -> int:
    """Uses the feed up."""
    with closing(feed):
        return feed.total or sum(1 for _ in feed)


def spread(total: int, wanted: int) -> list[int]:
    """So many numbers below `total`, or all of them, at even steps."""
    count = min(total, wanted)
    return [(2 * number + 1) * total // (2 * count) for number in range(count)]


class _Calibration:
    def __init__(self, whole: Compiled, config: Config) -> None:
        self._whole, self._config = whole, config
        self._at = config.origin.at("calibration")

    def identity(self) -> object:
        wanted = self._config.calibration_frames
        digests = [_digest(file.path) for file in _used(self._open().files, wanted)]
        return self._whole.deployment.picture, wanted, digests

    @contextmanager
    def opened(self) -> Iterator[tuple[Frames, list[str]]]:
        """They are decoded once, and wait on the disk."""
        with scratch_folder(self._whole.model.store) as folder:
            digests, are_pixels, names = [], [], list[str]()
            for number, inputs in enumerate(self._decoded()):
                np.savez(folder / f"{number}.npz", *inputs.tensors.values())
                digests.append(frame_digest(inputs))
                are_pixels.append(inputs.are_pixels)
                names = list(inputs.tensors)
            self._announce(len(digests))

            def frames() -> Iterator[Tensors]:
                for number, is_picture in enumerate(are_pixels):
                    with np.load(folder / f"{number}.npz") as arrays:
                        tensors = dict(zip(names, arrays.values(), strict=True))
                    yield model_inputs(self._whole.deployment, tensors, is_picture)

            yield frames, digests

    def _open(self) -> Feed:
        config, takes_pictures = self._config, self._whole.deployment.picture
        if config.calibration is None:
            kind = "pictures, or a video," if takes_pictures else ".npz files of inputs"
            raise ConfigError(
                f"{config.origin.at('precision')}int8 needs frames to find the ranges of "
                f"{self._whole.model.name}'s values. Add `calibration: FOLDER`, or --calibration, "
                f"with 50 to 100 {kind} like those that it will get."
            )
        return _open_calibration(config)

    def _decoded(self) -> Iterator[Inputs]:
        wanted = set(spread(count_frames(self._open()), self._config.calibration_frames))
        with closing(self._open()) as feed:
            for frame in (frame for number, frame in enumerate(feed) if number in wanted):
                try:
                    yield prepare(frame, self._whole)
                except FrameError as error:
                    log.warning("Calibrating without %s: %s", frame.source, error)

    def _announce(self, count: int) -> None:
        if not count:
            raise ConfigError(
                f"{self._at}`calibration` has no frame that the model can take. Name others."
            )
        name = self._whole.model.name
        log.info("Calibrating %s on %d frame%s, once", name, count, "s" * (count > 1))
        if count < _FEW_FRAMES:
            log.warning("With so few, other frames may exceed int8's ranges. 50 to 100 are safer.")


def _open_calibration(config: Config) -> Feed:
    return open_ending(config.calibration or "", f"{config.origin.at('calibration')}`calibration`")


def _used(files: list[File], wanted: int) -> list[File]:
    if any(file.kind is Kind.VIDEO for file in files):
        return files
    return [files[number] for number in spread(len(files), wanted)]


def _digest(path: str) -> str:
    try:
        return digest_of_file(Path(path))
    except OSError:
        return ""  # Decoding it gives the reason.
