"""Run by the Python that has PyTorch: TASK, with its arguments in JSON, and JSON out."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

import layerline


def opened(photos):
    return (Image.open(photo).convert("RGB") for photo in photos)


def top_classes(model, photos):
    if model.startswith("timm/"):
        import timm

        net = timm.create_model(f"hf-hub:{model}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
        return [int(net(transform(picture)[None]).argmax()) for picture in opened(photos)]
    classify = transformers.pipeline("image-classification", model)
    return [classify(picture, top_k=1)[0]["label"] for picture in opened(photos)]


def boxes(model, photos):
    detect = transformers.pipeline("object-detection", model)
    return [detect(picture, threshold=0.3) for picture in opened(photos)]


def picture_vectors(model, photos):
    extract = transformers.pipeline("image-feature-extraction", model, pool=True)
    return [extract(picture)[0] for picture in opened(photos)]


def text_vectors(model, texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(model).encode(texts).tolist()


class Net(torch.nn.Module):
    """Its modules have the names that the exporter gives to tensors."""

    def __init__(self):
        super().__init__()
        layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout()
        self.stem, self.first = torch.nn.Sequential(*layers), torch.nn.Linear(4, 8)
        self.linear, self.last = torch.nn.Linear(8, 8), torch.nn.Linear(8, 5)

    def forward(self, image):
        return self.last(self.linear(self.first(self.stem(image).relu_().mean((2, 3)))))


def module(folder):
    """Launches one that is in training, and saves it in each of PyTorch's forms."""
    torch.manual_seed(0)
    net, x, folder = Net(), torch.rand(1, 3, 224, 224), Path(folder)
    roles = {"a": {"until": "linear", "nodes": 1}, "b": {"nodes": 1}}
    config = {"roles": roles, "outputs": ["linear"]}
    with layerline.launch(config, model=net, example=x * 0) as cluster:
        outputs = cluster.infer({"image": x.numpy()}).outputs
    assert net.stem[1].training
    inner = net.eval().linear(net.first(net.stem(x).relu().mean((2, 3))))
    torch.testing.assert_close(torch.tensor(outputs["linear"]), inner)
    torch.export.save(torch.export.export(net, (x,)), folder / "net.pt2")
    torch.export.save(torch.export.export(Net(), (x,)), folder / "training.pt2")
    torch.jit.trace(net, x).save(folder / "script.pt")
    torch.save({"state_dict": net.state_dict()}, folder / "weights.pth")
    torch.save(torch.nn.Sequential(net.stem, torch.nn.Flatten()), folder / "whole.pt")
    np.savez(folder / "frame.npz", image=x.numpy())
    return [outputs["output"].tolist(), net(x).tolist()]


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.kinds = torch.nn.Embedding(4, 3), torch.nn.Embedding(4, 3)
        self.gain = 5

    def train(self, mode=True):
        self.gain = 5 if mode else 1
        return super().train(mode)

    def forward(self, ids, types):
        return {"ids": (self.words(ids) + self.kinds(types)) * self.gain, "same": types}


def awkward_module():
    """One tensor is its example twice, an output has an input's name, and `train` is its own."""
    net, zeros = Pair(), torch.zeros(1, 2, dtype=torch.long)
    inputs = {"ids": torch.tensor([[1, 2]]), "types": torch.tensor([[3, 1]])}
    with layerline.launch({"roles": {"a": {"nodes": 1}}}, model=net, example=(zeros, zeros)) as c:
        outputs = c.infer(inputs).outputs
    assert (net.gain, outputs["same"].tolist()) == (5, [[3, 1]])
    return [outputs["ids_output"].tolist(), net.eval()(**inputs)["ids"].tolist()]


def tiny_repositories(folder):
    """Of more families, with random weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 64}
    vision = {**sizes, "image_size": 32, "patch_size": 8}
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 32, 64], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    detector = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[16, 32, 64],
        decoder_layers=1,
        num_queries=5,
        num_labels=3,
        initializer_range=0.1,
    )
    made = {
        "clip": (
            transformers.CLIPModel(
                transformers.CLIPConfig(text_config=sizes, vision_config=vision)
            ),
            transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32),
        ),
        "rt-detr": (
            transformers.RTDetrForObjectDetection(detector),
            transformers.RTDetrImageProcessor(size={"height": 64, "width": 64}),
        ),
        "untrained": (
            transformers.ViTModel(transformers.ViTConfig(**vision)),
            transformers.ViTImageProcessor(size=32),
        ),
    }
    for name, parts in made.items():
        for part in parts:
            part.save_pretrained(Path(folder, name), save_original_format=name != "untrained")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def unsafe_weights(path, mark):
    torch.save({"weight": Touch(mark)}, path)


if __name__ == "__main__":
    with torch.no_grad():
        print("\n" + json.dumps(globals()[sys.argv[1]](*json.load(sys.stdin))))
