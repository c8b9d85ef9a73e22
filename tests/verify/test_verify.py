import csv
import json
from collections import Counter

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from PIL import Image

from layerline.cli import options
from layerline.cli.commands.verify.command import verify
from layerline.engine.ort import OrtEngine
from layerline.errors import ConfigError
from layerline.sources.picture.decode import StoredPicture
from layerline.verify import trade_off
from layerline.verify.agreement import Agreement
from support.graphs import Whole, roles_ending_at
from support.processes import three_roles


@pytest.fixture
def run(tmp_path, monkeypatch, small_model):
    """In this process, which saves starting one and lets a test count calls."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "start_log", lambda *_, **__: None)

    def run(*arguments, compress="none", status=0, **settings):
        roles = roles_ending_at("flatten")
        roles["role0"]["compress"] = compress
        config = {"model": str(small_model), "input": {"scale": 0.1, "mean": 12}, "roles": roles}
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config | settings))
        result = CliRunner().invoke(
            verify, arguments, standalone_mode=False, catch_exceptions=False
        )
        assert result.return_value == status, result.output
        return result.output

    return run


@pytest.fixture
def val(tmp_path, small_model):
    """Ten pictures: six filed under their best class, three under the third, one under the last."""
    whole = Whole(small_model)
    for number, rank in enumerate([0] * 6 + [2] * 3 + [9]):
        pixels = np.random.default_rng(number).integers(0, 256, (16, 16, 3), np.uint8)
        [probs] = whole({"input": np.float32(pixels.transpose(2, 0, 1)[None] * 0.1 - 12)}).values()
        folder = tmp_path / "val" / str(np.argsort(-probs[0])[rank])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return tmp_path / "val"


@pytest.fixture
def no_matplotlib(monkeypatch):
    monkeypatch.setattr(trade_off, "find_spec", lambda _: None)


def table_in(path):
    with path.open(encoding="utf-8-sig") as file:
        return {(row["cut"], row["compress"]): row for row in csv.DictReader(file)}


def test_each_edge_has_its_bytes_and_a_lossy_codec_has_no_tolerance(run, val, tmp_path):
    assert "role0 rest flatten_out 784 B 784 B 1.0x" in " ".join(run("val").split())
    text = run("val", compress="q2")
    [edge] = [line.split() for line in text.splitlines() if "784 B" in line]
    assert int(edge[5]) <= 196 + 8
    assert "Relative error" in text
    assert "Equal" not in text
    assert not list(tmp_path.glob("verify*"))


def test_what_stays_on_its_node_is_not_counted_as_sent(run, tmp_path, no_matplotlib):
    roles = {
        "conv": {"until": "flatten", "nodes": "localhost:1"},
        "fc1": {"until": "fc1", "nodes": "localhost:1"},
        "rest": {"nodes": "localhost:2"},
    }
    text = run("--output", "t.csv", roles=roles)
    assert "conv fc1 flatten_out 784 B stays" in " ".join(text.split())
    [row] = table_in(tmp_path / "t.csv").values()
    assert row["raw_bytes"] == row["sent_bytes"] == "512"


def test_it_says_that_no_gpu_was_checked(run):
    assert "this machine's CPU" in run(hosts={"default": {"device": "gpu"}})
    assert "this machine's CPU" not in run(hosts={"default": {"device": "cpu"}})


def test_truth_cuts_and_codecs_give_a_table_and_a_plot(run, val, tmp_path):
    pytest.importorskip("matplotlib")
    (val / "unicorn").mkdir()
    Image.new("RGB", (16, 16)).save(val / "unicorn" / "a.png")
    text = run("--truth", "val", "--cuts", "flatten,fc1", "--compress", "none,q8")
    assert "'unicorn'" in text
    rows = table_in(tmp_path / "verify.csv")
    assert len(rows) == 5
    for key in [("uncut", ""), ("flatten", "none"), ("fc1", "none")]:
        measured = [rows[key][name] for name in ("frames", "scored", "top1", "top5")]
        assert measured == ["11", "10", "0.6", "0.9"]
    assert rows["fc1", "none"]["sent_bytes"] == rows["fc1", "q8"]["raw_bytes"] == "512"
    assert int(rows["fc1", "q8"]["sent_bytes"]) <= 128 + 8
    assert float(rows["fc1", "q8"]["relative_error"]) > 1e-5
    assert Image.open(tmp_path / "verify.png").width > 1000


def test_a_picture_is_decoded_once_and_a_front_runs_once(run, val, monkeypatch, no_matplotlib):
    calls, engine_run, decode = Counter(), OrtEngine.run, StoredPicture.decode

    def counted_run(self, tensors, *more):
        calls[self.inputs, self.outputs] += 1
        return engine_run(self, tensors, *more)

    monkeypatch.setattr(OrtEngine, "run", counted_run)
    monkeypatch.setattr(StoredPicture, "decode", lambda *a: calls.update(["decode"]) or decode(*a))
    run("val", "--cuts", "flatten,fc1", "--compress", "q8,none,q4")
    assert calls["decode"] == calls[("input",), ("flatten_out",)] == 10
    assert calls[("flatten_out",), ("softmax_out",)] == 30


def test_no_file_is_replaced_unasked_and_a_table_needs_no_matplotlib(run, tmp_path, no_matplotlib):
    mine = tmp_path / "verify.csv"
    mine.write_text("mine")
    assert "pip install" in run("--compress", "q8")
    assert list(table_in(tmp_path / "verify-2.csv")) == [("flatten", "q8")]
    with pytest.raises(ConfigError, match="--overwrite"):
        run("--compress", "q8", "--output", "verify.csv")
    assert mine.read_text() == "mine"
    run("--cuts", "fc1", "--output", "verify.csv", "--overwrite", compress="q4")
    assert list(table_in(mine)) == [("fc1", "q4")]


def test_a_table_of_truth_brings_its_own_pictures(run, val, tmp_path, no_matplotlib):
    rows = [f"{path.relative_to(val)};{path.parent.name}" for path in val.glob("*/[0-6].png")]
    (val / "truth.csv").write_text("\n".join([*rows, "gone.png;1"]))
    assert "'gone.png'" in run("--truth", "val/truth.csv")
    row = table_in(tmp_path / "verify.csv")["flatten", "none"]
    assert (row["scored"], float(row["top1"])) == ("7", pytest.approx(6 / 7, abs=1e-4))


def test_an_interrupt_keeps_the_frames_so_far(run, val, tmp_path, monkeypatch, no_matplotlib):
    decodes, decode = [], StoredPicture.decode

    def interrupted(*arguments):
        decodes.append(arguments)
        if len(decodes) > 3:
            raise KeyboardInterrupt
        return decode(*arguments)

    monkeypatch.setattr(StoredPicture, "decode", interrupted)
    run("--truth", "val", status=130)
    assert table_in(tmp_path / "verify.csv")["flatten", "none"]["scored"] == "3"


def test_text_stays_text_in_a_spreadsheet(tmp_path, no_matplotlib):
    files = trade_off.TradeOffFiles(tmp_path / "t.csv", overwrite=False)
    files.write([trade_off.Outcome(cut, "q8", 1) for cut in ("=A1", "1.10", "é")], "model")
    assert [cut for cut, _ in table_in(files.table)] == ["'=A1", "'1.10", "é"]


def test_a_broken_picture_fails_a_lossy_run(run, val):
    (val / "broken.jpg").touch()
    assert "1 frame could not be compared" in run("val", compress="q4", status=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--cuts", "fc_1"], "Did you mean 'fc1'"),
        (["--cuts", "softmax"], "cannot part the model at 'softmax'"),
        (["--cuts", ","], "is empty"),
        (["--cuts", "flatten", "fc1"], "'fc1' was taken for a SOURCE.* --cuts"),
        (["--compress", "q8,", "q4,", "q2"], "'q4,' was taken for a SOURCE.* --compress"),
        (["--compress", "q3"], "The codecs are none"),
        (["--compress", "q8", "--live"], "Leave out --live"),
        (["--truth", "absent.csv"], "does not exist"),
        (["--output", "table.txt"], "ends in .csv"),
        (["--output", "/"], "--output"),
    ],
)
def test_a_mistake_is_named(run, arguments, words):
    with pytest.raises(ConfigError, match=words):
        run(*arguments)


@pytest.mark.parametrize(
    ("output", "different"),
    [([3, 4.5], 0), ([3, np.nan], 1), ([3, np.inf], 1), ([3, 4, 0], 1)],
)
def test_a_lossy_codec_may_move_values_but_not_break_them(output, different):
    agreement = Agreement(0, 0, lossy=True)
    agreement.add("frame", {"y": np.float32(output)}, {"y": np.float32([3, 4])})
    assert agreement.different == different
    assert different or agreement.mean_error == pytest.approx(0.1)


@pytest.mark.slow
def test_running_nodes_send_the_bytes_that_verify_reports(processes, small_model, nodes, val):
    config = three_roles(small_model, nodes)
    config["roles"]["conv"]["compress"] = "q4"
    processes.config(config)
    processes.run("verify", "--truth", "val", "--output", "here.csv")
    processes.run("verify", "--truth", "val", "--output", "live.csv", "--live")
    here, live = (table_in(processes.folder / name) for name in ("here.csv", "live.csv"))
    for name in ("sent_bytes", "top1", "same_top_class"):
        assert [row[name] for row in here.values()] == [row[name] for row in live.values()]


@pytest.mark.slow
def test_a_killed_run_leaves_its_timings_and_a_whole_trace(processes, small_model, nodes):
    processes.config(three_roles(small_model, nodes))
    options = ("--timings", "--output", "-", "--trace", "trace.json")
    running = processes.start("initializer", "synthetic", *options)
    running.out.wait_for_count(50)
    running.process.kill()
    running.process.wait()
    line = json.loads(running.out.lines[40])
    conv, *_, last = line["hops"]
    assert [hop["role"] for hop in line["hops"]] == ["conv", "fc1", "fc1", "fc2"]
    assert 0 < conv["compute_ms"] + last["compute_ms"] + line["return_ms"] < line["latency_ms"]
    events = json.loads((processes.folder / "trace.json").read_text())
    assert sum(event["name"].partition(":")[0] == "frame 40" for event in events) == 5
