"""Files that release 1 wrote or read are opened, whole."""

import json
import re
import shutil

import numpy as np
import pytest
import yaml
from cryptography import x509

import layerline
from support.graphs import assert_equal_outputs

from . import STORED
from .comparison import rows_of
from .reference import LABELS, PICTURES, TINY, inputs_of, outputs_of, scores_of


def files_in(folder):
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def assert_computes(cluster):
    result = cluster.infer(inputs_of(PICTURES[0]))
    assert_equal_outputs(result.outputs, outputs_of(PICTURES[0]))
    return result


def test_the_config_from_init_runs(stored):
    with layerline.launch("init.yaml") as cluster:
        assert [hop.role for hop in assert_computes(cluster).hops] == ["whole"]


def test_a_plan_runs(stored, pair):
    text = (stored / "planned.yaml").read_text()
    then = dict.fromkeys(re.findall(r"127\.0\.0\.1:\d+", text))
    now = dict(zip(then, pair, strict=True))
    (stored / "planned.yaml").write_text(re.sub(r"127\.0\.0\.1:\d+", lambda m: now[m[0]], text))
    with layerline.connect("planned.yaml") as cluster:
        result = cluster.infer(PICTURES[0])
    assert [hop.role for hop in result.hops] == list(yaml.safe_load(text)["roles"])
    scores = {each.label: each.score for each in result.top()}
    assert scores == pytest.approx(dict(zip(LABELS, scores_of(PICTURES[0]), strict=True)), 1e-4)


@pytest.mark.parametrize(
    "hops",
    [
        ["block12345", "fc1", "fc1", "fc2"],
        ["block1", "block234", "block5", "fc1", "fc1", "fc2"],
        ["block1", "block2", "block2", "block3"],
    ],
)
def test_an_ip_file_runs(stored, pair, hops):
    lines = [f'  {role}: [{", ".join(pair)}, "#"]' for role in dict.fromkeys(["initial", *hops])]
    (stored / "ip").write_text("\n".join(["node:", *lines]))
    with layerline.connect("ip", model="tiny.onnx") as cluster:
        assert [hop.role for hop in assert_computes(cluster).hops] == hops


def test_a_key_never_expires_and_still_admits_only_its_holders(stored, processes):
    certificate = x509.load_pem_x509_certificate((stored / "cluster.key").read_bytes())
    assert certificate.not_valid_after_utc.year == 9999
    node = processes.node("--key", "cluster.key")
    config = TINY | {"roles": {"whole": {"nodes": [node.address]}}}
    with layerline.connect(config | {"key": "cluster.key"}) as cluster:
        assert_computes(cluster)
    with pytest.raises(layerline.ClusterError):
        layerline.connect(config, key="compose/secrets/cluster.key", wait=0)


@pytest.mark.parametrize(("option", "added"), [("--resume", PICTURES[2:]), ("--append", PICTURES)])
def test_json_lines_tensors_and_pictures_are_continued(stored, feed, option, added):
    outputs = ("--output", "results.jsonl", "--save-tensors", "tensors", "--annotate", "drawn")
    feed("cut.yaml", "pictures", *outputs, option)
    sources = [*PICTURES[:2], *added]
    text = (stored / "results.jsonl").read_bytes()
    assert text.startswith((STORED / "results.jsonl").read_bytes())
    lines = [json.loads(line) for line in text.splitlines()]
    assert [(line["frame"], line["source"]) for line in lines] == list(enumerate(sources))
    for number, (line, source) in enumerate(zip(lines, sources, strict=True)):
        assert line["top"][0]["score"] == pytest.approx(max(scores_of(source)), 1e-4)
        with np.load(stored / "tensors" / f"{number:06}.npz") as tensors:
            assert_equal_outputs(dict(tensors), outputs_of(source))
    for folder in ("tensors", "drawn"):
        assert files_in(STORED / folder).items() <= files_in(stored / folder).items()
        assert len(files_in(stored / folder)) == len(sources)


