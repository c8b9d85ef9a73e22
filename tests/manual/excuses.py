"""The manual's commands that are not run as they stand, and why. All others are."""

import re

# A guide is followed with no way out of its machine, so test_installing.py runs these apart.
INSTALLS = r"^(python3 -m venv|pip install|make demo\b(?!-vgg))"

# Run without this flag, which is all that is left out. tests/deploy has hosts to apply them to.
NEEDS_HOSTS = " --apply"

# The page, a pattern that is found in the command, and the reason.
EXCUSES = [
    ("README.md", "^make test", "it runs these tests"),
    ("README.md", " camera:0 ", "it needs a camera, and the nodes of a rollout"),
    ("cameras.md", "^layerline run .* camera:0 ", "it needs two cameras and Home Assistant"),
    ("containers.md", "^docker ", "it needs a Docker engine"),
    ("containers.md", "^kubectl ", "it needs a Kubernetes cluster"),
    ("raspberry-pi.md", "ssh pi@", "it needs a Raspberry Pi"),
    ("raspberry-pi.md", "^layerline (status|initializer)", "it needs the nodes of a rollout"),
    ("ray.md", " --ray head.local", "it needs Ray on other hosts, as tests/launchers has"),
    ("sources.md", " 'rtsp://", "it needs a network camera"),
]


def excuses_for(page, command):
    of_page = (excuse for excuse in EXCUSES if excuse[0] == str(page))
    return [excuse for excuse in of_page if re.search(excuse[1], command, re.DOTALL)]


def is_install(command):
    return bool(re.search(INSTALLS, command))
