"""The cases on emulated boards. Each gives its rows of the table and its bars of the plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from layerline.cluster.load import load_config
from layerline.initializer.compile import compile_config
from reporting import Row
from support.graphs import Sketch, save
from support.pytorch import converted

from .rounds import Figures
from .trial import on_ray, trial
from .workload import Workload, folder_of, sentences, with_outputs, workload

CORES = 0.2
RESNET_CORES = 0.19
"""With 0.2, eight boards and Ray's head would take over 1.8 cores."""

VGG_CORES = 0.15
BOARDS = 8

STAGE_ENDS = (
    "layer1.1.conv1",
    "layer1",
    "layer2.1.conv1",
    "layer2",
    "layer3.1",
    "layer3.4.conv2",
    "layer4.0.conv3",
)
Q4_ENDS = ("layer1.1.conv2", "layer2.0.conv1", "layer2.1.conv2", *STAGE_ENDS[3:])
"""With a codec the processors are the limit, and not the largest tensor."""
TILED_ENDS = ("block2", "block3", "block4_conv2", "block4", "block5_conv2", "block5")
"""As `layerline plan --goal latency` cuts it."""

_VGG_PHOTOS = 12


@dataclass
class Outcome:
    rows: list[Row] = field(default_factory=list)
    gains: dict[str, float] = field(default_factory=dict)
    """Against one board."""

    def at_least(self, what: str, ratio: float, bar: float) -> None:
        self.rows.append(Row(what, f"{ratio:.2f}×", f"at least {bar:g}×", ratio >= bar))  # noqa: RUF001

    def at_most(self, what: str, ratio: float, bar: float) -> None:
        self.rows.append(Row(what, f"{ratio:.2f}×", f"at most {bar:g}×", ratio <= bar))  # noqa: RUF001

    def share(self, what: str, share: float, bar: float) -> None:
        self.rows.append(Row(what, f"{share:.1%}", f"at least {bar:.0%}", share >= bar))

    def times(self, what: str, ratio: float) -> None:
        self.rows.append(Row(what, f"{ratio:.2f}×"))  # noqa: RUF001

    def rate(self, what: str, fps: float) -> None:
        self.rows.append(Row(what, f"{fps:.3g} frames/s"))


