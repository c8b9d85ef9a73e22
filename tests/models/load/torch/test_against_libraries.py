"""Models are converted where PyTorch is, run where it is not, and compared with their libraries."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import openai
import pytest

import layerline
from layerline.results.tasks.detect import overlaps
from support import CHECKOUT, OUTSIDE_DATA, needs_outside_data
from support.gateway import Gateway
from support.network import Network, needs_namespaces
from support.pytorch import PYTHON, converted

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not PYTHON.exists(), reason="`make test-all` installs PyTorch"),
]

SUPPORT = CHECKOUT / "tests/support"
TEXTS = ["A cat sat on the mat.", "Ünïcödé, 日本語 and 🙂", "  x ", "Long texts are cut. " * 200]


def library(task, *arguments):
    command = [PYTHON, "-I", SUPPORT / "with_pytorch.py", task]
    given = json.dumps(arguments, default=str)
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    assert not done.returncode, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def with_pytorch(*arguments, status=0):
    command = [PYTHON, "-P", "-m", "layerline", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def photos(step=1):
    return sorted((OUTSIDE_DATA / "photos").iterdir())[::step]


def in_three(model, first, second, nodes):
    roles = {
        end: {"until": end, "nodes": node}
        for end, node in zip((first, second), nodes, strict=False)
    }
    roles = {f"role{n}": role for n, role in enumerate([*roles.values(), {"nodes": nodes[2]}])}
    return {"model": converted(f"hf:{model}"), "roles": roles}


def least_cosine(ours, theirs):
    ours, theirs = (
        np.array(each) / np.linalg.norm(each, axis=1)[:, None] for each in (ours, theirs)
    )
    print(f"Least cosine: {(least := (ours * theirs).sum(axis=1).min()):.6f}")
    return least


@needs_outside_data
@pytest.mark.parametrize(
    "case",
    [
        ("google/vit-base-patch16-224", "vit.encoder.layer.3", "vit.encoder.layer.7"),
        ("microsoft/resnet-50", "resnet.encoder.stages.1", "resnet.encoder.stages.2"),
        ("timm/resnet18.a1_in1k", "layer1.1.conv1", "layer3"),
    ],
    ids=lambda case: case[0],
)
def test_classifiers_give_their_librarys_top_class(case, nodes):
    with layerline.connect(in_three(*case, nodes)) as cluster:
        ours = [result.top(1)[0] for result in cluster.map(photos())]
    theirs = library("top_classes", case[0], photos())
    same = sum(
        other in (best.class_id, best.label) for best, other in zip(ours, theirs, strict=True)
    )
    print(f"{case[0]}: {same} of {len(ours)}")
    assert same >= 0.99 * len(ours)
    assert all(0 < best.score <= 1 and not best.label.isdecimal() for best in ours)


@needs_outside_data
def test_detr_gives_its_librarys_boxes(nodes):
    model, pairs = "facebook/detr-resnet-50", []
    with layerline.connect(in_three(model, "model.backbone", "model.encoder", nodes)) as cluster:
        results = list(cluster.map(photos(10)))
    for result, found in zip(results, library("boxes", model, photos(10)), strict=True):
        ours = [(each.label, each.score, each.box) for each in result.detections]
        size = [span.source for span in result.spans] * 2
        theirs = [(e["label"], e["score"], np.clip([*e["box"].values()], 0, size)) for e in found]
        pairs += [(ours, theirs), (theirs, ours)]
    shares = [
        max(
            overlaps(np.array(box), np.array([other[2]]))[0]
            for other in others
            if other[0] == label
        )
        for boxes, others in pairs
        for label, score, box in boxes
        if score > 0.5
    ]
    print(f"{len(shares)} boxes, least IoU {min(shares):.3f}")
    assert min(shares) >= 0.9


@needs_outside_data
def test_dinov2_gives_its_librarys_vectors(nodes):
    model = "facebook/dinov2-small"
    with layerline.connect(in_three(model, "encoder.layer.3", "encoder.layer.7", nodes)) as cluster:
        ours = [result.outputs["embedding"][0] for result in cluster.map(photos(5))]
    assert least_cosine(ours, library("picture_vectors", model, photos(5))) >= 0.999


@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "all-mpnet-base-v2"])
def test_sentence_embedders_give_their_librarys_vectors(name, nodes, processes):
    model = f"sentence-transformers/{name}"
    config = in_three(model, "encoder.layer.1", "encoder.layer.3", nodes)
    theirs = library("text_vectors", model, TEXTS)
    with layerline.connect(config) as cluster:
        ours = [cluster.infer(text=text).outputs["embedding"][0] for text in TEXTS]
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    processes.config(config)
    gateway, direct = Gateway(processes), openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=f"http://{gateway.http}/v1", api_key="x", http_client=direct)
    served = [each.embedding for each in client.embeddings.create(model=name, input=TEXTS).data]
    assert least_cosine(served, theirs) >= 0.999
    gateway.stop()


@needs_namespaces
def test_a_converted_model_needs_no_network_and_no_pytorch(processes):
    model = converted("hf:timm/resnet18.a1_in1k")
    processes.config({"model": model, "roles": {"all": {"nodes": 1}}})
    with Network() as network:
        run = processes.start("layerline", "run", "sample", prefix=network.host().prefix)
        assert re.search("coffee.png +espresso", run.finish(0).stdout)


def test_a_module_a_program_and_the_commands_that_export_checkpoints(tmp_path, processes):
    launched, expected = library("module", tmp_path)
    np.testing.assert_allclose(launched, expected, atol=1e-5)
    np.testing.assert_allclose(*library("awkward_module"), atol=1e-5)
    said = with_pytorch("inspect", tmp_path / "training.pt2", "--trust-model-code", status=2)
    assert "exported in training mode" in said
    roles = {"a": {"until": "stem", "nodes": 1}, "b": {"nodes": 1}}
    config = processes.config({"model": "net.pt2", "roles": roles})
    options = ("--config", config, "--trust-model-code", "--save-tensors", tmp_path / "out")
    with_pytorch("run", tmp_path / "frame.npz", *options)
    np.testing.assert_allclose(np.load(tmp_path / "out/000000.npz")["output"], expected, atol=1e-5)
    env = os.environ | {"PATH": f"{PYTHON.parent}:{os.environ['PATH']}", "PYTHONPATH": "."}
    shutil.copy(SUPPORT / "with_pytorch.py", tmp_path)
    for name in ("script.pt", "weights.pth", "whole.pt"):
        [command] = re.findall("  (python .*)", processes.run("inspect", name, status=2).stderr)
        command = command.replace("MODULE", "with_pytorch").replace("CLASS", "Net")
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=env, capture_output=True)
        assert "1x3x224x224" in processes.run("inspect", re.sub(r"\..*", ".onnx", name)).stdout


def test_other_families_and_what_must_not_run(tmp_path):
    library("tiny_repositories", tmp_path)
    assert "'embedding': float32 1x512" in with_pytorch("inspect", tmp_path / "clip")
    config = {"model": converted(str(tmp_path / "rt-detr")), "roles": {"all": {"nodes": 1}}}
    with layerline.launch(config, min_score=0) as cluster:
        assert (
            cluster.infer(np.zeros((48, 64, 3), np.uint8)).scoring.task.decoder.has_background
            is False
        )

    folder, mark = tmp_path / "untrained", tmp_path / "it ran"
    settings = json.loads((folder / "config.json").read_text())

    def inspect(*options, status=2, **changes):
        (folder / "config.json").write_text(json.dumps(settings | changes))
        return with_pytorch("inspect", folder, *options, status=status)

    assert "which would be random" in inspect(architectures=["ViTForImageClassification"])
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(mark)!r}, 'w')\n"
        "class Config(transformers.ViTConfig):\n    model_type = 'own'\n"
        "class Model(transformers.ViTModel):\n    config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    assert "pass --trust-model-code" in inspect(**own)
    assert "which is not used" in inspect(status=0, auto_map=own["auto_map"])
    assert not mark.exists()
    inspect("--trust-model-code", status=0, **own)
    mark.unlink()
    (folder / "model.safetensors").unlink()
    library("unsafe_weights", folder / "pytorch_model.bin", mark)
    assert "cannot load it" in inspect()
    assert not mark.exists()
