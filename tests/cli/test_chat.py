"""`layerline chat`, and the other commands with a language model."""

import json
import os
import pty
import signal
import subprocess

import pytest

from layerline.cli.commands.chat import _show
from support.language import Tiny, holding_node, prompt_ids, stages

TINY = Tiny.of()


def shown(text):
    return text.replace("\x1b", r"\u001b") + "\n"


@pytest.fixture
def config(processes, tiny_llama, nodes):
    return processes.config(stages(tiny_llama, *nodes[:2]))


def piped(processes, text, *arguments, status=0):
    chat = processes.start("layerline", "chat", *arguments, stdin=subprocess.PIPE)
    chat.process.stdin.write(text)
    chat.process.stdin.close()
    return chat.finish(status)


def test_it_starts_its_nodes_and_writes_only_the_answer(processes, tiny_llama):
    processes.config(stages(tiny_llama, 1, 1))
    chat = processes.run("chat", "Hi", "--max-tokens=12", "--stats=stats.json")
    assert chat.stdout == shown(TINY.answer("Hi"))
    stats = json.loads((processes.folder / "stats.json").read_text())
    assert (stats["prompt_tokens"], stats["tokens"]) == (len(prompt_ids("Hi")), 12)
    assert stats["first_token_ms"] > 0 < stats["tokens_per_second"]
    assert (stats["replayed"], [node["precision"] for node in stats["nodes"]]) == (
        0,
        ["float32"] * 2,
    )


def test_a_prompt_from_standard_input(processes, config):
    chat = piped(processes, "\ufeffTwo\r\nlines\r\n", "-", "--max-tokens=12")
    assert chat.stdout == shown(TINY.answer("Two\nlines"))


def test_a_conversation_remembers_and_then_drops_its_oldest_turns(processes, tiny_llama, nodes):
    processes.config(stages(tiny_llama, nodes[0], context=72))
    first = TINY.answer("One", tokens=4)
    second = TINY.answer("One", first, "Two", tokens=4)
    third = TINY.answer("Two", second, "Six", tokens=4)
    chat = piped(processes, "One\nTwo\n\nSix\n", "--max-tokens=4")
    assert chat.stdout == "".join(map(shown, (first, second, third)))
    assert chat.stderr.count("Dropped the oldest 1 turn, to fit the context of 72 tokens") == 1


def test_ctrl_c_stops_an_answer_and_keeps_the_conversation(processes, tiny_llama):
    size = len(prompt_ids("Hi"))
    node = holding_node(processes, size + 3)
    processes.config(stages(tiny_llama, node.address))
    keyboard, terminal = pty.openpty()
    chat = processes.start("layerline", "chat", "--max-tokens=8", "--stats=s", stdin=terminal)
    chat.log.wait_for("Ctrl-D leaves")
    os.write(keyboard, b"Hi\n")
    node.log.wait_for("Held")
    chat.process.send_signal(signal.SIGINT)
    chat.log.wait_for("Stopped")
    node.process.send_signal(signal.SIGUSR1)
    os.write(keyboard, b"More\n\x04")
    chat.finish()
    for end in (keyboard, terminal):
        os.close(end)
    stats = json.loads((processes.folder / "s").read_text())
    assert stats["tokens"] == 8
    assert stats["prompt_tokens"] > len(prompt_ids("Hi", "", "More"))


def test_a_models_text_cannot_drive_the_terminal(capsysbinary):
    _show("a\x1b[2J\x07\x9b\r\n\tb 語 👩\u200d💻")
    assert capsysbinary.readouterr().out.decode() == "a\\u001b[2J\\u0007\\u009b\n\tb 語 👩\u200d💻"


def test_a_broken_template_shows_before_any_node_starts(processes, tmp_path):
    processes.config(stages(TINY.write(tmp_path / "tiny", template="{% if %}"), "127.0.0.1:1"))
    assert "tiny is broken: line 1" in processes.run("chat", "Hi", status=2).stderr


@pytest.mark.slow
def test_each_kind_of_model_names_the_right_command(processes, config, small_model):
    assert "Use `layerline chat`" in processes.run("run", "synthetic", status=2).stderr
    processes.config(stages(small_model, 1))
    assert "Use `layerline run SOURCE`" in processes.run("chat", "Hi", status=2).stderr


@pytest.mark.slow
def test_init_writes_a_config_for_the_planner(processes, tiny_llama, nodes):
    assert "layerline chat" in processes.run("init", "--model", tiny_llama, nodes[0]).stderr
    assert f"Planned whole on {nodes[0]}" in processes.run("chat", "Hi", "--max-tokens=1").stderr


def test_inspect_needs_no_weights(processes, tmp_path):
    (TINY.write(tmp_path / "tiny") / "model.safetensors").unlink()
    lines = [line.split() for line in processes.run("inspect", "tiny").stdout.splitlines()]
    assert lines[5] == ["layers.3", "33.5", "kB", "256", "B", "256", "B"]
    assert lines[8][:3] == ["Llama,", "4", "blocks,"]


@pytest.mark.slow
def test_a_bad_flag_is_named_before_any_work(processes, config):
    for flag in ("--top-p=2", "--stats=no/such.json"):
        assert f"error: {flag.partition('=')[0]} " in processes.run("chat", flag, status=2).stderr


@pytest.mark.slow
def test_a_compose_project_can_chat(processes, tiny_llama):
    processes.config(stages(tiny_llama, 1, 1))
    assert "layerline chat" in processes.run("deploy", "compose", "--output=out").stderr
    assert "tokenizers" in (processes.folder / "out/image/initializer.txt").read_text()
    assert list((processes.folder / "out/image").rglob("model.safetensors"))


@pytest.mark.slow
def test_push_and_status(processes, tiny_llama):
    node = processes.node(LAYERLINE_CACHE=str(processes.folder / "own"))
    processes.config(stages(tiny_llama, node.address))
    assert " kB" in processes.run("push").stdout
    assert "up to date" in processes.run("push").stdout
    assert "idle" in processes.run("status").stdout


@pytest.mark.slow
def test_verify(processes, config):
    (processes.folder / "text.txt").write_text("the quick brown fox. " * 200)
    assert "Equal to the uncut model on 2,048 tokens" in processes.run("verify", "text.txt").stdout
    lossy = processes.run("verify", "text.txt", "--precision=int4", "--frames=100").stdout
    assert "float32 model on 100 tokens. This is lossy" in lossy
    assert "Same top token: 100" not in lossy
    assert "does in 32 of 32 tokens" in processes.run("verify", "--live").stdout


@pytest.mark.slow
def test_verify_finds_a_node_that_computes_wrongly(processes, tiny_llama, nodes):
    code = """
from layerline.engine.part import PartRunner
advance = PartRunner.advance
PartRunner.advance = lambda *given: [{n: -v for n, v in each.items()} for each in advance(*given)]
"""
    processes.config(stages(tiny_llama, processes.patched_node(code).address, nodes[0]))
    assert "DIFFERENT" in processes.run("verify", "--live", status=1).stdout
