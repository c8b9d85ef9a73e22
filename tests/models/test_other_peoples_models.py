"""Real files, cut in three over real nodes, against ONNX Runtime on the file as it is."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

import layerline
from support import OUTSIDE_DATA, needs_outside_data
from support.graphs import Whole, assert_equal_outputs, compiled


def in_three(model, nodes):
    """At a third and two thirds of the layers."""
    layers = compiled(model, {"all": {"nodes": 1}}).model.layers.all
    ends = dict.fromkeys(layers[len(layers) * third // 3 - 1].name for third in (1, 2))
    roles = {f"role{n}": {"until": end, "nodes": nodes[n]} for n, end in enumerate(ends)}
    return {"model": str(model), "roles": roles | {"rest": {"nodes": nodes[2]}}}


def check(config, path, frames):
    whole = Whole(path)
    with layerline.connect(config) as cluster:
        for inputs, result in zip(frames, cluster.map(frames), strict=True):
            assert len({hop.address for hop in result.hops}) == 3
            assert_equal_outputs(result.outputs, whole(inputs))


@needs_outside_data
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("ultraface-RFB-320", [None] * 3),
        ("yunet_n_dynamic", [(64, 96), (320, 320), (160, 128)]),
        ("RetinaFace_int", [None] * 3),
        ("yolov8n_int8", [None] * 3),
        ("mnist", [None] * 3),
    ],
)
def test_picture_models(nodes, name, sizes):
    path = OUTSIDE_DATA / "models" / f"{name}.onnx"
    [kind] = Whole(path).session.get_inputs()
    channels_last = kind.shape[-1] == 3
    stated = kind.shape[1:3] if channels_last else kind.shape[2:]
    frames = []
    for photo, size in zip(sorted((OUTSIDE_DATA / "photos").iterdir()), sizes, strict=False):
        picture = Image.open(photo).convert("L" if kind.shape[1] == 1 else "RGB")
        pixels = np.atleast_3d(picture.resize((size or stated)[::-1]))[None] / np.float32(255)
        frames.append({kind.name: pixels if channels_last else pixels.transpose(0, 3, 1, 2)})
    check(in_three(path, nodes), path, frames)


@needs_outside_data
def test_a_voice_detector_with_an_if_and_a_scalar_input(nodes):
    path, random = OUTSIDE_DATA / "models" / "silero_vad.onnx", np.random.default_rng(0)
    frames = [
        {
            "input": random.standard_normal((1, samples), np.float32),
            "state": random.standard_normal((2, 1, 128), np.float32),
            "sr": np.array(rate),
        }
        for samples, rate in ((576, 16000), (288, 8000))
    ]
    check(in_three(path, nodes), path, frames)


def test_a_text_encoder_with_inputs_of_varying_length(nodes):
    repository, file = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
    random, frames = np.random.default_rng(0), []
    for shape in ((1, 5), (1, 200), (3, 17), (1, 1)):
        ids = random.integers(0, 30000, shape)
        mask = (np.arange(shape[1]) < max(shape[1] - 2, 1)) * np.ones_like(ids)
        frames.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})
    check(in_three(f"hf:{repository}/{file}", nodes), hf_hub_download(repository, file), frames)
