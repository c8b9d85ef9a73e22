"""What added boards gain, against one board and against Ray: `make bench`, as root.

`CASES="hop tiles"` runs only those. `PHOTOS=DIR` names a folder of JPEG files. Without it, 200
are cut from the three samples, which is enough for speeds but says little of agreement. With
PHOTOS, each case rewrites its part of the table and the plot in docs/performance.md.
It exits with 1 if a bar is missed.
"""

import os
import sys
import tempfile
from pathlib import Path

from boards import costs, scaling
from boards.publishing import publish
from boards.workload import write_photos
from reporting import machine, report

CASES = {
    "resnet": scaling.resnet,
    "vgg": scaling.vgg,
    "tiles": scaling.tiles,
    "batch": scaling.batch,
    "codecs": costs.codecs,
    "hop": costs.hop,
    "jpeg": costs.jpeg,
    "replicas": costs.replicas,
}


def main() -> int:
    chosen, given = os.environ.get("CASES", "").split(), os.environ.get("PHOTOS")
    if unknown := set(chosen) - set(CASES):
        sys.exit(f"There is no case '{unknown.pop()}'. CASES may name: {' '.join(CASES)}.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        photos = (
            sorted(Path(given).resolve().glob("*.[jJ][pP]*[gG]")) if given else write_photos(folder)
        )
        if not photos:
            sys.exit(f"{given} holds no JPEG files. Name a folder that does, or leave PHOTOS out.")
        setting, outcomes = scaling.Setting(folder, photos), []
        for case in chosen or CASES:
            print(f"{case}:", file=sys.stderr)
            outcomes.append(outcome := CASES[case](setting))
            if given:
                publish(case, outcome, f"{machine()}; {len(photos)} photos.", list(CASES))
    return report([row for outcome in outcomes for row in outcome.rows])


if __name__ == "__main__":
    sys.exit(main())
