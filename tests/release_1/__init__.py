"""What release 1 promised: its programs keep working, and the files that it stored still open.

`recorded/` has what release 1 answered, and `stored/` has files that it wrote. Later releases may
add to the answers. A test that fails here is mended in the product, never in those folders.

To record more, check out COMMIT, copy this folder into its tests, and run there:

    PYTHONPATH=tests .venv/bin/python -P -m release_1.write_stored
    RECORD_RELEASE_1=1 .venv/bin/pytest tests/release_1 -m "not slow"
"""

from pathlib import Path

COMMIT = "d0ed013b171864ce43904bc3f9af5c220c75e209"
VERSION = "0.1.0"
RECORDED = Path(__file__).with_name("recorded")
STORED = Path(__file__).with_name("stored")
