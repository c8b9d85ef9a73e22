"""Hugging Face names, ONNX models in memory, and things that are no models."""

import io
import os
import pickle
import shutil
import zipfile
from types import SimpleNamespace

import huggingface_hub
import onnx
import pytest

from layerline.core.store import Store, scratch_folder
from layerline.engine.ort import OrtEngine
from layerline.errors import ModelError
from support.graphs import classifier, distinct_input

from .helpers import assert_equal, cut_after, imported, run_cut


def assert_is_the_classifier(model):
    inputs = distinct_input(0)
    [expected] = OrtEngine(classifier().SerializeToString()).run(inputs).values()
    [output] = run_cut(model, cut_after("flatten"), inputs).values()
    assert_equal(output, expected)


def test_an_onnx_model_in_memory_runs_and_is_not_altered():
    proto = classifier()
    before = proto.SerializeToString()
    assert_is_the_classifier(imported(proto))
    assert proto.SerializeToString() == before


@pytest.mark.parametrize(
    ("thing", "message"), [([1], "keras.Model.*of type list"), (onnx.ModelProto(), "no outputs")]
)
def test_another_object_is_refused(thing, message):
    with pytest.raises(ModelError, match=message):
        imported(thing)


def archive():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr("data.pkl", "")
    return data.getvalue()


@pytest.mark.parametrize("suffix", [".onnx", ".keras", ".h5", ".pt", ""])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "web page"),
        (archive(), "PyTorch checkpoint"),
        (pickle.dumps({}), "PyTorch checkpoint"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"some words", "of another kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_told_what_it_is(content, message, suffix, tmp_path):
    (tmp_path / f"model{suffix}").write_bytes(content)
    with pytest.raises(ModelError, match=f"is not an ONNX or Keras model: .*{message}"):
        imported(tmp_path / f"model{suffix}")


def test_a_folder_that_is_no_saved_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"it has no saved_model\.pb"):
        imported(tmp_path)


def test_scratch_folders_that_were_abandoned_are_removed_and_those_in_use_are_not(tmp_path):
    (tmp_path / "old.scratch").mkdir()
    os.utime(tmp_path / "old.scratch", (0, 0))
    with scratch_folder(Store(tmp_path)) as first, scratch_folder(Store(tmp_path)) as second:
        assert set(tmp_path.iterdir()) == {first, second}
    assert not any(tmp_path.iterdir())


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The files of a repository, and the downloads that were made from it."""
    repository, downloads = tmp_path / "repository", []
    (repository / "onnx").mkdir(parents=True)

    def download(name, file, revision):
        downloads.append((name, file, revision))
        copy = tmp_path / "snapshots" / "c0ffee" / file
        copy.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(repository / file, copy)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda _: SimpleNamespace(size=0))
    return repository, downloads


def test_data_files_come_from_the_same_commit_as_their_model(hub):
    repository, downloads = hub
    path = repository / "onnx" / "model.onnx"
    onnx.save(classifier(), path, save_as_external_data=True, location="data", size_threshold=64)
    assert_is_the_classifier(imported("hf:org/repo/onnx/model.onnx"))
    assert downloads == [("org/repo", "onnx/model.onnx", None), ("org/repo", "onnx/data", "c0ffee")]


def test_a_data_file_outside_the_models_folder_is_not_fetched(hub):
    repository, downloads = hub
    proto = classifier()
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "../secret")
    (repository / "model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(ModelError, match="outside its own folder"):
        imported("hf:org/repo/model.onnx")
    assert len(downloads) == 1


@pytest.mark.parametrize("name", ["hf:", "hf:org", "hf:org/repo/../x.onnx"])
def test_a_name_without_a_file_shows_the_form(name, hub):
    with pytest.raises(ModelError, match="Write hf:ORG/REPO/FILE"):
        imported(name)
