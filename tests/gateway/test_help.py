import pytest
from click.testing import CliRunner

from layerline.cli.commands.push import push
from layerline.cli.commands.run.command import run
from layerline.cli.commands.serve import serve


@pytest.mark.parametrize("command", [serve, push, run])
def test_only_commands_that_wait_for_cameras_speak_of_them(command):
    help_text = CliRunner().invoke(command, ["--help"]).output
    assert ("camera" in help_text.partition("--wait")[2]) == (command is run)
