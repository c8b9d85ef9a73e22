"""Accuracy against bytes. The only module that needs matplotlib."""

import warnings
from collections.abc import Sequence
from io import BytesIO
from typing import get_args

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from ..core.text import printable
from ..core.values import Codec
from .trade_off import Outcome

_TITLES = {
    "top1": "Top-1 accuracy",
    "top5": "Top-5 accuracy",
    "same_top_class": "Same top class as the uncut model",
    "same_boxes": "Frames with the same boxes as the uncut model",
    "relative_error": "Relative error against the uncut model",
}
_MARKERS = dict(zip(get_args(Codec), "osPD^v", strict=False))


def as_png(outcomes: Sequence[Outcome], model: str) -> bytes:
    measured = [name for name in _TITLES if any(getattr(o, name) is not None for o in outcomes)]
    shown = measured[:2]
    cuts = list(dict.fromkeys(outcome.cut for outcome in outcomes if outcome.compress))
    frames = max(outcome.scored or outcome.frames for outcome in outcomes)
    # A `$` in a layer's name starts no formula, and a letter that the font lacks is no fault.
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(2 + 4.5 * max(len(shown), 1), 4.5), dpi=130, layout="constrained")
        figure.suptitle(f"{printable(model)}, {frames:,} frame{'s' * (frames != 1)}")
        for number, measure in enumerate(shown, 1):
            _draw(figure.add_subplot(1, len(shown), number), outcomes, cuts, measure)
        keys = _legend(outcomes, cuts)
        figure.legend(keys.values(), keys, loc="outside right center", frameon=False)
        buffer = BytesIO()
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _draw(axes: Axes, outcomes: Sequence[Outcome], cuts: list[str], measure: str) -> None:
    for number, cut in enumerate(cuts):
        points = sorted(
            (outcome.sent_bytes, value, outcome.compress)
            for outcome in outcomes
            if outcome.cut == cut
            and outcome.sent_bytes
            and (value := getattr(outcome, measure)) is not None
        )
        colour = f"C{number}"
        axes.plot([point[0] for point in points], [point[1] for point in points], color=colour)
        for size, value, codec in points:
            axes.plot(size, value, marker=_marker(codec), color=colour, markersize=7, alpha=0.85)
    for outcome in outcomes:
        if not outcome.compress and (value := getattr(outcome, measure)) is not None:
            axes.axhline(value, color="grey", linestyle="--", linewidth=1, zorder=1)
    axes.set(title=_TITLES[measure], xlabel="Sent between nodes for one frame")
    if sizes := [outcome.sent_bytes for outcome in outcomes if outcome.sent_bytes]:
        axes.set(xscale="log", xlim=(min(sizes) / 2, max(sizes) * 2))
        steps = (1, 2, 5) if max(sizes) < 20 * min(sizes) else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    low, high = axes.get_ylim()
    top = high if measure == "relative_error" else 1 + (1 - low) / 20
    axes.set_ylim(max(low, -high / 20), min(high, top))
    axes.grid(alpha=0.3)


def _legend(outcomes: Sequence[Outcome], cuts: list[str]) -> dict[str, Line2D]:
    keys = {f"cut at {printable(cut)}": Line2D([], [], color=f"C{n}") for n, cut in enumerate(cuts)}
    for outcome in outcomes:
        if codec := outcome.compress:
            keys[codec] = Line2D([], [], color="dimgrey", marker=_marker(codec), linestyle="")
    if any(not outcome.compress for outcome in outcomes):
        keys["uncut model"] = Line2D([], [], color="grey", linestyle="--")
    return keys


def _marker(codec: str) -> str:
    return _MARKERS.get(codec, "X")
