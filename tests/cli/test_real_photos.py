"""The example cluster, with trained weights."""

import json

import numpy as np
import pytest
import yaml

from layerline.core.fit import fit_picture
from layerline.models.local_run import Uncut, normalise
from layerline.sources.items import as_frame
from support import CHECKOUT, OUTSIDE_DATA, needs_outside_data
from support.graphs import compiled
from support.processes import free_addresses


@pytest.fixture
def example(processes):
    """The checkout's cluster.yaml, on free ports."""
    text = (CHECKOUT / "cluster.yaml").read_text()
    for number, address in enumerate(free_addresses(5), 7101):
        text = text.replace(f"127.0.0.1:{number}", address)
    (processes.folder / "cluster.yaml").write_text(text)
    return yaml.safe_load(text)


@pytest.mark.parametrize("model", ["resnet18", "resnet50"])
def test_the_demo_labels_real_photos_rightly(processes, example, model):
    run = processes.run("run", "--model", model, "sample", "--output", "-")
    best = {line["source"]: line["top"][0] for line in map(json.loads, run.stdout.splitlines())}
    assert best["sample/chelsea.png"]["label"] in ("Egyptian cat", "tabby", "tiger cat")
    assert best["sample/coffee.png"]["label"] == "espresso"
    assert "on 5 nodes" in run.stderr
    assert "fit: crop, crop: 0.95" in run.stderr


@pytest.mark.slow
@needs_outside_data
def test_two_hundred_photos_get_the_uncut_models_top_class(processes, example):
    for role in ("conv", "conv", "fc1", "fc1", "fc2"):
        processes.start("node", "--role", role, "--config", "cluster.yaml")
    arguments = (OUTSIDE_DATA / "photos", "--output", "out.jsonl")
    processes.start("initializer", "--config", "cluster.yaml", *arguments).finish()

    photos = sorted((OUTSIDE_DATA / "photos").iterdir())
    lines = [json.loads(line) for line in (processes.folder / "out.jsonl").read_text().splitlines()]
    assert [(line["frame"], line["source"]) for line in lines] == list(enumerate(map(str, photos)))
    whole = compiled(example["model"], {"whole": {"nodes": 1}})
    engine, picture, [kind] = (
        Uncut(whole.model, whole.deployment),
        whole.deployment.picture,
        whole.deployment.inputs,
    )
    for photo, line in zip(photos, lines, strict=True):
        pixels = fit_picture(as_frame(photo).load(), picture)
        probs = engine.run({"input": normalise(pixels, picture, kind)})["probs"]
        assert line["top"][0]["class"] == probs.argmax()

    # The photos' names hold their true classes, which checks the built-in model itself.
    synsets = [line[:9] for line in (OUTSIDE_DATA / "synset_words.txt").read_text().splitlines()]
    right = [synsets[line["top"][0]["class"]] in line["source"] for line in lines]
    assert np.mean(right) > 0.7
