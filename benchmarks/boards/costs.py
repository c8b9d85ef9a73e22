"""The cases that need no boards: a hop, the codecs, and the initializer's own work."""

import subprocess
import sys
import time
from collections.abc import Mapping
from itertools import cycle, islice
from statistics import median
from typing import Any

import numpy as np

import layerline
from layerline.core.fit import fit_picture
from layerline.core.values import INITIALIZER
from layerline.models.local_run import Slices
from layerline.proto.framing import encode, packed
from layerline.proto.keygen import write_new_key
from layerline.sources.items import as_frame
from reporting import Row
from support.graphs import Whole, classifier, distinct_input, save
from support.network import Network
from support.ray_cluster import ray_cluster

from .hop import bare_stream, layerline_node
from .rounds import ROUNDS
from .scaling import BOARDS, Q4_ENDS, Outcome, Setting, stages
from .trial import ON_RAY
from .workload import Workload

HOP_BYTES = (100_000, 800_000)
HOP_TURNS = 30
MIDDLE_CUTS = ("layer2", "layer3.2.conv1")
FRAMES = 6000


def hop(setting: Setting) -> Outcome:
    out, key = Outcome(), setting.folder / "hop.key"
    write_new_key(key)
    with (
        bare_stream(key) as bare,
        layerline_node(key, setting.folder) as secure,
        layerline_node(None, setting.folder) as plain,
    ):
        ways = (bare, secure, plain)
        times = {
            size: [[way(size) for way in ways] for _ in range(HOP_TURNS)] for size in HOP_BYTES
        }
    with Network() as network, ray_cluster(host := network.host(), []) as address:
        command = [*host.prefix, sys.executable, "-P", ON_RAY, "hop", address]
        ray = {
            size: median(
                float(subprocess.check_output([*command, str(size)])) for _ in range(ROUNDS)
            )
            for size in HOP_BYTES
        }
    for size in HOP_BYTES:
        bare_ms, secure_ms, plain_ms = np.median(times[size], axis=0)
        out.rows.append(Row(f"One hop of {size // 1000} KB on loopback", f"{secure_ms:.2f} ms"))
        out.at_most(f"… against a bare gRPC stream, {bare_ms:.2f} ms", secure_ms / bare_ms, 1.9)
        what = f"… without TLS {plain_ms:.2f} ms, against a Ray actor call, {ray[size]:.2f} ms"
        out.at_most(what, plain_ms / ray[size], 0.5)
    return out


def codecs(setting: Setting) -> Outcome:
    out, work = Outcome(), setting.resnet
    for codec, bar, agreeing in (("q4", 10, 0.99), ("q2", 18, 0.97)):
        for end in MIDDLE_CUTS:
            roles = {"front": {"until": end, "nodes": 1, "compress": codec}, "back": {"nodes": 1}}
            smaller, same = _compressed(work, roles)
            out.at_least(f"`{codec}` after `{end}`: compression ratio", smaller, bar)
            out.share("… the same top class", same, agreeing)
    _, same = _compressed(work, stages([1] * BOARDS, Q4_ENDS, compress="q4"))
    out.share("`q4` at all 7 cuts of the 8 stages: the same top class", same, 0.99)
    return out


def _compressed(work: Workload, roles: Mapping[str, Any]) -> tuple[float, float]:
    """How many times fewer bytes travel between the parts, and the share of equal top classes."""
    compiled = work.compiled(roles)
    deployment, raw, sent, same = compiled.deployment, 0, 0, 0
    slices = Slices(deployment, compiled.model.store)
    inner = [edge for edge in deployment.edges if INITIALIZER not in (edge.source, edge.target)]
    originals = {(edge.source, edge.stands_for, edge.target) for edge in inner}
    for values, expected in zip(np.load(work.inputs), work.expected, strict=True):
        made = slices.run_parts({deployment.picture.tensor: values}, False, {})
        raw += sum(made[source][name].nbytes for source, name, _ in originals)
        sent += sum(
            len(packed(encode(made[e.source][e.tensor]), e.packed_bits).data) for e in inner
        )
        [output] = slices.outputs(made).values()
        same += output.argmax() == expected.argmax()
    return raw / sent, same / len(work.expected)


def jpeg(setting: Setting) -> Outcome:
    out, path = Outcome(), setting.folder / "large.jpg"
    picture = setting.resnet.compiled({"whole": {"nodes": 1}}).deployment.picture
    seconds = [0.0, 0.0]
    for photo in setting.photos[:: max(len(setting.photos) // 10, 1)]:
        as_frame(photo).load().resize((4000, 3000)).save(path, quality=90)
        for way, fit in enumerate((None, picture)):
            started = time.process_time()
            fit_picture(as_frame(path).load_for(fit), picture)
            seconds[way] += time.process_time() - started
    what = "Photos enlarged to 12 megapixels, decoded at reduced size: speed-up in CPU time"
    out.rows.append(Row(what, f"{seconds[0] / seconds[1]:.1f}×"))  # noqa: RUF001
    return out


def replicas(setting: Setting) -> Outcome:
    out, key = Outcome(), setting.folder / "replicas.key"
    write_new_key(key)
    model = save(classifier(), setting.folder / "tiny.onnx")
    frames, whole = [distinct_input(number) for number in range(50)], Whole(model)
    expected = np.stack([whole(frame)["softmax_out"] for frame in frames] * (FRAMES // 50))
    micros: dict[int, list[float]] = {4: [], 32: []}
    for count in [*micros] * ROUNDS:
        config = {"model": str(model), "roles": {"whole": {"nodes": count}}}
        with layerline.launch(config, key=key) as cluster:
            list(cluster.map(frames * 10))
            started = time.process_time()
            results = cluster.map(islice(cycle(frames), FRAMES))
            outputs = [result.outputs["softmax_out"] for result in results]
            micros[count].append((time.process_time() - started) / FRAMES * 1e6)
        np.testing.assert_allclose(outputs, expected, rtol=1e-4, atol=1e-6)
    few, many = median(micros[4]), median(micros[32])
    out.rows.append(Row("The initializer's CPU time for a frame, 4 replicas", f"{few:.0f} µs"))
    out.at_most(f"… with 32 replicas, {many:.0f} µs", many / few, 1.25)
    return out
