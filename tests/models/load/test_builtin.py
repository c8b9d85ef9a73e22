import hashlib
import inspect
import os
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import h5py
import numpy as np
import pytest
import yaml

import layerline
from layerline.errors import DownloadError, ModelError
from layerline.models.load import builtin
from support import CHECKOUT, needs_outside_data
from support.processes import free_addresses

from .helpers import (
    assert_equal,
    assert_frames_differ,
    deployment,
    imported,
    photos,
    run_on_nodes,
)

pytestmark = pytest.mark.usefixtures("no_class_names")


def heavy(test):
    return pytest.mark.slow(pytest.mark.timeout(900)(test))


def on_free_ports(path):
    """A cluster file, with a count in place of each list of addresses."""
    config = yaml.safe_load(path.read_text())
    for role in config["roles"].values():
        role.update({key: len(role[key]) for key in ("nodes", "shards") if key in role})
    return config


def keras_alexnet(keras, classes=1000):
    layers = keras.layers
    start = {"kernel_initializer": "he_normal", "bias_initializer": "uniform"}
    conv = partial(layers.Conv2D, padding="same", activation="relu", **start)
    dense = partial(layers.Dense, **start)
    pool = partial(layers.MaxPooling2D, 2, padding="same")
    features = [conv(48, 11, 4), pool(), conv(128, 5), pool(), conv(192, 3), conv(192, 3)]
    features += [conv(128, 3), pool(), layers.Flatten()]
    head = [dense(4096, "relu"), dense(4096, "relu"), dense(classes, "softmax")]
    return keras.Sequential([keras.Input((224, 224, 3)), *features, *head])


@pytest.fixture(scope="module")
def vgg16(tmp_path_factory):
    """Keras' VGG16 with random weights, and a file of them."""
    from layerline.models.load.keras import applications

    model = applications.build("VGG16", "random")
    path = tmp_path_factory.mktemp("vgg16") / "vgg16.weights.h5"
    model.save_weights(path)
    return model, path


@pytest.fixture(scope="module")
def vgg16_answers(vgg16):
    from keras.applications.vgg16 import preprocess_input

    pictures = photos(20, (224, 224))
    expected = vgg16[0].predict(preprocess_input(pictures.astype(np.float32)), 2, verbose=0)
    assert_frames_differ(expected)
    return list(pictures), expected


@heavy
@needs_outside_data
@pytest.mark.parametrize(("model", "devices"), [("vgg16", 11), ("vgg16", 9), ("keras:VGG16", 11)])
def test_vgg16_in_a_published_layout_equals_keras(model, devices, vgg16, vgg16_answers):
    pictures, expected = vgg16_answers
    config = on_free_ports(CHECKOUT / "examples" / f"vgg16-{devices}-devices.yaml")
    counts = [role.get("nodes") or role["shards"] for role in config["roles"].values()]
    assert sum(counts) + 1 == devices
    config["hosts"] = {"default": {"memory": "350MB"}}
    with layerline.launch(config, model=model, weights=vgg16[1]) as cluster:
        outputs = [array for result in cluster.map(pictures) for array in result.outputs.values()]
        peaks = [node["peak_rss_mb"] for node in cluster.stats()["nodes"]]
    print(f"{model} on {devices} devices, peak RSS in MB: {peaks}")
    assert_equal(np.concatenate(outputs), expected, atol=0)
    assert max(peaks) <= 350


@needs_outside_data
def test_alexnet_in_its_published_layout_equals_keras(keras3, tmp_path):
    reference = keras_alexnet(keras3)
    reference.save_weights(tmp_path / "alexnet.weights.h5")
    pictures = photos(20, (224, 224))
    expected = reference.predict(pictures / 255, verbose=0)
    assert_frames_differ(expected)
    config = on_free_ports(CHECKOUT / "examples" / "alexnet-6-devices.yaml")
    outputs = run_on_nodes(config, list(pictures), weights=tmp_path / "alexnet.weights.h5")
    assert_equal(outputs, expected, atol=0)


