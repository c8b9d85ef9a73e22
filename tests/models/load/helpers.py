"""Importing, cutting and comparing, for the tests of this folder."""

from itertools import combinations

import numpy as np

import layerline
from layerline.cluster.config import Config
from layerline.cluster.load import load_config
from layerline.models.compile.compiler import compile_model
from layerline.models.load.importer import import_model
from layerline.models.local_run import Slices
from support import OUTSIDE_DATA

RTOL = 1e-3


def imported(model, **settings):
    if isinstance(model, str) or hasattr(model, "__fspath__"):
        return import_model(Config(str(model), (), **settings))
    return import_model(Config("the model", (), model_object=model, **settings))


def layer_names(model):
    return [layer.name for layer in model.layers.all]


def cut_after(*ends):
    roles = {f"role{number}": {"until": end, "nodes": 1} for number, end in enumerate(ends)}
    return roles | {"rest": {"nodes": 1}}


def deployment(model, roles, **settings):
    config = load_config({"model": "any", "roles": roles, **settings})
    return compile_model(model, config).deployment


def run_cut(model, roles, inputs, **settings):
    return Slices(deployment(model, roles, **settings), model.store).run(inputs)


def run_on_nodes(config, frames, **options):
    """Each frame's only output, stacked."""
    with layerline.launch(config, **options) as cluster:
        results = list(cluster.map(frames))
    assert [result.error for result in results] == [None] * len(frames)
    return np.concatenate([output for result in results for output in result.outputs.values()])


def values(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def photos(count, size):
    """Of the model's own size, so that no difference in resizing enters a comparison."""
    from keras.utils import load_img

    files = sorted((OUTSIDE_DATA / "photos").iterdir())
    files = files[:: len(files) // count][:count]
    return np.stack([load_img(file, target_size=size) for file in files])


def assert_equal(ours, theirs, atol=1e-6):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=RTOL, atol=atol)


def assert_frames_differ(outputs):
    """Or a test could not tell if they were mixed up."""
    for one, other in combinations(outputs, 2):
        assert np.median(np.abs(one / other - 1)) > 10 * RTOL
