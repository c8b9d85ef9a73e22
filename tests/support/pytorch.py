"""The environment that has PyTorch. The tests' own must not, so that it shows what runs without."""

import subprocess
import sys
from pathlib import Path

PYTHON = Path(sys.prefix) / "transformers/bin/python"


def converted(model):
    """Returns the name, which from then on needs no PyTorch with this cache."""
    if not PYTHON.exists():
        raise SystemExit("This needs PyTorch. Run `make .venv/transformers/.installed` first.")
    command = [PYTHON, "-P", "-m", "layerline", "inspect", model]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return model
