"""The commands, their options and their exit statuses."""

import json
import os
import signal
import socket
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path
from unittest.mock import patch

import click
import pytest

import layerline
from layerline.cli import main
from support.processes import PATIENCE_S

from .comparison import assert_kept, recorded
from .reference import TINY

SCRIPTS = ("layerline", "initializer", "node")


def command_of(script, argument="--help", path=""):
    """The click command that a script's entry point would run."""
    with (
        patch.dict(os.environ, PATH=path),
        patch.object(sys, "argv", [script, argument]),
        patch("os.execv", side_effect=AssertionError(f"{argument} was handed to Node.js")),
        patch.object(click.Command, "main", autospec=True, return_value=0) as run,
        pytest.raises(SystemExit),
    ):
        getattr(main, script)()
    return run.call_args.args[0]


def describe(parameter):
    facts = parameter.to_info_dict()
    variables = [facts["envvar"]] if isinstance(facts["envvar"], str) else facts["envvar"]
    described = {
        "values": 0 if facts.get("is_flag") else facts["nargs"],
        "repeats": facts["multiple"],
        "default": str(facts["default"]) if facts["default"] else None,
        "choices": set(facts["type"].get("choices", ())),
        "variables": set(variables or ()),
    }
    return {key: value for key, value in described.items() if value or key == "values"}


def commands_under(name, command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    places = [(f"argument {number}", each) for number, each in enumerate(arguments, 1)]
    places += [
        (spelling, option)
        for option in command.params
        if option not in arguments
        for spelling in (*option.opts, *option.secondary_opts)
    ]
    found = {
        name: {
            "takes": {place: describe(each) for place, each in places},
            "requires": {place for place, each in places if each.required},
        }
    }
    if isinstance(command, click.Group):
        context = click.Context(command)
        for inner in command.list_commands(context):
            found |= commands_under(f"{name} {inner}", command.get_command(context, inner))
    return found


def test_every_command_takes_its_options_and_requires_no_more():
    today = {}
    for script in SCRIPTS:
        today |= commands_under(script, command_of(script))
    assert_kept("commands", {name: command["takes"] for name, command in today.items()})
    required = {name: command["requires"] for name, command in today.items()}
    if os.environ.get("RECORD_RELEASE_1"):
        assert_kept("required", required)
    for name, then in recorded("required").items():
        assert required[name] <= set(then), name


def test_the_scripts_lead_to_the_entry_points_that_release_1_installed():
    scripts = distribution("layerline").entry_points.select(group="console_scripts")
    for script in SCRIPTS:
        assert scripts[script].load() is getattr(main, script)


def test_no_option_of_node_is_handed_to_nodejs(tmp_path):
    (tmp_path / "node").touch(0o755)
    for option in ("-h", *recorded("commands")["node"]):
        assert command_of("node", option, str(tmp_path)).name == "node"


def test_the_package_runs_as_a_module(processes):
    version = processes.start("python", "-Im", "layerline", "--version").finish()
    assert version.stdout == f"Layerline, version {layerline.__version__}\n"
    listed = processes.start("python", "-Im", "layerline", "-h").finish().stdout.split()
    assert {name.split()[1] for name in recorded("commands") if " " in name} <= set(listed)


@pytest.mark.parametrize("call", [["--no-such-option"], ["status", "--config", "absent.yaml"]])
def test_a_wrong_call_or_config_exits_with_2(processes, call):
    assert call[-1] in processes.run(*call, status=2).stderr


def test_health_exits_with_0_or_1(processes, pair):
    processes.run("health", pair[0])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        processes.run("health", f"127.0.0.1:{deaf.getsockname()[1]}", status=1)


def test_an_interrupted_run_exits_with_130_and_a_stopped_node_with_0(stored, processes):
    node = processes.node()
    processes.config(TINY | {"roles": {"whole": {"nodes": [node.address]}}})
    run = processes.start("initializer", "pictures", "--loop", "--fps", 20)
    run.out.wait_for(r"0 +pictures/a\.png")
    run.process.send_signal(signal.SIGINT)
    run.finish(130)
    node.process.terminate()
    node.finish(0)


@pytest.mark.skipif(Path("/etc/layerline").exists(), reason="a rollout has set this machine up")
class TestWhatRolledOutHostsCall:
    def call(self, *arguments, told=None):
        command = [sys.executable, "-Im", "layerline.deploy.on_host", *arguments]
        return subprocess.run(
            command, input=json.dumps(told), capture_output=True, text=True, timeout=PATIENCE_S
        )

    @pytest.mark.parametrize(
        ("arguments", "told", "answer"),
        [
            (["users"], None, "{}\n"),
            (["started", "300"], [], ""),
            (["rejoined", "300"], {"before": {}, "addresses": [], "spares": []}, ""),
        ],
    )
    def test_the_playbook_gets_its_answers(self, arguments, told, answer):
        done = self.call(*arguments, told=told)
        assert (done.returncode, done.stdout) == (0, answer), done.stderr

    def test_the_initializers_unit_looks_for_its_arguments_where_they_were_put(self):
        done = self.call("initializer")
        assert done.returncode != 0
        assert "/etc/layerline/current/initializer.json" in done.stderr
