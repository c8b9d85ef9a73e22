"""What `verify` prints."""

from collections.abc import Callable, Sequence

from ....core.store import Store
from ....core.text import printable
from ....core.values import INITIALIZER, Deployment
from ....verify.agreement import Agreement
from ....verify.trade_off import Outcome
from ....verify.trials import Traffic, Trial
from ...tables import amount, counted, table


def details(trial: Trial, store: Store) -> str:
    """Of the config's own deployment."""
    traffic = trial.traffic
    blocks = [_parts(traffic, store), _edges(traffic), _verdict(trial.agreement)]
    return "\n\n".join(filter(None, blocks))


def trade_off(outcomes: Sequence[Outcome]) -> str:
    """Columns that nothing was measured for are left out."""
    columns: dict[str, Callable[[Outcome], str]] = {
        "Cut": lambda row: row.cut,
        "Compress": lambda row: row.compress,
        ">Sent": lambda row: "" if row.sent_bytes is None else amount(row.sent_bytes, "B"),
        ">Smaller": lambda row: _ratio(row.raw_bytes, row.sent_bytes),
        ">Same top class": lambda row: _share(row.same_top_class),
        ">Same boxes": lambda row: _share(row.same_boxes),
        ">95% interval": lambda row: " to ".join(
            filter(None, map(_share, (row.agreement_low, row.agreement_high)))
        ),
        ">Boxes found": lambda row: _share(row.boxes_found),
        ">Relative error": lambda row: _share(row.relative_error, digits=2),
        ">Top-1": lambda row: _share(row.top1),
        ">Top-5": lambda row: _share(row.top5),
    }
    used = {heading: cell for heading, cell in columns.items() if any(map(cell, outcomes))}
    return table(list(used), ([cell(row) for cell in used.values()] for row in outcomes))


def differences(trials: Sequence[Trial]) -> list[str]:
    return [
        printable(f"Cut at {trial.name}: {' '.join(_difference(trial.agreement))}")
        for trial in trials
        if trial.agreement.different
    ]


def _parts(traffic: Traffic, store: Store) -> str:
    deployment = traffic.deployment
    headings = ["Part", ">Slice", "Sends", *([">Sent a frame"] if traffic.by_part else [])]
    rows = []
    for index, part in enumerate(deployment.parts):
        tensors = dict.fromkeys(e.stands_for or e.tensor for e in deployment.edges_from(index))
        size = sum(store.path(file).stat().st_size for file in part.files)
        sent = [amount(traffic.by_part[index] / traffic.frames, "B")] if traffic.by_part else []
        rows.append([part.name, amount(size, "B"), ", ".join(tensors), *sent])
    return table(headings, rows)


def _edges(traffic: Traffic) -> str:
    rows = [
        (
            _name(traffic.deployment, link[0]),
            _name(traffic.deployment, link[1]),
            link[2],
            amount(raw / traffic.frames, "B"),
            "stays" if traffic.stays(link) else amount(traffic.sent[link] / traffic.frames, "B"),
            _ratio(raw, traffic.sent[link]),
        )
        for link, raw in (traffic.raw.items() if traffic.frames else ())
    ]
    headings = ("From", "To", "Tensor", ">Raw a frame", ">Sent", ">Smaller")
    return table(headings, rows) if rows else ""


def _verdict(agreement: Agreement) -> str:
    if not agreement.frames:
        return ""
    frames = counted(agreement.frames, "frame")
    if agreement.different:
        lines = _difference(agreement)
    elif agreement.lossy:
        lines = [f"Compared with the exact, uncut model on {frames}. This is lossy: no tolerance."]
    else:
        lines = [f"Equal to the uncut model on {frames} ({_tolerance(agreement)})."]
    lines.append(f"Largest difference: {agreement.largest:.3g}")
    if agreement.lossy and agreement.mean_error is not None:
        lines.append(
            f"Relative error: {agreement.mean_error:.2%} on average, "
            f"{agreement.largest_error:.2%} at most"
        )
    answers = agreement.answers
    if agreement.lossy or answers.has_boxes:
        lines += answers.lines
    elif answers.frames.count:
        lines.append(f"Same top class: {answers.frames.hits:,} of {answers.frames.count:,}")
    return "\n".join(lines)


def _difference(agreement: Agreement) -> list[str]:
    frames = counted(agreement.frames, "frame")
    why = "beyond what may be lost" if agreement.lossy else _tolerance(agreement)
    return [
        f"DIFFERENT from the uncut model on {agreement.different:,} of {frames} ({why}).",
        f"First: {printable(agreement.first_difference)}",
    ]


def _tolerance(agreement: Agreement) -> str:
    return f"rtol {agreement.rtol:g}, atol {agreement.atol:g}"


def _name(deployment: Deployment, part: int) -> str:
    return "initializer" if part == INITIALIZER else deployment.parts[part].name


def _ratio(raw: int | None, sent: int | None) -> str:
    return f"{raw / sent:.1f}x" if raw and sent else ""


def _share(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:.{digits}%}"
