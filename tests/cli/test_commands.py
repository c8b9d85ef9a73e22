import re

import numpy as np

from layerline.cluster.load import load_config
from layerline.proto.keys import read_key
from support.graphs import Sketch, roles_ending_at, save
from support.processes import free_addresses, three_roles


def rows(table):
    return [re.split(r"\s{2,}", line) for line in table.splitlines()]


def test_inspect_lists_shapes_weights_work_and_what_a_cut_sends(processes, small_model):
    assert rows(processes.run("inspect", small_model).stdout)[1:6] == [
        ["conv", "Conv+Relu", "1x4x7x7", "432 B", "5.29 k", "17%", "784 B"],
        ["flatten", "Flatten", "1x196", "17%", "784 B"],
        ["fc1", "Gemm+Relu", "1x128", "101 kB", "25.1 k", "96%", "512 B"],
        ["fc2", "Gemm", "1x10", "5.16 kB", "1.28 k", "100%", "40 B"],
        ["softmax", "Softmax", "1x10", "100%", "40 B"],
    ]


def test_inspect_counts_a_skip_connection_and_names_blocks(processes):
    listed = {row[0]: row for row in rows(processes.run("inspect", "resnet18").stdout)}
    assert listed["layer1.0.conv1"][-1] == "2 tensors, 1.61 MB"
    assert listed["layer2.1"][-2:] == ["401 kB", "layer2"]


def test_verify_passes_in_this_process_and_on_running_nodes(processes, small_model, nodes):
    processes.config(three_roles(small_model, nodes))
    assert "Equal to the uncut model on 8 frames" in processes.run("verify").stdout
    assert "Same top class: 3 of 3" in processes.run("verify", "--live", "sample").stdout


def test_verify_fails_where_outputs_differ(processes):
    sketch = Sketch()
    x = sketch.dense(sketch.input("x", [1, 4]), 4, 4, "dense")
    y = sketch.add("Add", x, sketch.add("RandomNormalLike", x))
    path = save(sketch.model(y), processes.folder / "noisy.onnx")
    processes.config({"model": str(path), "roles": roles_ending_at("dense")})
    np.save(processes.folder / "x.npy", np.ones((1, 4), np.float32))
    assert "DIFFERENT from the uncut model" in processes.run("verify", "x.npy", status=1).stdout
    processes.run("verify", "x.npy", "--atol", 100)


def test_push_sends_only_what_a_node_lacks(processes, small_model):
    folders = [processes.folder / f"cache{number}" for number in range(5)]
    nodes = [processes.node(LAYERLINE_CACHE=str(folder)) for folder in folders]
    processes.config(three_roles(small_model, [node.address for node in nodes]))

    def sent():
        return [row[-1] != "up to date" for row in rows(processes.run("push").stdout)[1:]]

    assert sent() == [True] * 5
    assert sent() == [False] * 5
    files = [file for file in folders[2].rglob("*") if file.is_file()]
    weights = max(files, key=lambda file: file.stat().st_size)
    assert weights.stat().st_size == 196 * 64 * 4  # Half of fc1, and no more.
    weights.write_bytes(weights.read_bytes()[::-1])
    assert sent() == [False, False, True, False, False]
    processes.run("verify", "--live")


def test_status_shows_each_node_and_how_to_start_a_missing_one(processes, nodes):
    processes.config(three_roles("resnet18", nodes))
    assert [row[:3] for row in rows(processes.run("status").stdout)[1:3]] == [
        [nodes[0], "conv", "idle"],
        [nodes[1], "conv", "idle"],
    ]
    [absent] = free_addresses(1)
    processes.config(three_roles("resnet18", [*nodes[:4], absent]))
    status = processes.run("status", status=1)
    assert rows(status.stdout)[5] == [absent, "fc2", "down"]
    assert "layerline node --role fc2" in status.stderr


def test_init_writes_a_config_that_runs_and_never_replaces_one(processes):
    processes.run("init", *free_addresses(1))
    assert "espresso" in processes.run("run", "sample").stdout
    assert "exists" in processes.run("init", status=2).stderr


def test_init_for_other_machines_makes_their_key(processes):
    processes.run("init", "pi1.local", "pi2.local:7000")
    config = load_config(processes.folder / "cluster.yaml")
    assert config.addresses == ("pi1.local:12345", "pi2.local:7000")
    assert read_key(config.key) is not None
