"""What the stored model gives for the stored pictures, worked out with no help from Layerline."""

import numpy as np
from PIL import Image

from support.graphs import Whole

from . import STORED

LABELS = ["cat", "dog, small", "café", "=sum"]
PICTURES = ["pictures/a.png", "pictures/b.png", "pictures/c.png"]
TINY = {"model": "tiny.onnx", "input": {"scale": "1/255"}}


def inputs_of(picture):
    pixels = np.asarray(Image.open(STORED / picture), np.float32)
    return {"input": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None] / 255)}


def outputs_of(picture):
    return Whole(STORED / "tiny.onnx")(inputs_of(picture))


def scores_of(picture):
    return outputs_of(picture)["softmax_out"][0].tolist()
