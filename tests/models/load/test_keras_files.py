"""Each start of the converter's process takes seconds, so most tests here call its parts."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from layerline.errors import MissingExtraError, ModelError
from layerline.models.load import converter
from layerline.models.load.formats import Format, format_of
from layerline.models.load.keras import importer
from layerline.models.load.keras.jobs import KerasFile, SavedModel
from layerline.models.load.keras.vetting import gist, vet
from support import OUTSIDE_DATA, needs_outside_data

from .helpers import (
    assert_equal,
    cut_after,
    imported,
    layer_names,
    photos,
    run_cut,
    run_on_nodes,
    values,
)

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5 file")


def small(keras, *more):
    layers = keras.layers
    x = keras.Input((6, 6, 3), name="x")
    base = keras.Sequential(
        [keras.Input((6, 6, 3)), layers.Conv2D(4, 3, name="conv"), layers.Flatten(name="flat")],
        name="base",
    )
    y = base(x)
    for layer in (*more, layers.Dense(3, name="scores")):
        y = layer(y)
    return keras.Model(x, y)


def absolute(keras):
    """Keras saves the code of a lambda, but not the `tf` that it uses."""
    return keras.layers.Lambda(lambda x: tf.abs(x), name="abs")


def saved(model, path):
    model.save(str(path))
    return path


def loaded(path, trusted=False):
    from layerline.models.load.keras.files import load_keras_file

    scratch = path.with_name("scratch")
    scratch.mkdir(exist_ok=True)
    return load_keras_file(vet(path, trusted), scratch)


def assert_same_model(one, other):
    x = values(2, 6, 6, 3)
    assert_equal(np.asarray(one(x)), np.asarray(other(x)))


def with_description(path, change):
    """Rewrite the config.json in a .keras file."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["config.json"] = change(members["config.json"].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize("suffix", [".keras", ".h5", ".hdf5"])
def test_files_of_both_versions_load_whatever_they_are_called(keras, suffix, tmp_path):
    original = small(keras)
    path = saved(original, tmp_path / f"model{suffix}")
    assert_same_model(loaded(path), original)
    misnamed = path.rename(path.with_suffix(".h5" if suffix == ".keras" else ".keras"))
    assert_same_model(loaded(misnamed), original)


def test_an_archive_from_when_keras_2_was_called_keras_loads(tmp_path):
    import tf_keras

    original = small(tf_keras)
    path = saved(original, tmp_path / "model.keras")
    with_description(path, lambda text: text.replace('"tf_keras.', '"keras.'))
    assert_same_model(loaded(path), original)


def test_inspect_converts_quietly_and_once(keras3, tmp_path, processes):
    path = saved(small(keras3, absolute(keras3)), tmp_path / "model.keras")
    assert "--trust-model-code" in processes.run("inspect", path, status=2).stderr

    first = processes.run("inspect", path, "--trust-model-code")
    assert re.findall(r"^\w+", first.stdout, re.M)[1:5] == ["conv", "flat", "abs", "scores"]
    assert re.search(r"^flat .* base$", first.stdout, re.M)
    assert first.stderr.splitlines()[1:] == [
        "  starting TensorFlow",
        "  loading the model",
        "  converting it to ONNX",
        "  running it in TensorFlow, to compare",
        "  checking the conversion",
    ]

    moved = path.rename(tmp_path / "moved.keras")
    second = processes.run("inspect", moved, "--trust-model-code", PYTHONPROFILEIMPORTTIME="1")
    assert second.stdout == first.stdout
    assert "onnxruntime" in second.stderr
    assert not re.search(r"\| +(tensorflow|keras)$|Importing", second.stderr, re.M)
    processes.run("inspect", moved, status=2)


