"""How a model takes pictures: settling the `input` key, and the graph that applies it."""

from dataclasses import replace

import numpy as np
from onnx import ModelProto, TensorProto

from ...cluster.config import Config, InputSettings
from ...cluster.keys import given
from ...core import dtypes
from ...core.values import Family, Layout, PictureInput, shape_text
from ...errors import ModelError
from ..builder import Builder
from ..model import Model

_USUAL_SETTINGS = """\
  input: {scale: 1/255}                        # 0 to 1: YOLOv8, many Keras models
  input: {scale: 1/127.5, mean: 1}             # -1 to 1: MobileNet, Inception
  input: {scale: 1/255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}   # PyTorch
  input: {scale: 1, order: bgr, mean: [103.939, 116.779, 123.68]}                  # Caffe
  input: {scale: 1}                            # the model scales pixels itself
  decode: yolox                                # YOLOX, with its boxes"""


_OF_FAMILIES: dict[Family, InputSettings] = {
    "yolox": InputSettings(fit="corner", resize="bilinear", order="bgr", scale=1),
}


def picture_input(model: Model, config: Config) -> PictureInput:
    """Raises ModelError if the model takes no pictures, or not with these settings."""
    usual = _OF_FAMILIES[config.decode] if config.decode else InputSettings()
    settings = replace(model.traits.input, **given(usual) | given(config.input))
    graph, at = model.graph, config.origin.at("input") or config.origin.at("model")
    shape = graph.shape(graph.inputs[0]) if len(graph.inputs) == 1 else ()
    shape = (None,) * 4 if shape is None else shape
    if len(shape) == 3 and shape[0] is None and shape[-1] not in (None, 1, 3):
        shape = (1, *shape[1:])  # A batch of grey pictures with no channel axis, as in MNIST.
    layout = settings.layout or _layout(shape)
    if len(shape) not in (3, 4) or layout is None or shape[:-3] not in ((), (1,), (None,)):
        inputs = ", ".join(f"'{name}' {shape_text(graph.shape(name))}" for name in graph.inputs)
        raise ModelError(
            f"{at}{model.name} takes {inputs}, which does not look like one picture. Feed it .npz "
            "files with its inputs by name; or, if it is a picture, set `layout` (nchw or nhwc) "
            "under `input`."
        )
    channels, *size = shape[-3:] if layout == "nchw" else (shape[-1], *shape[-3:-1])
    if settings.scale is None:
        raise ModelError(
            f"{at}{model.name} does not say what pixel values it expects, and a wrong guess gives "
            f"wrong results. Add the line that fits how it was trained:\n{_USUAL_SETTINGS}"
        )
    height, width = _size(model, config, settings, size)
    picture = PictureInput(
        tensor=graph.inputs[0],
        height=height,
        width=width,
        fit=settings.fit or ("crop" if settings.crop else "stretch"),
        crop=settings.crop or 1.0,
        resize=settings.resize or "antialias",
        order=settings.order or ("gray" if channels == 1 else "rgb"),
        layout=layout,
        scale=settings.scale,
        mean=settings.mean or (0.0,),
        std=settings.std or (1.0,),
    )
    _check(picture, channels, model, config)
    return picture


def _check(picture: PictureInput, channels: int | None, model: Model, config: Config) -> None:
    if config.input.crop and picture.fit != "crop":
        raise ModelError(
            f"{config.origin.at('input', 'crop')}`crop` has no effect with `fit: {picture.fit}`. "
            "Remove it, or write `fit: crop`."
        )
    if channels not in (None, picture.channels):
        raise ModelError(
            f"{config.origin.at('input', 'order')}`order: {picture.order}` gives "
            f"{picture.channels} channels, but {model.name} takes {channels}. Remove `order`."
        )
    for key, values in (("mean", picture.mean), ("std", picture.std)):
        if len(values) not in (1, picture.channels):
            raise ModelError(
                f"{config.origin.at('input', key)}`{key}` has {len(values)} numbers, but "
                f"{model.name} takes {picture.channels} channels. Give one number, or one for each."
            )
    dtype = dtypes.numpy_type(model.graph.element_type(picture.tensor))
    ends = np.round((np.array([[0], [255]]) * picture.scale - picture.mean) / picture.std)
    if (
        dtype.kind in "iu"
        and not np.iinfo(dtype).min <= ends.min() <= ends.max() <= np.iinfo(dtype).max
    ):
        raise ModelError(
            f"{config.origin.at('input')}these settings give values from {ends.min():g} to "
            f"{ends.max():g}, but {model.name} takes {dtype}. Try "
            f"`input: {{scale: 1{', mean: 128' if dtype == np.int8 else ''}}}`."
        )


