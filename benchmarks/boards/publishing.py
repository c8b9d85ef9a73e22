"""The table and the plot in the manual."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from reporting import Row

from .scaling import Outcome

_DOCS = Path(__file__).parent.parent.parent / "docs"
_COLOURS = {"Layerline": "#1f6fb2", "Ray": "#a6a6a6"}


def publish(suite: str, case: str, outcome: Outcome, method: str, order: Sequence[str]) -> None:
    """The other cases keep the figures of their own last runs."""
    figures = Path(__file__).with_name(f"{suite}.json")
    cases = json.loads(figures.read_text()) if figures.exists() else {}
    rows = [row._replace(holds=bool(row.holds)) for row in outcome.rows]
    cases[case] = {"method": method, "rows": rows, "gains": outcome.gains}
    cases = {name: cases[name] for name in order if name in cases}
    figures.write_text(json.dumps(cases, indent=1, ensure_ascii=False) + "\n")
    methods = " ".join(dict.fromkeys(each["method"] for each in cases.values()))
    _write_table(suite, [Row(*row) for each in cases.values() for row in each["rows"]], methods)
    if gains := {name: gain for each in cases.values() for name, gain in each["gains"].items()}:
        _write_plot(gains)


def _write_table(suite: str, rows: Sequence[Row], method: str) -> None:
    lines = [method, "", "| Measure | Figure |", "| --- | --- |"]
    lines += [f"| {row.what} | {row.figure} |" for row in rows]
    page = _DOCS / "performance.md"
    table = re.compile(f"(?<=<!-- {suite} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    text, found = table.subn(lambda _: "\n".join(lines) + "\n", page.read_text())
    if not found:
        raise SystemExit(f"{page} has lost the comments between which the table goes.")
    page.write_text(text)


def _write_plot(gains: Mapping[str, float]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "layerline"}):
        figure = Figure(figsize=(8, 3.2), layout="constrained")
        axes = figure.subplots()
        colours = [_COLOURS[name.rpartition(": ")[2]] for name in gains]
        bars = axes.barh(list(gains), list(gains.values()), color=colours)
        axes.bar_label(bars, fmt="%.1f×", padding=3)  # noqa: RUF001
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel("Speed against one board (emulated boards, 100 Mbit/s)")
        figure.savefig(_DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
