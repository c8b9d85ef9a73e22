"""Running the cases that CASES names, on the photos that PHOTOS does."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from reporting import machine, report

from . import scaling
from .publishing import publish
from .workload import write_photos


def run_cases(suite: str, cases: Mapping[str, Callable[[scaling.Setting], scaling.Outcome]]) -> int:
    chosen, given = os.environ.get("CASES", "").split(), os.environ.get("PHOTOS")
    if unknown := set(chosen) - set(cases):
        sys.exit(f"There is no case '{unknown.pop()}'. CASES may name: {' '.join(cases)}.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The usual cache may hold slices that an earlier commit of this release made.
        os.environ["LAYERLINE_CACHE"] = str(folder / "cache")
        photos = (
            sorted(Path(given).resolve().glob("*.[jJ][pP]*[gG]")) if given else write_photos(folder)
        )
        if not photos:
            sys.exit(f"{given} holds no JPEG files. Name a folder that does, or leave PHOTOS out.")
        setting, outcomes = scaling.Setting(folder, photos), []
        for case in chosen or cases:
            print(f"{case}:", file=sys.stderr)
            outcomes.append(outcome := cases[case](setting))
            if given and outcome.rows:
                publish(suite, case, outcome, f"{machine()}; {len(photos)} photos.", list(cases))
    return report([row for outcome in outcomes for row in outcome.rows])
