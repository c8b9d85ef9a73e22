"""The keys and columns of the files that other programs read."""

import json

import numpy as np
import pytest

from support.graphs import Sketch, save

from .comparison import assert_kept, rows_of, types_of


def test_json_lines_stats_and_traces_keep_their_keys(stored, feed):
    (stored / "empty.png").touch()
    feed(
        *("cut.yaml", "pictures/a.png", "empty.png", "--output", "new.jsonl", "--timings"),
        *("--stats", "stats.json", "--trace", "trace.json"),
        status=1,
    )
    lines = [json.loads(line) for line in (stored / "new.jsonl").read_bytes().splitlines()]
    assert_kept("json_lines", types_of(lines, {"latency_ms", "return_ms", "hops", "error"}))
    stats = json.loads((stored / "stats.json").read_bytes())
    assert_kept("stats", types_of(stats, {"fps", "latency_ms", "nodes"}))
    # Steps that took no time are left out of a trace, so it need not have these.
    optional = ("transfer", "queue", "codec")
    events = json.loads((stored / "trace.json").read_bytes())
    found = {f"{e['ph']} {e['name']}": types_of(e) for e in events if e["name"] not in optional}
    assert_kept("trace", found)


def test_a_model_without_classes_gives_its_shapes(stored, feed):
    sketch = Sketch()
    save(sketch.model(sketch.add("Log", sketch.input("x", [2, 2]), name="y")), "log.onnx")
    (stored / "log.yaml").write_text("{model: log.onnx, roles: {whole: {nodes: 1}}}")
    np.savez("frame.npz", x=np.float32([[1, -1], [0, 2]]))
    line = json.loads(feed("log.yaml", "frame.npz", "--output", "-").stdout)
    assert_kept("shapes_line", types_of(line, {"latency_ms"}))


@pytest.mark.parametrize(
    ("config", "source", "earlier"),
    [("cut.yaml", "pictures", "results.csv"), ("boxes.yaml", "scenes", "boxes.csv")],
)
def test_a_new_csv_file_starts_with_the_same_columns(stored, feed, config, source, earlier):
    feed(config, source, "--frames", 2, "--output", "new.csv")
    then, now = rows_of(stored / earlier), rows_of(stored / "new.csv")
    assert [row[: len(then[0])] for row in now] == [pytest.approx(row, abs=1e-4) for row in then]


def test_the_table_of_verify_keeps_its_columns(stored, processes):
    (stored / "truth.csv").write_text("file,class\npictures/a.png,cat\npictures/b.png,1\n")
    processes.run("verify", "--config", "cut.yaml", "--truth", "truth.csv", "--output", "out.csv")
    header, *rows = rows_of(stored / "out.csv")
    assert_kept("verify", [dict(zip(header, row, strict=True)) for row in rows])
