"""Memory, the slice cache, and what a slice may read."""

import asyncio
import os
import sys

import numpy as np
import onnx
import psutil
import pytest

import layerline
from layerline.core.store import Store, StoreError, cache_folder
from layerline.core.values import Address
from layerline.errors import ClusterError
from layerline.initializer import blocking
from layerline.node.slices import check_file_names
from layerline.proto import wire_pb2 as wire
from layerline.proto.channels import calling
from layerline.proto.link import open_link
from support.graphs import Sketch, Whole, assert_equal_outputs, compiled, distinct_input, save


def dense_model(path, *widths, seed=0):
    sketch = Sketch(seed)
    x = sketch.input("x", ["n", widths[0]])
    for number in range(1, len(widths)):
        x = sketch.dense(x, widths[number - 1], widths[number], f"fc{number}")
    return save(sketch.model(x), path)


def on_one(address, model, **settings):
    return {"model": str(model), "roles": {"all": {"nodes": address}}, **settings}


def cached_files(folder):
    return {file for file in folder.rglob("*") if file.is_file()}


def test_a_slice_that_cannot_fit_is_refused_with_the_numbers_before_it_is_sent(processes, tmp_path):
    node = processes.node("--memory", "120MB", LAYERLINE_CACHE=str(tmp_path / "cache"))
    config = on_one(node.address, dense_model(tmp_path / "m.onnx", 4000, 4000))
    with pytest.raises(ClusterError, match=r"need \d+ MB .*\(64 MB of it for weights.* is 120 MB"):
        layerline.connect(config | {"hosts": {"default": {"memory": "8GB"}}})  # The flag wins.
    assert cached_files(tmp_path / "cache") == set()


def test_a_tight_limit_takes_the_leaner_way_and_gives_the_same_result(tmp_path):
    path, x = dense_model(tmp_path / "m.onnx", 5000, 5000), {"x": np.ones((1, 5000), np.float32)}
    peaks = {}
    for memory in (240, 2000):
        with layerline.launch(
            on_one(1, path, hosts={"default": {"memory": f"{memory}MB"}})
        ) as cluster:
            assert_equal_outputs(cluster.infer(x).outputs, Whole(path)(x), atol=1e-4)
            peaks[memory] = cluster.stats()["nodes"][0]["peak_rss_mb"]
    assert peaks[240] < 240 < peaks[2000]


def test_with_little_room_frames_are_refused_and_sent_again_and_one_too_large_fails(
    processes, tmp_path
):
    sketch = Sketch()
    x = sketch.input("x", ["n", 1000])
    for _ in range(8):
        x = sketch.add("Sin", x)
    path = save(sketch.model(sketch.add("ReduceMax", x, name="y")), tmp_path / "m.onnx")
    rows = [2000] * 30 + [60_000, 2000]
    frames = ({"x": np.full((count, 1000), n / 40, np.float32)} for n, count in enumerate(rows))
    with layerline.connect(
        on_one(processes.node("--memory", "150MB").address, path), window=30
    ) as cluster:
        *fitting, large, last = cluster.map(frames)
        assert cluster.stats()["replayed"] > 0
    assert "this one alone is larger" in large.error
    for result in (*fitting, last):
        assert_equal_outputs(
            result.outputs, Whole(path)({"x": np.full((1, 1000), result.frame / 40, "f4")})
        )