def test_a_folder_of_tensors_is_continued_on_its_own(stored, feed):
    run = feed("cut.yaml", "pictures", "--save-tensors", "tensors", "--resume")
    assert [line.split()[:2] for line in run.stdout.splitlines()] == [["2", PICTURES[2]]]
    with np.load(stored / "tensors" / "000002.npz") as tensors:
        assert_equal_outputs(dict(tensors), outputs_of(PICTURES[2]))


@pytest.mark.parametrize(("option", "names"), [("--resume", "abc"), ("--append", "ababc")])
@pytest.mark.parametrize(
    ("config", "source", "file", "ranks"),
    [("cut.yaml", "pictures", "results.csv", 4), ("boxes.yaml", "scenes", "boxes.csv", 2)],
)
def test_a_csv_file_is_continued(stored, feed, option, names, config, source, file, ranks):
    feed(config, source, "--output", file, option)
    earlier, (header, *rows) = rows_of(STORED / file), rows_of(stored / file)
    assert [header, *rows][: len(earlier)] == earlier
    assert {len(row) for row in rows} == {len(header)}
    assert [row[:3] for row in rows] == [
        [f"{source}/{name}.png", frame, rank + 1]
        for frame, name in enumerate(names)
        for rank in range(ranks)
    ]
    best = max(scores_of(PICTURES[2])) if source == "pictures" else 0.9
    assert rows[-ranks][5] == pytest.approx(best, 1e-4)


def test_measurements_are_planned_with(stored, processes):
    measured = yaml.safe_load((stored / "measurements.yaml").read_bytes())
    processes.run(
        *("plan", "--config", "cut.yaml", "--what-if", "measurements.yaml", "--output", "new.yaml")
    )
    then, now = (yaml.safe_load((stored / n).read_bytes()) for n in ("planned.yaml", "new.yaml"))
    addresses = {address for machine in measured["machines"] for address in machine["nodes"]}
    assert set(re.findall(r"127\.0\.0\.1:\d+", str(now))) == addresses
    # The forecast may become more exact, but it must come from these figures.
    assert now["forecast"] == pytest.approx(then["forecast"], rel=0.5)


def test_a_cache_gives_right_results_and_loses_nothing(stored, processes):
    cache = str(stored / "cache")
    run = processes.run(
        "run", "--config", "cut.yaml", PICTURES[0], "--output", "-", LAYERLINE_CACHE=cache
    )
    scores = {each["label"]: each["score"] for each in json.loads(run.stdout)["top"]}
    assert scores == pytest.approx(dict(zip(LABELS, scores_of(PICTURES[0]), strict=True)), 1e-4)
    assert files_in(STORED / "cache").items() <= files_in(stored / "cache").items()


def test_a_rollouts_folder_is_rewritten_and_remembers_its_config_and_hosts(stored, processes):
    (stored / "rollout" / "installed").mkdir()
    (stored / "rollout" / "installed" / "gone.example").touch()
    shutil.copy(stored / "pis.yaml", stored / "other.yaml")
    deploy = ("deploy", "ansible", "--output", "rollout", "--config")
    assert "pis.yaml" in processes.run(*deploy, "other.yaml", status=2).stderr
    processes.run(*deploy, "pis.yaml")
    inventory = (stored / "rollout" / "inventory.yml").read_text()
    for text in ("pi1.example:12345", "pi2.example:7102", "cluster.key", "gone.example"):
        assert text in inventory


def test_a_compose_folder_is_rewritten_and_keeps_its_key(stored, processes):
    text = (stored / "cut.yaml").read_text()
    (stored / "cut.yaml").write_text(text.replace("front", "renamed"))
    processes.run("deploy", "compose", "--config", "cut.yaml", "--output", "compose")
    assert "renamed" in (stored / "compose" / "compose.yaml").read_text()
    key = "compose/secrets/cluster.key"
    assert (stored / key).read_bytes() == (STORED / key).read_bytes()
