"""What a lower precision and another engine gain, and how many answers they change."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import layerline
from layerline.cluster.load import load_config
from layerline.engine.base import EngineSpec
from layerline.engine.choose import require
from layerline.initializer.compile import compile_config
from layerline.sources.feed import open_feed
from layerline.verify.answers import Share, Tally, answer_of
from reporting import Row

from .scaling import BOARDS, RESNET_CORES, Outcome, Setting, one_board, stages
from .trial import trial
from .workload import folder_of

ON_OPENVINO = {"hosts": {"default": {"engine": "openvino"}}}
ALONE = {"roles": {"whole": {"nodes": 1}}}

INT8_ENDS = (
    "layer1.0",
    "layer1.2",
    "layer2.0",
    "layer2.3.conv1",
    "layer3.1.conv1",
    "layer3.4.conv1",
    "layer4.0.conv2",
)
"""All with `q2`: a board takes longer to receive a tensor's bytes than to decode it."""

_WHOLE_CORE = 1.0
_PLAN_BOARDS = 4
_PLAN_SHARE = 0.92
_YOLOX = {"decode": "yolox", "hosts": {"default": {"threads": 1}}, **ALONE}


def int8(setting: Setting) -> Outcome:
    out, lowered = Outcome(), setting.resnet_int8
    with trial(setting.folder, 1, setting.resnet) as run:
        config, timing = {"roles": {"whole": {"nodes": run.nodes}}}, {"warm_up": 20, "seconds": 8}
        run.direct("float32", 1, seconds=5)
        run.direct("int8", 1, 5, lowered)
        run.layerline("node", config, work=lowered, **timing)
        run.direct("openvino", 1, 8, lowered, "openvino")
        run.layerline("openvino node", config | ON_OPENVINO, True, lowered, **timing)
        fps = {name: figures.fps for name, figures in run.measure(_WHOLE_CORE).items()}
    out.rate("ResNet-50 on one core, ONNX Runtime directly, float32", fps["float32"])
    out.rate("One int8 node on that core", fps["node"])
    out.at_least("… against float32 directly", fps["node"] / fps["float32"], 3)
    out.times(f"… against int8 directly, {fps['int8']:.3g} frames/s", fps["node"] / fps["int8"])
    out.rate("With `engine: openvino`", fps["openvino node"])
    what = f"… against OpenVINO int8 directly, {fps['openvino']:.3g} frames/s"
    out.at_least(what, fps["openvino node"] / fps["openvino"], 0.9)
    for name, hosts in (("ONNX Runtime", {}), ("OpenVINO", ON_OPENVINO)):
        same = _on_unseen_photos(setting, ALONE | hosts)
        out.share(f"int8 on {name}: the same top class as float32", same, 0.94)
    return out


def half(setting: Setting) -> Outcome:
    out = Outcome()
    if require(EngineSpec(engine="openvino", half=True)) != "bf16":
        print("  This processor has no bf16.", file=sys.stderr)
        return out
    settings = {"precision": "half", **ON_OPENVINO}
    with trial(setting.folder, 1, setting.resnet) as run:
        run.direct("float32", 1, seconds=5)
        config = {"roles": {"whole": {"nodes": run.nodes}}, **settings}
        run.layerline("half", config, lossy=True, warm_up=10, seconds=8)
        got = run.measure(_WHOLE_CORE)
    out.rate("One node on one core with `half`, as bf16 on OpenVINO", got["half"].fps)
    out.at_least("… against float32 directly", got["half"].fps / got["float32"].fps, 1.7)
    same = _same_class(setting, ALONE | settings, setting.photos)
    out.share("… the same top class", same.value, 0.99)
    return out


def int8_boards(setting: Setting) -> Outcome:
    out, lowered = Outcome(), setting.resnet_int8
    with trial(setting.folder, BOARDS, setting.resnet) as run:
        timing = {"warm_up": 64, "seconds": 10}
        run.direct("one", 1, seconds=5)
        run.direct("many", BOARDS, seconds=5)
        run.direct("int8", BOARDS, 10, lowered)
        replicas = {"roles": {"whole": {"nodes": run.nodes}}}
        run.layerline("replicas", replicas, work=lowered, **timing)
        run.layerline("stages", _int8_stages(run.nodes), True, lowered, **timing)
        got = run.measure(RESNET_CORES)
    one, replicas, staged = one_board(got, BOARDS), got["replicas"].fps, got["stages"].fps
    out.rate("8 int8 replicas", replicas)
    what = f"… against 8 boards that run int8 directly, {got['int8'].fps:.3g} frames/s"
    out.at_least(what, replicas / got["int8"].fps, 0.92)
    out.rate("8 int8 stages, `q2`", staged)
    out.at_least(f"… against one float32 board, {one:.3g} frames/s", staged / one, 9)
    same = _on_unseen_photos(setting, _int8_stages([1] * BOARDS))
    out.share("… the same top class as float32", same, 0.92)
    out.gains = {
        "ResNet-50, 8 int8 replicas: Layerline": replicas / one,
        "ResNet-50, 8 int8 stages, q2: Layerline": staged / one,
    }
    return out