def test_weights_in_the_older_form_may_have_any_number_of_classes(tmp_path):
    import tf_keras

    reference = keras_alexnet(tf_keras, classes=7)
    reference.save_weights(tmp_path / "alexnet.h5")
    x = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
    config = on_free_ports(CHECKOUT / "cluster.yaml")
    outputs = run_on_nodes(config, [{"input": x}], model="alexnet", weights=tmp_path / "alexnet.h5")
    assert_equal(outputs, np.asarray(reference(x)))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (13, "has weights for 13 layers, not 16"),
        (16, r"\(2, 2\) and \(2,\) where 'block1_conv1' needs \(3, 3, 3, 64\) and \(64,\)"),
        (0, "is not a whole file of Keras weights"),
    ],
)
def test_weights_that_do_not_fit_are_refused(layers, message, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        for number in range(layers):
            file[f"layers/dense_{number}/vars/0"] = np.ones((2, 2))
            file[f"layers/dense_{number}/vars/1"] = np.ones(2)
    with pytest.raises(ModelError, match=message):
        imported("vgg16", weights=str(tmp_path / "other.h5"))


def test_alexnet_has_no_default_weights():
    with pytest.raises(ModelError, match="--weights random"):
        imported("alexnet")


def test_an_ip_file_runs_with_random_weights_and_no_tensorflow(processes, tmp_path):
    one, two, three, four = free_addresses(4)
    roles = {
        "initial": ["127.0.0.1"],
        "block1": [one, "#"],
        "block2": [two, three],
        "block3": [four],
    }
    processes.config({"node": roles}, "ip")
    options = ["--model", "alexnet", "--weights", "random", "--save-tensors", "out"]
    run = processes.run("run", "--config", "ip", *options, "sample", PYTHONPROFILEIMPORTTIME="1")
    assert "alexnet has RANDOM weights" in run.stderr
    assert not re.search(r"\| +(tensorflow|keras)$", run.stderr, re.M)
    outputs = [np.load(file)["probs"] for file in sorted((tmp_path / "out").iterdir())]
    assert len(outputs) == 3
    assert_frames_differ(outputs)


@heavy
def test_vgg16_with_random_weights_tells_frames_apart_in_the_root_layout():
    from layerline.sources.files import sample_files

    config = on_free_ports(CHECKOUT / "cluster.yaml")
    frames = [file.path for file in sample_files()]
    assert_frames_differ(run_on_nodes(config, frames, model="vgg16", weights="random"))


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Where VGG16's ImageNet weights are served from, on loopback."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(
            builtin, "_VGG16_URL", f"http://127.0.0.1:{server.server_port}/vgg16.h5"
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("LAYERLINE_CACHE", str(tmp_path / "cache"))
        yield tmp_path / "vgg16.h5"
        server.shutdown()


def test_a_download_is_kept_only_if_it_is_whole(published, monkeypatch):
    monkeypatch.setattr(builtin, "_VGG16_MD5", hashlib.md5(b"weights").hexdigest())
    with pytest.raises(DownloadError, match=r"(?s)not found.*--weights random"):
        imported("vgg16")
    published.write_bytes(b"weig")
    with pytest.raises(DownloadError, match="cut off or damaged"):
        imported("vgg16")
    published.write_bytes(b"weights")
    assert builtin.imagenet_weights("vgg16").read_bytes() == b"weights"
    published.unlink()
    assert builtin.imagenet_weights("vgg16").read_bytes() == b"weights"


def test_vgg16_is_fetched_from_where_keras_fetches_it(keras3):
    module = inspect.getmodule(keras3.applications.VGG16)
    assert builtin._VGG16_URL == module.WEIGHTS_PATH
    assert builtin._VGG16_MD5 in inspect.getsource(module)


@heavy
def test_vgg16_loads_imagenet_weights_in_the_published_form(vgg16, published, monkeypatch):
    reference, own_file = vgg16
    with h5py.File(published, "w") as file:
        file.attrs["layer_names"] = np.array([layer.name for layer in reference.layers], "S")
        for layer in reference.layers:
            names = [f"{layer.name}_{kind}_1:0" for kind in "Wb"[: len(layer.weights)]]
            file.create_group(layer.name).update(zip(names, layer.get_weights(), strict=True))
            file[layer.name].attrs["weight_names"] = np.array(names, "S")
    monkeypatch.setattr(builtin, "_VGG16_MD5", hashlib.md5(published.read_bytes()).hexdigest())
    monkeypatch.setattr(builtin, "imagenet_labels", lambda _: ("tench",))
    model = imported("vgg16")
    assert model.whole == imported("vgg16", weights=str(own_file)).whole
    assert model.labels == ("tench",)


# ru_maxrss would count the memory of the process that started this one, and VmHWM does not.
MEASURE = """
import resource, sys
from layerline.cluster.config import Config
from layerline.models.load.importer import import_model

def own_peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

while_waiting = own_peak()
import_model(Config(sys.argv[1], (), weights=sys.argv[2] or None))
converter = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(1024 * max(while_waiting + converter, own_peak()))
"""


@heavy
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("source", ["keras:VGG16", "vgg16.keras", "vgg16.h5", "export"])
def test_importing_vgg16_takes_under_4_gb_and_is_done_once(source, vgg16, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERLINE_CACHE", str(tmp_path / "cache"))
    weights = "random" if source.startswith("keras:") else ""
    if not weights:
        source = str(tmp_path / source)
        (vgg16[0].export if source.endswith("export") else vgg16[0].save)(source)

    command = [sys.executable, "-P", "-c", MEASURE, source, weights]
    peak = int(subprocess.check_output(command))
    print(f"peak: {peak / 1e9:.2f} GB")
    assert peak < 4e9

    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    roles = on_free_ports(CHECKOUT / "examples" / "vgg16-9-devices.yaml")["roles"]
    assert len(deployment(imported(source, weights=weights or None), roles).parts) == 6
