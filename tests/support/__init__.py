"""What several test files share."""

import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
OUTSIDE_DATA = CHECKOUT.parent / "shared" / "data"

needs_outside_data = pytest.mark.skipif(
    not OUTSIDE_DATA.is_dir(), reason="other people's sample files are not beside this checkout"
)
LLAMA_CPP = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "layerline-llama.cpp"
"""Where .ci/install-llama-cpp puts it."""