def test_after_a_cut_is_moved_only_the_weights_that_changed_sides_travel(processes, tmp_path):
    path = dense_model(tmp_path / "m.onnx", 100, 200, 300, 400)
    folders = [tmp_path / "front", tmp_path / "back"]
    front, back = (processes.node(LAYERLINE_CACHE=str(folder)).address for folder in folders)

    def weights_received(until):
        before = [{(f, f.stat().st_ino) for f in cached_files(folder)} for folder in folders]
        roles = {"front": {"until": until, "nodes": front}, "back": {"nodes": back}}
        layerline.connect({"model": str(path), "roles": roles}).close()
        after = [{(f, f.stat().st_ino) for f in cached_files(folder)} for folder in folders]
        sizes = [
            [f.stat().st_size for f, _ in new - old] for old, new in zip(before, after, strict=True)
        ]
        return [sorted(size // 4 for size in each if size > 16_000) for each in sizes]

    assert weights_received("fc1") == [[100 * 200], [200 * 300, 300 * 400]]
    assert weights_received("fc2") == [[200 * 300], []]
    assert weights_received("fc1") == [[], []]


def test_the_least_recently_used_slice_leaves_a_full_cache(processes, tmp_path):
    node = processes.node("--cache-size", "2.5MB", LAYERLINE_CACHE=str(tmp_path / "cache"))
    widths = {"a": 500, "b": 501, "c": 502, "too large": 2000}
    models = {name: dense_model(tmp_path / f"{name}.onnx", 500, n) for name, n in widths.items()}
    for name in "abac":
        layerline.connect(on_one(node.address, models[name])).close()
        node.log.wait_for("left", times=len(node.log.wait_for("came from")))
    kept = {file.stat().st_size // 2000 for file in cached_files(tmp_path / "cache")}
    assert kept >= {widths["a"], widths["c"]}
    assert widths["b"] not in kept
    with pytest.raises(ClusterError, match=r"take 4.0 MB, but its cache may hold 2.5 MB"):
        layerline.connect(on_one(node.address, models["too large"]))


def test_a_full_disk_is_named_and_leaves_no_broken_file(processes, tmp_path, small_model):
    # A limit on file size fails a write just as a full disk does, and needs no root.
    limited = ["sh", "-c", 'ulimit -f 20; exec "$@"', "sh"]
    folder = tmp_path / "cache"
    node = processes.start(
        "node", "--listen", "127.0.0.1:0", prefix=limited, LAYERLINE_CACHE=str(folder)
    )
    with pytest.raises(ClusterError, match=r"cannot write to the cache .* Make room there"):
        layerline.connect(on_one(node.address, small_model))
    for file in cached_files(folder):
        assert Store(file.parent).lacking([file.name]) == []
    with layerline.connect(
        on_one(processes.node(LAYERLINE_CACHE=str(folder)).address, small_model)
    ) as cluster:
        assert cluster.infer(distinct_input(0)).outputs


def test_a_push_that_is_cut_off_too_long_or_misnamed_leaves_nothing(tmp_path):
    digest = Store(tmp_path / "other").add(b"whole file")
    store = Store(tmp_path / "cache")
    for name, data in ((digest, b"whole"), (digest, b"whole file and more"), ("../out", b"x")):
        with pytest.raises(StoreError), store.receiving(name, 10) as file:
            file.write(data)
    assert cached_files(tmp_path) == {tmp_path / "other" / digest}


def test_what_a_killed_push_left_behind_is_cleared_away(tmp_path):
    for name in ("old.partial", "growing.partial"):
        (tmp_path / name).write_bytes(b"x")
    os.utime(tmp_path / "old.partial", (0, 0))
    Store(tmp_path).trim(limit=0, keep={})
    assert cached_files(tmp_path) == {tmp_path / "growing.partial"}


def test_a_node_takes_no_file_that_no_assignment_names(nodes):
    async def push():
        async with calling(Address(nodes[0]), None) as stub:
            call = stub.push(iter([wire.FilePiece(digest="0" * 64, data=b"x")]))
            return await call.details()

    assert "no assignment names" in blocking.run(push())


def reading(location, where):
    """A graph that would hand back a file's content, from one of the places that can name it."""
    tensor = onnx.TensorProto(name="w", data_type=2, dims=[4], data_location=1)
    tensor.external_data.add(key="location", value=location)
    model = Sketch().model("w")
    constant = onnx.helper.make_node("Constant", [], ["w"], value=tensor)
    if where == "initializer":
        model.graph.initializer.append(tensor)
    elif where == "sparse":
        model.graph.sparse_initializer.add().indices.CopyFrom(tensor)
    elif where == "body":
        model.graph.node.add().attribute.add().g.node.append(constant)
    else:
        model.functions.add().node.append(constant)
    return model.SerializeToString()


@pytest.mark.parametrize("where", ["initializer", "sparse", "body", "function"])
def test_a_slice_may_name_only_its_own_files(where):
    check_file_names(reading("mine", where), {"mine"})
    for location in ("../secret", "/secret", "other", "mine/../../secret"):
        with pytest.raises(ClusterError, match="not one of its files"):
            check_file_names(reading(location, where), {"mine"})


def test_a_real_node_refuses_such_a_slice_and_lives_on(nodes):
    graph = reading("../secret", "initializer")
    store = Store(cache_folder("slices"))
    digest = store.add(graph)
    (store.folder.parent / "secret").write_bytes(b"mine")

    async def assign(name):
        part = wire.Part(slice=wire.Slice(graph=name))
        assignment = wire.Assignment(parts=[part], file_sizes={name: len(graph)})
        replies = asyncio.Queue()
        async with open_link(Address(nodes[0]), None, "test", from_initializer=True) as link:
            link.outbox.send(wire.Message(assignment=assignment))
            return (await link.run(replies.put_nowait, replies.get())).prepared.error

    assert "'../secret', which is not one of its files" in blocking.run(assign(digest))
    assert "not a SHA-256 hash" in blocking.run(assign("../secret"))


def test_a_file_that_rots_on_a_running_nodes_disk_is_fetched_again(
    processes, tmp_path, small_model
):
    config = on_one(processes.node(LAYERLINE_CACHE=str(tmp_path / "cache")).address, small_model)
    layerline.connect(config).close()
    for file in cached_files(tmp_path / "cache"):
        status = file.stat()
        file.write_bytes(bytes(status.st_size))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with layerline.connect(config) as cluster:
        inputs = distinct_input(0)
        assert_equal_outputs(cluster.infer(inputs).outputs, Whole(small_model)(inputs))


def test_a_shards_own_tensors_count_towards_its_memory(tmp_path):
    sketch = Sketch()
    y = sketch.add("Conv", sketch.input("x", ["n", 1, 100, 100]), sketch.normal(64, 1, 1, 1))
    path = save(sketch.model(sketch.add("Relu", y)), tmp_path / "m.onnx")
    parts = compiled(path, {"conv": {"shards": 2}}).deployment.parts
    assert [part.working_bytes for part in parts] == [2 * 32 * 100 * 100 * 4] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="It is about glibc's heap.")
def test_copies_of_weights_do_not_pile_up_while_a_used_node_loads_a_slice(processes, tmp_path):
    def convolutions(count, channels):
        sketch = Sketch(count)
        x = sketch.input("x", [1, channels, 4, 4])
        for _ in range(count):
            weight = sketch.normal(channels, channels, 3, 3, fan_in=9 * channels)
            x = sketch.add("Conv", x, weight, pads=[1] * 4)
        return save(sketch.model(x), tmp_path / f"{count}.onnx")

    node = processes.node()
    with layerline.connect(on_one(node.address, convolutions(1, 512))):
        pass
    node.log.wait_for("left")
    before = psutil.Process(node.process.pid).memory_info().rss / 1e6
    with layerline.connect(on_one(node.address, convolutions(24, 256))) as cluster:
        peak = cluster.stats()["nodes"][0]["peak_rss_mb"]
    weights = 24 * 256 * 256 * 9 * 4 / 1e6
    assert peak - before < 1.7 * weights
