"""What is said before any conversion. The tests' environment has no PyTorch."""

import json
import pickle
import zipfile

import pytest

from layerline.errors import MissingExtraError, ModelError
from layerline.models.load.formats import short_name
from layerline.models.load.hub import repository_of
from support.embedders import write_embedder
from support.graphs import compiled
from support.hub import serving

WHOLE = {"all": {"nodes": 1}}


def archive(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("hf:a/b.c", ("a/b.c", None)),
        ("hf:a/b.c@v1.0/", ("a/b.c", "v1.0")),
        ("hf:a/b.c@refs/pr/7", ("a/b.c", "refs/pr/7")),
    ],
)
def test_a_revision_is_no_part_of_the_name(name, found):
    assert (repository_of(name), short_name(name)) == (found, "b.c")
    assert repository_of(f"{name.rstrip('/')}/model.onnx") is None


def test_a_repository_is_fetched_once_and_each_mistake_is_named(processes):
    folder = processes.folder
    with serving(write_embedder(folder / "new"), folder / "hub") as hub:
        settings = {"sentence_bert_config.json": {"max_seq_length": 5}}
        hub.earlier = write_embedder(folder / "old", files=settings)

        def inspect(name, status=0):
            done = processes.run("inspect", name, status=status, **hub.env)
            return done.stderr if status else done.stdout

        assert "up to 5 tokens" in inspect("hf:some/tiny@v1")
        assert "up to 8 tokens" in inspect("hf:some/tiny")
        hub.requests.clear()
        assert ("up to 5 tokens" in inspect("hf:some/tiny@v1"), hub.requests) == (True, [])
        assert "no such branch, tag or commit" in inspect("hf:some/tiny@v2", 2)
        assert "Check the spelling" in inspect("hf:some/tinny", 2)
        hub.token = "secret"
        assert "some/gated is gated" in inspect("hf:some/gated", 2)


@pytest.mark.parametrize(
    ("config", "error", "said"),
    [
        (
            {"architectures": ["ViTForImageClassification"]},
            MissingExtraError,
            r"'torch' extra(?s:.*)timm",
        ),
        ({"architecture": "resnet18", "pretrained_cfg": {}}, MissingExtraError, "'torch' extra"),
        (
            {"architectures": ["WhisperForConditionalGeneration"]},
            ModelError,
            "'Whisper.*Picture class",
        ),
        ({"architectures": ["BertForMaskedLM"], "vocab_size": 9}, ModelError, "'BertForMaskedLM'"),
        ({"name": "mine"}, ModelError, "names no architecture"),
    ],
)
def test_a_folder_that_cannot_be_imported_says_why(tmp_path, config, error, said):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(error, match=said):
        compiled(tmp_path, WHOLE)


def test_a_step_cannot_name_a_file_outside_the_repository(tmp_path):
    steps = [{"type": "Transformer"}, {"type": "Pooling", "path": "../other"}]
    with pytest.raises(ModelError, match="which is outside it"):
        compiled(write_embedder(tmp_path, files={"modules.json": steps}), WHOLE)


def test_a_program_needs_trust_whatever_its_suffix(tmp_path):
    path = archive(tmp_path / "model.onnx", {"model/archive_format": "pt2"})
    with pytest.raises(ModelError, match="--trust-model-code"):
        compiled(path, WHOLE)


@pytest.mark.parametrize(
    ("names", "command"),
    [
        ("ultralytics.nn.tasks torch", "yolo export 'model=.*my model.pt' format=onnx"),
        ("models.yolo torch", "python export.py --weights '.*my model.pt' --include onnx"),
        ("torch _modules _parameters", "If you trust it(?s:.*)weights_only=False"),
        ("torch._utils", "weights_only=True.*my model.onnx'"),
    ],
)
def test_a_checkpoint_is_refused_with_its_export_command(tmp_path, names, command):
    path = archive(tmp_path / "my model.pt", {"archive/data.pkl": pickle.dumps(names)})
    with pytest.raises(ModelError, match=command):
        compiled(path, WHOLE)
