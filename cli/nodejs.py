"""Our `node` command shares its name with Node.js, and must not break anything that calls that."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

NODE_OPTIONS = frozenset(
    {"--role", "--config", "--listen", "--key", "--insecure", "--threads", "--memory"}
    | {"--device", "--cache-size", "--attached", "-d", "--debug", "-h", "--help"}
)

_TRIED = "LAYERLINE_NODE_TRIED"


def hand_over_to_nodejs(arguments: list[str]) -> None:
    """Returns only if the call is meant for us, or there is no other `node` on PATH."""
    if arguments and arguments[0].partition("=")[0] in NODE_OPTIONS:
        return
    # A version manager's shim, or another install of ours, may hand the call back to us.
    # It keeps the process id, which tells that from a new call by a child of Node.js.
    process, *tried = os.environ.get(_TRIED, "").split(os.pathsep)
    tried = tried if process == str(os.getpid()) else []
    tried.append(str(Path(sys.argv[0]).resolve().parent))
    for folder in os.get_exec_path():
        other, place = shutil.which("node", path=folder), str(Path(folder).resolve())
        if other and place not in tried:
            if sys.platform == "win32":
                sys.exit(subprocess.call([other, *arguments]))
            os.environ[_TRIED] = os.pathsep.join([str(os.getpid()), *tried, place])
            os.execv(other, [other, *arguments])
