"""A fault in mid-answer leaves the text as it would have been."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import layerline
from layerline import ConfigError, FrameError
from support.checked import eventually
from support.language import Tiny, holding_node, prompt_ids, stages
from support.network import Network, needs_namespaces

MIDWAY = len(prompt_ids("Hi")) + 10
SEEDED = {"max_tokens": 30, "temperature": 1.0, "seed": 5}


@pytest.fixture(scope="module")
def undisturbed(tiny_llama, nodes):
    with layerline.connect(stages(tiny_llama, nodes[0])) as cluster:
        return cluster.generate("Hi", **SEEDED).text


@pytest.fixture
def victim(processes):
    return holding_node(processes, MIDWAY)


def held_answer(cluster, victim):
    answer = cluster.generate("Hi", **SEEDED)
    victim.log.wait_for("Held")
    return answer


@pytest.mark.parametrize(
    "fault",
    [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)],
    ids=["killed", "frozen"],
)
@pytest.mark.parametrize("stand_in", ["replica", "spare"])
def test_another_node_takes_over(fault, stand_in, tiny_llama, victim, nodes, undisturbed):
    config = stages(tiny_llama, nodes[0], [victim.address, nodes[1]])
    if stand_in == "spare":
        config = stages(tiny_llama, nodes[0], victim.address, nodes=[nodes[1]])
    with layerline.connect(config) as cluster:
        answer = held_answer(cluster, victim)
        victim.process.send_signal(fault)
        assert answer.text == undisturbed
        assert cluster.stats()["replayed"]


def test_the_only_node_of_a_stage_restarts(tiny_llama, processes, victim, nodes, undisturbed):
    with layerline.connect(stages(tiny_llama, victim.address, nodes[0])) as cluster:
        answer = held_answer(cluster, victim)
        victim.process.kill()
        victim.process.wait()
        processes.node(listen=victim.address)
        assert answer.text == undisturbed


@pytest.mark.slow
def test_a_new_plan_takes_over(tiny_llama, processes, undisturbed, caplog):
    both = {node.address: node for node in (holding_node(processes, MIDWAY) for _ in range(2))}
    config = {"model": str(tiny_llama), "precision": "float32", "nodes": list(both)}
    with layerline.connect(config) as cluster:
        victim = both.pop(cluster.stats()["nodes"][0]["address"])
        both.popitem()[1].process.send_signal(signal.SIGUSR1)
        answer = held_answer(cluster, victim)
        victim.process.kill()
        assert answer.text == undisturbed
    assert f"Planning again, without {victim.address}" in caplog.text


@pytest.mark.slow
def test_an_answer_ends_on_its_old_nodes_after_apply(
    tiny_llama, processes, victim, nodes, undisturbed
):
    new = processes.node()
    with (
        layerline.connect(stages(tiny_llama, victim.address)) as cluster,
        ThreadPoolExecutor() as pool,
    ):
        answer = held_answer(cluster, victim)
        applied = pool.submit(cluster.apply, stages(tiny_llama, nodes[0], new.address))
        new.log.wait_for("Ready to run")
        victim.process.send_signal(signal.SIGUSR1)
        assert answer.text == undisturbed
        applied.result()
        assert cluster.generate("Hi", **SEEDED).text == undisturbed


@pytest.mark.slow
def test_an_answer_moves_when_a_node_has_no_room_for_both_cuts(
    tmp_path, processes, nodes, undisturbed, caplog
):
    caplog.set_level("INFO", "layerline")
    model = Tiny.of(max_position_embeddings=2**17).write(tmp_path / "long")
    victim = holding_node(processes, MIDWAY, "--memory", "450MB")
    before = stages(model, victim.address, context=2**17)
    with layerline.connect(before) as cluster, ThreadPoolExecutor() as pool:
        answer = held_answer(cluster, victim)
        applied = pool.submit(cluster.apply, stages(model, victim.address, nodes[0]))
        eventually(lambda: "Pausing" in caplog.text)
        victim.process.send_signal(signal.SIGUSR1)
        applied.result()
        assert answer.text == undisturbed


@pytest.mark.parametrize("change", [{"precision": "int8"}, {"context": 100}], ids=str)
def test_apply_keeps_what_answers_depend_on(change, tiny_llama, nodes):
    with (
        layerline.connect(stages(tiny_llama, nodes[0])) as cluster,
        pytest.raises(ConfigError, match=f"`{next(iter(change))}` is not that of the running"),
    ):
        cluster.apply(stages(tiny_llama, nodes[0]) | change)


@pytest.mark.slow
def test_an_answer_that_keeps_crashing_nodes_is_given_up(tiny_llama, processes, nodes):
    code = """
import os
from layerline.engine.part import PartRunner
PartRunner.advance = lambda *_: os._exit(1)
"""
    crashing = [processes.patched_node(code) for _ in range(3)]
    config = stages(tiny_llama, [*(node.address for node in crashing), nodes[0]])
    with layerline.connect(config) as cluster:
        with pytest.raises(FrameError, match="crashed three times during this answer"):
            _ = cluster.generate("Hi", max_tokens=3).text
        assert cluster.generate("Hi", max_tokens=3).text == Tiny.of().answer("Hi", tokens=3)


@needs_namespaces
@pytest.mark.slow
def test_a_cable_is_pulled(tiny_llama, processes, undisturbed):
    with Network() as network:
        own, *hosts = (network.host() for _ in range(3))
        addresses = [f"{host.ip}:7100" for host in hosts]
        victim = holding_node(
            processes, MIDWAY, "--insecure", listen=addresses[0], prefix=hosts[0].prefix
        )
        other = processes.start(
            "node", "--insecure", "--listen", addresses[1], prefix=hosts[1].prefix
        )
        assert victim.address != other.address
        processes.config(stages(tiny_llama, addresses, insecure=True))
        options = [f"--{name.replace('_', '-')}={value}" for name, value in SEEDED.items()]
        chat = processes.start("layerline", "chat", "Hi", "--stats=s", *options, prefix=own.prefix)
        victim.log.wait_for("Held")
        hosts[0].unplug()
        assert chat.finish().stdout == undisturbed.replace("\x1b", r"\u001b") + "\n"
    assert json.loads((processes.folder / "s").read_text())["replayed"]


@pytest.mark.parametrize(("draft", "users"), [("itself", 1), ("lookup", 1), ("itself", 8)])
def test_guesses_and_batches_go_on_through_a_killed_node(
    draft, users, tiny_llama, victim, nodes, undisturbed
):
    draft = str(tiny_llama) if draft == "itself" else draft
    config = stages(tiny_llama, nodes[0], victim.address, nodes[1], nodes=[nodes[2]], draft=draft)
    with layerline.connect(config) as cluster:
        answers = [cluster.generate("Hi", **SEEDED) for _ in range(users)]
        victim.log.wait_for("Held")
        victim.process.kill()
        assert [answer.text for answer in answers] == [undisturbed] * users
