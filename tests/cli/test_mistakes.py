"""Each common mistake gets one message, which names the cause and the remedy."""

import socket

import pytest

from support.processes import free_addresses, three_roles
from support.streams import MjpegServer

CONFIG = """\
model: {model}
input: {{scale: 1/255}}
roles:
  conv:
    until: flatten
    nodes: 1
  rest:
    nodes: 1
"""


def the_message(command):
    assert command.stdout == ""
    assert command.stderr.count("error: ") == 1
    return command.stderr.partition("error: ")[2]


@pytest.mark.parametrize(
    ("right", "wrong", "start", "remedy"),
    [
        ("until", "untill", "cluster.yaml:5: ", "Did you mean 'until'?"),
        ("flatten", "flaten", "cluster.yaml:5: role 'conv' ends at", "Did you mean 'flatten'?"),
        ("{model}", "resnet-18", "cluster.yaml:1: ", "Did you mean 'resnet18'?"),
        ("input: {{scale: 1/255}}", "", "cluster.yaml:1: ", "input: {scale: 1/255}"),
    ],
)
def test_a_wrong_config(processes, small_model, right, wrong, start, remedy):
    text = CONFIG.replace(right, wrong).format(model=small_model)
    (processes.folder / "cluster.yaml").write_text(text)
    message = the_message(processes.run("run", "synthetic", status=2))
    assert message.startswith(start)
    assert remedy in message


def test_a_misspelt_role(processes):
    processes.config(three_roles("resnet18", free_addresses(5)))
    message = the_message(processes.start("node", "--role", "covn").finish(2))
    assert "no role 'covn'. Did you mean 'conv'?" in message


def test_a_port_in_use(processes, small_model):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        taken = f"127.0.0.1:{squatter.getsockname()[1]}"
        processes.config(three_roles(small_model, [*free_addresses(4), taken]))
        for arguments in (["run", "synthetic"], ["node", "--role", "fc2"]):
            assert the_message(processes.run(*arguments, status=1)).startswith(
                f"{taken} is already in use"
            )


def test_a_node_that_is_not_running(processes, small_model, nodes):
    [absent] = free_addresses(1)
    processes.config(three_roles(small_model, [*nodes[:4], absent]))
    message = the_message(processes.run("initializer", "synthetic", "--wait", 0, status=1))
    assert f"{absent}: nothing is listening there" in message
    assert "layerline node --role fc2 --config cluster.yaml" in message


def test_no_network_for_the_weights(processes):
    processes.config(three_roles("resnet18", free_addresses(5)))
    hub = {"HF_ENDPOINT": f"http://{free_addresses(1)[0]}", "HF_HUB_CACHE": str(processes.folder)}
    run = processes.run("run", "synthetic", status=1, **hub)
    assert the_message(run).startswith("cannot download timm/resnet18.a1_in1k/model.safetensors")
    assert "`weights:`" in run.stderr
    assert len(run.stderr.splitlines()) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"just some text\n", "damaged or of another kind"),
        (b"<!DOCTYPE html><html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (None, "cut off"),
    ],
)
def test_a_model_file_that_is_not_one(processes, small_model, content, cause):
    cut_off = small_model.read_bytes()[:5000]
    (processes.folder / "model.onnx").write_bytes(cut_off if content is None else content)
    message = the_message(processes.run("inspect", "model.onnx", status=2))
    assert message.startswith("model.onnx is not an ONNX")
    assert cause in message


def test_counted_nodes_for_an_initializer(processes, small_model):
    (processes.folder / "cluster.yaml").write_text(CONFIG.format(model=small_model))
    assert "layerline run" in the_message(processes.run("initializer", "synthetic", status=2))


def test_a_password_is_masked_even_in_a_usage_error(processes):
    refused = processes.run("status", "rtsp://me:s3cret@127.0.0.1/cam", status=2)
    assert "rtsp://me:***@127.0.0.1/cam" in the_message(refused)


def test_stats_in_the_place_of_results(processes):
    processes.config(three_roles("resnet18", free_addresses(5)))
    refused = processes.run("run", "sample", "--output", "r.jsonl", "--stats", "r.jsonl", status=2)
    assert "Use a .json file" in the_message(refused)


def test_a_password_is_masked_where_a_url_is_taken_for_a_path(processes):
    refused = processes.run("status", "--config", "rtsp://me:s3cret@127.0.0.1/cam", status=2)
    assert "rtsp://me:***@127.0.0.1/cam" in the_message(refused)


def test_a_wrong_camera_password(processes, small_model, nodes):
    processes.config(three_roles(small_model, nodes))
    with MjpegServer(login="me:right") as server:
        url = f"http://me:guess1@{server.url.partition('://')[2].rpartition('@')[2]}"
        refused = processes.run("initializer", url, status=1)
    assert "password is wrong or missing. They go before the host" in the_message(refused)
    assert "guess1" not in refused.stderr


def test_labels_of_another_model_are_questioned(processes, small_model, nodes):
    (processes.folder / "two.txt").write_text("cat\ndog\n")
    processes.config(three_roles(small_model, nodes, labels="two.txt"))
    run = processes.run("initializer", "synthetic", "--frames", 1)
    assert "two.txt names 2 classes, but the model has 10" in run.stderr
