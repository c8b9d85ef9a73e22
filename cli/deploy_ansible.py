"""`layerline deploy ansible`."""

import os
import shlex
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from ..cluster.config import Config
from ..core.passwords import mask
from ..deploy.ansible.folder import has_initializer, write_folder
from ..deploy.ansible.inventory import require_deployable
from ..errors import ClusterError, ConfigError, MissingExtraError
from ..proto.keys import read_key
from .options import with_config
from .terminal import say

_ANSIBLE_INTERRUPTED = (99, -signal.SIGINT)


@click.command()
@click.argument("extra", nargs=-1, metavar="[-- ANSIBLE-PLAYBOOK ARGUMENTS]")
@with_config
@click.option("--output", type=Path, required=True, metavar="DIR", help="The folder to write.")
@click.option("--apply", is_flag=True, help="Run the playbook too.")
@click.option("--remove", is_flag=True, help="Take Layerline off the hosts instead.")
@click.option(
    "--initializer",
    nargs=2,
    metavar="HOST 'SOURCE [OPTION]...'",
    help="Also run an initializer there, as a service.",
)
@click.option("--no-initializer", is_flag=True, help="Take that service away.")
@click.option("-u", "--user", metavar="NAME", help="The login on the hosts.")
@click.option("--private-key", metavar="FILE", help="The SSH key for that login.")
@click.option("-K", "--ask-become-pass", is_flag=True, help="Ask for its sudo password.")
def ansible(
    config: Config,
    extra: tuple[str, ...],
    output: Path,
    apply: bool,
    remove: bool,
    initializer: tuple[str, str] | None,
    no_initializer: bool,
    user: str | None,
    private_key: str | None,
    ask_become_pass: bool,
) -> int:
    """Install or upgrade the config's nodes over SSH, as systemd services.

    Without --apply, it writes the inventory and the playbooks, and touches no host.
    """
    require_deployable(config)
    if extra and not extra[0].startswith("-"):
        raise click.UsageError(
            f"'{mask(extra[0])}' is no option of ansible-playbook. Hosts come from the config, and "
            "an initializer's sources and options go in one pair of quotes."
        )
    if initializer and no_initializer:
        raise click.UsageError("choose one of --initializer and --no-initializer.")
    if apply:
        _require_ansible()
    service = None
    if not remove:
        read_key(config.key)
        if initializer:
            from .deploy_initializer import read_initializer  # It loads all that a run needs.

            service = read_initializer(config, *initializer)
    if has_initializer(output) and not (service or remove or no_initializer):
        raise ConfigError(
            f"the rollout in {output} has an initializer's service. Give --initializer again to "
            "keep it, or --no-initializer to take it away."
        )
    write_folder(output, config, service)

    arguments = [
        f"--inventory={output.absolute() / 'inventory.yml'}",
        str(output.absolute() / ("remove.yml" if remove else "deploy.yml")),
        *([f"--user={user}"] if user else []),
        *([f"--private-key={private_key}"] if private_key else []),
        *(["--ask-become-pass"] if ask_become_pass else []),
        *extra,
    ]
    if not apply:
        say(
            f"Wrote {output}. No host was touched: add --apply, or run\n"
            f"  {shlex.join(['ansible-playbook', *arguments])}"
        )
        return 0
    _run_playbook(arguments)
    return 0


def _require_ansible() -> None:
    if sys.platform == "win32":
        raise ConfigError("Ansible does not run on Windows. Run this command in WSL.")
    if not all(map(find_spec, ("ansible", "packaging", "pip"))):
        raise MissingExtraError("--apply", "ansible")


def _run_playbook(arguments: list[str]) -> None:
    python = (sys.executable, "-Wignore:DSA is deprecated")  # Of an import in Ansible itself.
    env = {
        "ANSIBLE_CALLBACK_RESULT_FORMAT": "yaml",  # A service's log then keeps its lines.
        "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false",
        "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",  # Or it does nothing, and exits with 0.
        **os.environ,
    }
    # Ctrl-C reaches Ansible too, which is left to wind down by itself.
    earlier = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.call([*python, "-Pm", "ansible", "playbook", *arguments], env=env)
    finally:
        signal.signal(signal.SIGINT, earlier)
    if status in _ANSIBLE_INTERRUPTED:
        raise KeyboardInterrupt
    if status:
        raise ClusterError(
            "ansible-playbook failed, and says why above. Mend that and run the same command "
            "again. If a host is unreachable, see that `ssh USER@HOST` asks nothing, and pass "
            "--user; if sudo wants a password, pass --ask-become-pass."
        )