def budget(setting: Setting) -> Outcome:
    out = Outcome()
    others = [photo for number, photo in enumerate(setting.photos) if number % 8 in (2, 5, 7)]
    given = [photo for photo in setting.photos if photo not in others]
    source = folder_of(given, setting.folder / "given")
    with trial(setting.folder, _PLAN_BOARDS, setting.resnet) as run:
        plain, _ = run.plan({"nodes": run.nodes}, RESNET_CORES)
        planned, report = run.plan_within(_PLAN_SHARE, {"nodes": run.nodes}, RESNET_CORES, source)
        run.layerline("plain", plain, warm_up=16, seconds=10)
        run.layerline("planned", planned, lossy=True, warm_up=32, seconds=10)
        got = run.measure(RESNET_CORES)
    [chosen] = re.findall("Chosen: (.*?),", report)
    [said] = re.findall(r"interval (\S+)% to (\S+)%", report)
    low, high = (float(each) / 100 for each in said)
    rest = _same_class(setting, _on_this_host(planned), others)
    what = f"`plan --min-agreement {_PLAN_SHARE}` on {_PLAN_BOARDS} boards: {chosen}"
    out.rate(what, got["planned"].fps)
    what = f"… against the plain plan, {got['plain'].fps:.3g} frames/s"
    out.at_least(what, got["planned"].fps / got["plain"].fps, 2.5)
    out.rows += [
        Row(f"… the agreement that it gives, from {len(given)} photos", f"{low:.1%} to {high:.1%}"),
        Row(
            f"… that of the other {len(others)}",
            "{:.1%} to {:.1%}".format(*rest.interval),
            "overlaps",
            max(low, rest.interval[0]) <= min(high, rest.interval[1]),
        ),
    ]
    return out


def yolox(setting: Setting) -> Outcome:
    out, model, video = Outcome(), os.environ.get("YOLOX"), os.environ.get("VIDEO")
    if not (model and video):
        print("  It needs YOLOX=FILE and VIDEO=FILE.", file=sys.stderr)
        return out
    exact = {"model": model, **_YOLOX}
    lowered = exact | {"precision": "int8", "calibration": str(setting.photos[0].parent)}
    tally, times = Tally(), ([], [])
    with layerline.launch(exact) as in_float, layerline.launch(lowered) as in_int8:
        for frame in open_feed([video]):
            picture = frame.load()
            results = [cluster.infer(picture) for cluster in (in_float, in_int8)]
            expected, given = (answer_of(each.scoring, each.outputs) for each in results)
            tally.add(given, expected)
            for result, taken in zip(results, times, strict=True):
                taken.append(result.hops[0].compute_ms)
    share = compile_config(load_config(lowered)).model.lowering.int8_share
    out.share("YOLOX-Nano in int8: the share of its work that is", share, 0.7)
    what = f"… float32's {tally.boxes.count:,} boxes above 0.5 in a video, found again"
    out.share(what, tally.boxes.value, 0.9)
    before, after = map(median, times)
    out.times(f"… its speed on one thread, {after:.0f} ms against {before:.0f}", before / after)
    return out


def _int8_stages(nodes: Sequence[object]) -> dict[str, Any]:
    return {"roles": stages(nodes, INT8_ENDS, compress="q2")}


def _on_this_host(planned: Mapping[str, Any]) -> dict[str, Any]:
    """The same arithmetic, on nodes that `launch` starts."""
    counts = {"nodes": lambda _: 1, "shards": len, "tiles": len}
    roles = {
        name: {key: counts[key](value) if key in counts else value for key, value in role.items()}
        for name, role in planned["roles"].items()
    }
    kept = ("precision", "calibration", "calibration_frames")
    hosts = {"default": planned.get("hosts", {}).get("default", {})}
    return {key: planned[key] for key in kept if key in planned} | {"roles": roles, "hosts": hosts}


def _on_unseen_photos(setting: Setting, config: Mapping[str, Any]) -> float:
    """In int8, as the mean over the four calibrations."""
    shares = []
    for folder in setting.calibrations:
        unseen = [photo for photo in setting.photos if not (folder / photo.name).exists()]
        lowered = {**config, "precision": "int8", "calibration": str(folder)}
        shares.append(_same_class(setting, lowered, unseen).value)
        print(f"  the same top class: {shares[-1]:.1%}", file=sys.stderr)
    return sum(shares) / len(shares)


def _same_class(setting: Setting, config: Mapping[str, Any], photos: Sequence[Path]) -> Share:
    work = setting.resnet
    expected = dict(zip(work.photos, work.expected, strict=True))
    with layerline.launch({**work.model, **config}) as cluster:
        tops = [result.top(1)[0].class_id for result in cluster.map(photos)]
    pairs = zip(tops, photos, strict=True)
    return Share(sum(top == expected[photo].argmax() for top, photo in pairs), len(photos))