def test_a_script_without_a_main_guard_runs_once_and_gets_the_converters_error(keras3, tmp_path):
    class Cube(keras3.layers.Layer):
        def call(self, x):
            return x * x * x

    saved(small(keras3, Cube()), tmp_path / "model.h5")
    (tmp_path / "script.py").write_text(
        "import layerline\n"
        "print('started')\n"
        "try:\n"
        "    layerline.launch({'model': 'model.h5', 'roles': {'all': {'nodes': 1}}})\n"
        "except layerline.ConfigError as error:\n"
        "    print(error)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stderr == ""
    assert re.fullmatch(r"started\nmodel.h5 uses 'Cube', a custom layer.*launch.*\n", done.stdout)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_lambda_loads_only_when_trusted(keras, suffix, tmp_path):
    original = small(keras, absolute(keras))
    path = saved(original, tmp_path / f"model{suffix}")
    with pytest.raises(ModelError, match=r"the Lambda layer 'abs'.*--trust-model-code"):
        imported(path)
    assert_same_model(loaded(path, trusted=True), original)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_custom_layer_is_named_with_the_remedy(keras, suffix, tmp_path):
    class Cube(keras.layers.Layer):
        def call(self, x):
            return x * x * x

    path = saved(small(keras, Cube()), tmp_path / f"model{suffix}")
    with pytest.raises(ModelError, match=r"uses 'Cube', a custom layer.*model=model"):
        loaded(path, trusted=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_lambda_in_a_cell_wrapper_needs_trust(suffix, tmp_path):
    import tf_keras
    from tf_keras.src.layers.rnn.cell_wrappers import DropoutWrapper

    cell = DropoutWrapper(tf_keras.layers.GRUCell(3), dropout_state_filter_visitor=lambda _: False)
    original = tf_keras.Sequential([tf_keras.layers.RNN(cell, input_shape=(4, 2))])
    with pytest.raises(ModelError, match=r"a lambda as dropout_fn.*--trust-model-code"):
        vet(saved(original, tmp_path / f"model{suffix}"), trusted=False)


def test_code_that_vetting_misses_is_not_loaded(tmp_path):
    import tf_keras

    from layerline.models.load.keras.files import load_keras_file

    path = saved(small(tf_keras, absolute(tf_keras)), tmp_path / "model.h5")
    with pytest.raises(ModelError, match=r"holds code.*--trust-model-code"):
        load_keras_file(KerasFile(path, is_keras_2=True, trusted=False), tmp_path)
    assert loaded(path, trusted=True)


def test_an_operation_that_keras_3_cannot_read_from_h5_is_no_custom_layer(keras3, tmp_path):
    path = saved(small(keras3, lambda y: y / 2), tmp_path / "model.h5")
    with pytest.raises(ModelError, match=r"Keras' operation 'TrueDivide'.*as \.keras"):
        loaded(path)


def test_a_model_that_was_saved_unzipped_loads(keras3, tmp_path):
    original = small(keras3)
    original.save(str(tmp_path / "model"), zipped=False)
    assert format_of(tmp_path / "model") is Format.KERAS
    assert_same_model(loaded(tmp_path / "model"), original)


def test_an_unzipped_model_is_imported_again_when_its_weights_change(keras3, tmp_path):
    model, graphs = small(keras3), set()
    for factor in (1, 2):
        model.set_weights([factor * weight for weight in model.get_weights()])
        shutil.rmtree(tmp_path / "model", ignore_errors=True)
        model.save(str(tmp_path / "model"), zipped=False)
        graphs.add(imported(tmp_path / "model").whole.graph)
    assert len(graphs) == 2


def test_an_archive_is_not_taken_for_the_hdf5_file_within_it(keras3, tmp_path):
    path = saved(small(keras3), tmp_path / "model.keras")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    weights = members.pop("model.weights.h5")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("pad", bytes(433))  # HDF5 may start at byte 512.
        for name, data in {"model.weights.h5": weights, **members}.items():
            archive.writestr(name, data)
    assert path.read_bytes().index(weights) == 512
    assert not vet(path, trusted=False).is_keras_2


def test_a_gist_that_ends_in_a_colon_takes_the_next_line():
    assert gist(ValueError("It failed:\n\n  no weights.\nMore")) == "It failed: no weights"


def test_a_module_that_a_file_names_is_not_imported(tmp_path):
    import tf_keras

    path = saved(small(tf_keras), tmp_path / "model.keras")
    function = json.dumps({"module": "this", "class_name": "function", "config": "zen"})
    with_description(path, lambda text: text.replace('"linear"', function))
    with pytest.raises(ModelError, match="uses 'zen', a custom layer or function"):
        loaded(path)
    assert "this" not in sys.modules


def test_arithmetic_saved_by_keras_2_needs_no_trust_but_other_functions_do(tmp_path):
    import tf_keras

    original = small(tf_keras, lambda y: y[:, :8] * 2 + 1)
    path = saved(original, tmp_path / "model.keras")
    assert vet(path, trusted=False).is_keras_2
    with_description(path, lambda text: text.replace("math.multiply", "io.write_file"))
    with pytest.raises(ModelError, match=r"a call of tf.io.write_file.*--trust-model-code"):
        vet(path, trusted=False)


def test_a_file_of_weights_alone_is_told_from_a_model(keras, tmp_path):
    small(keras).save_weights(str(tmp_path / "model.weights.h5"))
    with pytest.raises(ModelError, match=r"holds only weights.*model.save"):
        imported(tmp_path / "model.weights.h5")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_file_that_is_cut_off_says_so(keras3, suffix, tmp_path):
    path = saved(small(keras3), tmp_path / f"model{suffix}")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ModelError, match="cut off"):
        imported(path)


def test_a_saved_model_is_cut_by_its_keras_names(keras, tmp_path):
    original = small(keras, keras.layers.Dense(6, activation="gelu", name="hidden"))
    original.export(str(tmp_path / "export"))
    model = imported(tmp_path / "export")
    assert layer_names(model) == ["conv", "flat", "hidden", "scores"]
    x = values(2, 6, 6, 3)
    roles = cut_after("conv", "base") | {"split": {"until": "hidden", "shards": 2}}
    [output] = run_cut(model, roles, {"x": x}).values()
    assert_equal(output, np.asarray(original(x)))


def test_a_saved_model_that_touches_files_needs_trust(tmp_path):
    from layerline.models.load.keras.files import load_signature

    @tf.function(input_signature=[tf.TensorSpec((1,))])
    def serve(x):
        tf.io.write_file(str(tmp_path / "written"), "")
        return x

    tf.saved_model.save(tf.Module(), str(tmp_path / "export"), serve)
    with pytest.raises(ModelError, match=r"the operator WriteFile.*--trust-model-code"):
        load_signature(SavedModel(tmp_path / "export", trusted=False))
    assert load_signature(SavedModel(tmp_path / "export", trusted=True))


def test_without_the_extra_the_install_command_is_given(monkeypatch):
    monkeypatch.setattr(converter, "find_spec", lambda name: name != "tf2onnx")
    with pytest.raises(MissingExtraError, match=r"pip install .*tf2onnx"):
        imported("keras:MobileNet", weights="random")


@pytest.mark.parametrize(
    ("code", "message"),
    [("raise ImportError('no AVX')", "no AVX"), ("import os; os.kill(os.getpid(), 9)", "memory")],
)
def test_a_tensorflow_that_dies_is_explained(code, message, tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text(code)
    monkeypatch.setitem(importer._ENVIRONMENT, "PYTHONPATH", str(tmp_path))
    with pytest.raises(ModelError, match=message):
        imported("keras:MobileNet", weights="random")


@needs_outside_data
def test_a_keras_2_4_file_cut_in_three_equals_keras():
    import tf_keras

    path = OUTSIDE_DATA / "models" / "vww_96.h5"
    pictures = photos(8, (96, 96))
    expected = tf_keras.models.load_model(path, compile=False).predict(pictures / 255, verbose=0)
    roles = cut_after("depthwise_conv2d_3", "activation_16")
    config = {"model": str(path), "input": {"scale": "1/255"}, "roles": roles}
    assert_equal(run_on_nodes(config, list(pictures)), expected)


@needs_outside_data
def test_a_keras_2_archive_from_windows_cut_in_three_equals_keras(tmp_path):
    import h5py
    import tf_keras

    # No Keras opens the file, so the reference is put together here, in another way than ours.
    path = OUTSIDE_DATA / "models" / "keypoint_classifier.keras"
    with zipfile.ZipFile(path) as archive:
        reference = tf_keras.models.model_from_json(archive.read("config.json"))
        with h5py.File(archive.extract("model.weights.h5", tmp_path)) as file:
            groups = [file[name]["vars"] for name in file if name.startswith("layers")]
            reference.set_weights([array[()] for group in groups for array in group.values()])
    x = values(8, 42) / 4
    config = {"model": str(path), "roles": cut_after("dense_4", "dense_6")}
    outputs = run_on_nodes(config, [{"input_2": frame[None]} for frame in x])
    assert_equal(outputs, reference.predict(x, verbose=0))