@dataclass
class Setting:
    folder: Path
    photos: Sequence[Path]

    @cached_property
    def resnet(self) -> Workload:
        return workload({"model": "resnet50"}, self.photos, self.folder)

    @cached_property
    def calibrations(self) -> list[Path]:
        """Four folders, each with another quarter of the photos."""
        return [folder_of(self.photos[n::4], self.folder / f"quarter{n}") for n in range(4)]

    @cached_property
    def resnet_int8(self) -> Workload:
        model = {"model": "resnet50", "precision": "int8", "calibration": str(self.calibrations[0])}
        return workload(model, self.photos, self.folder)

    @cached_property
    def vgg(self) -> Workload:
        some = self.photos[:: max(len(self.photos) // _VGG_PHOTOS, 1)]
        return workload({"model": "vgg16", "weights": "random"}, some, self.folder)

    @cached_property
    def mobilenet(self) -> Workload:
        return workload(
            {"model": "keras:MobileNetV2", "weights": "random"}, self.photos, self.folder
        )

    @cached_property
    def vit(self) -> Workload:
        model = converted("hf:google/vit-base-patch16-224")
        return workload({"model": model}, self.photos, self.folder)

    @cached_property
    def vit_int8(self) -> Workload:
        model = {**self.vit.model, "precision": "int8", "calibration": str(self.calibrations[0])}
        return workload(model, self.photos, self.folder)

    @cached_property
    def minilm(self) -> Workload:
        return sentences({"model": "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"}, 128, self.folder)


def stages(
    nodes: Sequence[object], ends: Sequence[str] = STAGE_ENDS, **settings: str
) -> dict[str, Any]:
    roles = {
        f"stage{number}": {"until": end, "nodes": node, **settings}
        for number, (end, node) in enumerate(zip(ends, nodes, strict=False), 1)
    }
    return roles | {f"stage{BOARDS}": {"nodes": nodes[-1]}}


def resnet(setting: Setting) -> Outcome:
    work, out = setting.resnet, Outcome()
    with trial(setting.folder, BOARDS, work) as run:
        run.direct("one", 1, seconds=5)
        run.direct("many", BOARDS, seconds=10)
        timing = {"warm_up": 32, "seconds": 10}
        run.layerline("replicas", {"roles": {"whole": {"nodes": run.nodes}}}, **timing)
        run.layerline(
            "q4", {"roles": stages(run.nodes, Q4_ENDS, compress="q4")}, lossy=True, **timing
        )
        run.layerline("raw", {"roles": stages(run.nodes)}, warm_up=16, seconds=10)
        got = run.measure(RESNET_CORES)
    layouts = {"replicas": {"whole": {"nodes": BOARDS}}, "raw": stages([1] * BOARDS)}
    ray, ray_cores = on_ray(setting.folder, BOARDS, RESNET_CORES, work, layouts)
    one, replicas, staged = one_board(got, BOARDS), got["replicas"].fps, got["q4"].fps
    out.rate("ResNet-50 on one board alone, ONNX Runtime directly", got["one"].fps)
    out.rate("8 boards at once, ONNX Runtime directly on each", got["many"].fps)
    out.rate("8 whole-model replicas", replicas)
    out.at_least("… against those 8 boards", replicas / got["many"].fps, 0.92)
    out.at_least(f"… against Ray, {ray['replicas']:.3g} frames/s", replicas / ray["replicas"], 1.3)
    out.rate("8 stages, raw floats", got["raw"].fps)
    out.rate("8 stages, `q4`", staged)
    out.at_least("… against one board", staged / one, 4.8)
    out.times("… against the board that ran alone", staged / got["one"].fps)
    out.at_least(
        f"… against Ray with raw floats, {ray['raw']:.3g} frames/s", staged / ray["raw"], 3
    )
    busiest = max(ray_cores, *(figures.cores for figures in got.values()))
    out.rows.append(Row("Cores in use, at most", f"{busiest:.2f}", "under 1.8", busiest < 1.8))
    out.gains = {
        "ResNet-50, 8 replicas: Layerline": replicas / one,
        "ResNet-50, 8 replicas: Ray": ray["replicas"] / one,
        "ResNet-50, 8 stages, q4: Layerline": staged / one,
        "ResNet-50, 8 stages, raw: Layerline": got["raw"].fps / one,
        "ResNet-50, 8 stages, raw: Ray": ray["raw"] / one,
    }
    return out


def vgg(setting: Setting) -> Outcome:
    out = Outcome()
    with trial(setting.folder, 10, setting.vgg) as run:
        roles = {
            "conv": {"until": "flatten", "nodes": run.nodes[:7]},
            "fc1": {"until": "fc1", "shards": run.nodes[7:9]},
            "fc2": {"nodes": run.nodes[9:]},
        }
        config = {"roles": roles, "hosts": {"default": {"memory": "350MB"}}}
        run.direct("one", 1, seconds=5)
        run.direct("many", 7, seconds=5)
        run.layerline("split", config, warm_up=14, seconds=20)
        got = run.measure(VGG_CORES)
    one = one_board(got, 7)
    gain, peak = got["split"].fps / one, _peak_mb(got["split"].stats)
    out.rate(f"VGG16 on one board of {VGG_CORES} core, directly", one)
    out.rate("7 conv replicas, 2 `fc1` shards and `fc2`", got["split"].fps)
    out.at_least("… against one board", gain, 6.5)
    out.rows.append(Row("… the highest peak RSS", f"{peak:.0f} MB", "at most 350 MB", peak <= 350))
    out.gains = {"VGG16, 7 + 2 + 1 boards: Layerline": gain}
    return out


def tiles(setting: Setting) -> Outcome:
    out = Outcome()
    with trial(setting.folder, 4, setting.vgg) as run:
        roles: dict[str, Any] = {end: {"until": end, "tiles": run.nodes} for end in TILED_ENDS}
        roles |= {dense: {"until": dense, "shards": run.nodes} for dense in ("fc1", "fc2")}
        roles["rest"] = {"shards": run.nodes}
        run.direct("one", 1, seconds=5)
        run.direct("many", 4, seconds=5)
        run.layerline("tiles", {"roles": roles}, window=1, warm_up=2, seconds=8)
        got = run.measure(CORES)
    # From one result to the next, so that decoding counts and a wrong result does not.
    one_ms, tiled_ms = 1000 / one_board(got, 4), 1000 / got["tiles"].fps
    out.rows.append(Row("VGG16, one frame on one board, directly", f"{one_ms:,.0f} ms"))
    out.rows.append(
        Row("On 4 boards, conv as tiles, dense layers as shards", f"{tiled_ms:,.0f} ms")
    )
    out.at_least("… speed-up against one board", one_ms / tiled_ms, 2.5)
    out.times("… against the board that ran alone", got["tiles"].fps / got["one"].fps)
    out.gains = {"VGG16, one frame, 4 boards as tiles: Layerline": one_ms / tiled_ms}
    return out


def batch(setting: Setting) -> Outcome:
    out = Outcome()
    with trial(setting.folder, 1, _fc1_alone(setting.folder)) as run:
        role = {"nodes": run.nodes}
        run.layerline("single", {"roles": {"fc1": role}}, warm_up=4, seconds=6)
        run.layerline("batched", {"roles": {"fc1": role | {"batch": 16}}}, warm_up=64, seconds=6)
        got = run.measure(CORES)
    out.rate("VGG16's `fc1` alone on one board", got["single"].fps)
    out.rate("With `batch: 16`", got["batched"].fps)
    out.at_least("… against no batching", got["batched"].fps / got["single"].fps, 3)
    return out


def _fc1_alone(folder: Path) -> Workload:
    sketch, width = Sketch(), 7 * 7 * 512
    units = sketch.add("Relu", sketch.dense(sketch.input("input", ["n", width]), width, 4096))
    model = {"model": str(save(sketch.model(units), folder / "fc1.onnx"))}
    compiled = compile_config(load_config({**model, "roles": {"whole": {"nodes": 1}}}))
    inputs = np.maximum(sketch.normal(40, 1, width), 0)
    return with_outputs(model, compiled, (), inputs, folder)


def one_board(got: Mapping[str, Figures], boards: int) -> float:
    """The better of a board alone and one among others: an idle virtual core is slow to wake."""
    return max(got["one"].fps, got["many"].fps / boards)


def _peak_mb(stats: Mapping[str, Any]) -> float:
    return max(node["peak_rss_mb"] for node in stats["nodes"])