def normaliser(model: Model, picture: PictureInput) -> ModelProto:
    """The graph from fitted uint8 pixels to the model's input."""
    graph, builder = model.graph, Builder(model.store)
    channel_axis = 0 if picture.layout == "nchw" else 2

    def per_channel(values: tuple[float, ...]) -> "np.typing.NDArray[np.float32]":
        return np.array(values, np.float32).reshape((-1, 1, 1) if channel_axis == 0 else (-1,))

    x = "pixels"
    if picture.layout == "nchw":
        x = builder.add("Transpose", "planes", x, perm=[2, 0, 1])
    if picture.order == "bgr":
        x = builder.add("Gather", "bgr", x, np.array([2, 1, 0], np.int64), axis=channel_axis)
    x = builder.add("Cast", "float", x, to=TensorProto.FLOAT)
    x = builder.add("Mul", "scale", x, np.array(picture.scale, np.float32))
    x = builder.add("Sub", "mean", x, per_channel(picture.mean))
    x = builder.add("Div", "std", x, per_channel(picture.std))
    if len(graph.shape(picture.tensor) or range(4)) == 4:
        x = builder.add("Unsqueeze", "batch", x, np.array([0], np.int64))
    element = graph.element_type(picture.tensor)
    if dtypes.numpy_type(element).kind in "iu":
        x = builder.add("Round", "round", x)
    builder.add("Cast", "cast", x, to=element)
    shape = (picture.height, picture.width, picture.channels)
    return builder.finish("pixels", shape, "input", (TensorProto.UINT8, element))


def describe(picture: PictureInput) -> str:
    """The settings in force, spelt as the `input` key takes them."""

    def numbers(values: tuple[float, ...]) -> str:
        text = ", ".join(f"{value:g}" for value in values)
        return text if len(values) == 1 else f"[{text}]"

    scale = f"1/{1 / picture.scale:g}" if 0 < picture.scale < 1 else f"{picture.scale:g}"
    crop = f", crop: {picture.crop:g}" if picture.fit == "crop" else ""
    return (
        f"size: [{picture.height}, {picture.width}], fit: {picture.fit}{crop}, "
        f"resize: {picture.resize}, order: {picture.order}, scale: {scale}, "
        f"mean: {numbers(picture.mean)}, std: {numbers(picture.std)}"
    )


def _layout(shape: tuple[int | None, ...]) -> Layout | None:
    if len(shape) >= 3 and shape[-3] in (1, 3) and (len(shape) == 4 or shape[-3] == 3):
        return "nchw"
    if shape and shape[-1] in (1, 3):
        return "nhwc"
    return "nchw" if len(shape) == 3 and shape[0] == 1 else None


def _size(
    model: Model, config: Config, settings: InputSettings, stated: list[int | None]
) -> tuple[int, int]:
    height, width = settings.size or stated
    if height is None or width is None:
        raise ModelError(
            f"{config.origin.at('input')}{model.name} takes pictures of any size, so one must be "
            "chosen. Add `size: [HEIGHT, WIDTH]` under `input`."
        )
    if stated[0] not in (None, height) or stated[1] not in (None, width):
        raise ModelError(
            f"{config.origin.at('input', 'size')}`size` is [{height}, {width}], but {model.name} "
            f"takes only {shape_text(tuple(stated))}. Remove `size`."
        )
    return height, width
