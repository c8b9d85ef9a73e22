"""What a client's config may name."""

import zipfile
from dataclasses import replace

import h5py
import onnx
import pytest

from layerline.cluster.load import load_config
from layerline.errors import ConfigError, LayerlineError
from layerline.gateway.repository.folder import Folder
from layerline.gateway.repository.requests import config_for
from support.gateway import two_roles
from support.graphs import classifier, save

NODES = ["127.0.0.1:7101", "127.0.0.1:7102"]


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for path in ("outside.onnx", "outside", "models/inside.onnx"):
        save(classifier(), tmp_path / path)
    (tmp_path / "outside.txt").write_text("secret")
    for link, target in {"link.onnx": "outside.onnx", "link.txt": "outside.txt", "up": ""}.items():
        (tmp_path / "models" / link).symlink_to(tmp_path / target)
    (tmp_path / "models/linked").mkdir()
    (tmp_path / "models/linked/config.json").touch()
    (tmp_path / "models/linked/tokenizer.json").symlink_to(tmp_path / "outside.txt")
    return tmp_path / "models"


@pytest.fixture
def first(models):
    return load_config(two_roles(models.parent / "outside.onnx", *NODES, labels="outside.txt"))


@pytest.fixture
def order(models, first):
    def order(text, name="inside", earlier=None):
        folder = Folder(models)
        return config_for(name, text, folder, first=first, earlier=earlier, nodes=first.addresses)

    return order


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("model: ../outside.onnx", "outside the models folder"),
        ("model: ../absent.onnx", "outside the models folder"),
        ("model: TMP/outside.onnx", "outside the models folder"),
        ("model: ~/outside.onnx", "outside the models folder"),
        ("model: outside", "outside the models folder"),
        ("model: link.onnx", "outside the models folder"),
        ("model: up/outside.onnx", "outside the models folder"),
        ("model: .", "not a plain file"),
        ("model: http://127.0.0.1:9/a.onnx", "has no 'a.onnx'"),
        ("model: hf:org/repo/a.onnx", "would be downloaded"),
        ("{model: 'keras:VGG16', weights: random}", "would be downloaded"),
        ("model: resnet18", "would be downloaded"),
        ("{model: resnet18, weights: ../outside.onnx}", "outside the models folder"),
        ("labels: ../outside.txt", None),
        ("labels: link.txt", "outside the models folder"),
        ("draft: ../outside.onnx", None),
        ("draft: outside", None),
        ("draft: up", None),
        ("draft: linked", None),
        ("model: linked", None),
        ("draft: hf:org/repo", "would be downloaded"),
        ("model: hf:org/repo", "would be downloaded"),
        ("calibration: ..", None),
        ("calibration: up", None),
        ("calibration: '*/../../*.npz'", None),
        ("calibration: 'rtsp://127.0.0.1:9/a'", "must name a file in the models folder"),
        ("calibration: inside.onnx", "no picture"),
        ("key: ../outside.txt", "Remove `key`"),
        ("nodes: [127.0.0.1:9]", "none of this gateway's nodes"),
        ("roles: {all: {nodes: [127.0.0.1:9]}}", "none of this gateway's nodes"),
        ("roles: {all: {nodes: 200}}", "may start 16 nodes"),
        ("trust_model_code: true", "unknown key"),
        ("- a list", "must be `key: value` lines"),
    ],
)
def test_a_config_cannot_reach_outside(order, models, text, problem):
    with pytest.raises(LayerlineError, match=problem or "outside the models folder"):
        order(text.replace("TMP", str(models.parent)))


@pytest.mark.parametrize("name", ["..", "../outside", "..\\outside", ".hidden", "a\0", "link"])
def test_a_name_cannot_reach_outside(order, name):
    with pytest.raises(LayerlineError, match=r"cannot be a name|outside the models folder"):
        order("", name)


@pytest.mark.parametrize("location", ["../outside.txt", "link.txt", "up/outside.txt"])
def test_an_onnx_file_cannot_take_weights_from_outside(order, models, location):
    model = classifier()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    (models / "a.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(LayerlineError, match="outside the models folder"):
        order("", "a")


@pytest.mark.parametrize("how", ["link", "storage", "view"])
def test_a_keras_file_cannot_take_weights_from_outside(order, models, how):
    with h5py.File(models / "a.h5", "w") as file:
        if how == "link":
            file["layer/w"] = h5py.ExternalLink("../outside.h5", "/")
        elif how == "storage":
            file.create_dataset("layer/w", (6,), "u1", external=[("../outside.txt", 0, 6)])
        else:
            layout = h5py.VirtualLayout((6,), "u1")
            layout[:] = h5py.VirtualSource("../outside.h5", "w", (6,))
            file.create_virtual_dataset("w", layout)
    with zipfile.ZipFile(models / "b.keras", "w") as archive:
        archive.write(models / "a.h5", "model.weights.h5")
        for member in ("config.json", "metadata.json"):
            archive.writestr(member, "{}")
    for text in ("model: a.h5", "model: b.keras", "{model: vgg16, weights: a.h5}"):
        with pytest.raises(LayerlineError, match="takes weights from other files"):
            order(text)


def test_a_change_keeps_what_it_does_not_mention(order, first):
    changed = order(f"roles: {{all: {{nodes: [{NODES[1]}]}}}}", "outside", earlier=first)
    assert changed == replace(first, roles=changed.roles) != first
    assert order("", "outside", earlier=first) == first


def test_the_choice_of_findings_stays_with_its_model(order, first):
    chosen = replace(first, min_score=0.5, classes=("3",))
    assert order("", "outside", earlier=chosen) == chosen
    other = order("model: inside.onnx", "outside", earlier=chosen)
    assert (other.min_score, other.classes) == (None, None)


def test_a_bare_file_is_planned_on_the_gateways_nodes(order, models):
    config = order("")
    assert (config.model, config.roles, list(config.spares)) == (
        str(models / "inside.onnx"),
        (),
        NODES,
    )


def test_the_folders_own_config_may_name_other_nodes_and_built_in_models(order, models):
    (models / "net.yaml").write_text("{model: resnet18, nodes: [127.0.0.1:9]}")
    assert order("", "net").spares == ("127.0.0.1:9",)


def test_code_is_never_trusted_in_a_file_that_a_client_could_replace(order, models, first):
    trusting = replace(first, trust_model_code=True)
    assert order("", earlier=trusting).trust_model_code
    assert not order("model: inside.onnx", earlier=trusting).trust_model_code
    inside = replace(trusting, model=str(models / "inside.onnx"))
    assert not order("", earlier=inside).trust_model_code


def test_the_folder_may_hold_no_secret(models):
    with pytest.raises(ConfigError, match=r"clients could read .*cluster\.key"):
        Folder(models, [models / "cluster.key"])


def test_the_folders_owner_may_name_a_language_model_to_download(order, models):
    (models / "chat.yaml").write_text("{model: 'hf:org/large', draft: 'hf:org/small'}")
    config = order("", name="chat")
    assert (config.model, config.draft) == ("hf:org/large", "hf:org/small")
