import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import layerline
from layerline.cluster.load import load_config
from layerline.engine.base import EngineError, EngineSpec
from layerline.errors import ClusterError
from layerline.initializer.nodes.assignments import assignments, place
from layerline.node import slices
from support.checked import described
from support.graphs import Whole, assert_equal_outputs, compiled, distinct_input
from support.processes import PATIENCE_S

ONE_THREAD = EngineSpec(threads=1)

KEEPING_EVERY_STEP = """
from layerline.node.worker import Worker
kept, submit = [], Worker.submit
Worker.submit = lambda self, step, *more: kept.append(step) or submit(self, step, *more)
"""


def test_what_still_refers_to_a_slice_does_not_stall_a_change(processes, heavy_model, caplog):
    """As the traceback of a logged error may."""
    caplog.set_level(logging.INFO, "layerline")
    a, b = (node.address for node in [processes.patched_node(KEEPING_EVERY_STEP) for _ in "ab"])
    limit = described(a).rss + 135e6  # For half of the model, and not for all of it.

    def halves(front, back):
        roles = {"front": {"until": "fc2", "nodes": front}, "back": {"nodes": back}}
        hosts = {"default": {"memory": f"{limit / 1e6:.0f}MB"}}
        return {"model": str(heavy_model), "roles": roles, "hosts": hosts}

    frame = distinct_input(0)
    with ThreadPoolExecutor() as pool, layerline.connect(halves(a, b)) as cluster:
        cluster.infer(frame)
        pool.submit(cluster.apply, halves(b, a)).result(PATIENCE_S)
        assert_equal_outputs(cluster.infer(frame).outputs, Whole(heavy_model)(frame), atol=1e-4)
        assert all(node["peak_rss_mb"] * 1e6 < limit for node in cluster.stats()["nodes"])
    assert "Pausing" in caplog.text


@pytest.fixture
def loaded(small_model):
    """Empty LoadedSlices, and a function that acquires the small model's for a lease."""
    settings = {"model": str(small_model), "roles": {"all": {"nodes": "127.0.0.1:1"}}}
    config, model = load_config(settings), compiled(small_model, settings["roles"])
    [assignment] = assignments(model, place(model.deployment, config), config).values()
    loaded = slices.LoadedSlices(model.model.store, on_unload=lambda _: None)
    return loaded, lambda lease: loaded.acquire(lease, assignment, ONE_THREAD, None)[0].runner


def test_a_slice_is_shared_until_its_last_lease_is_released(loaded):
    (loaded, acquire), first, second = loaded, slices.Lease("a/1"), slices.Lease("a/2")
    engine = acquire(first).engine
    assert acquire(second).engine is engine
    assert loaded.has_other_deployment(second)
    assert not loaded.has_other_deployment(slices.Lease("b/1"))
    loaded.release(first)
    assert not loaded.has_other_deployment(second)
    assert engine.run(distinct_input(0))
    loaded.release(second)
    assert loaded.loaded_bytes == 0
    with pytest.raises(EngineError):
        engine.run(distinct_input(0))


def test_a_lease_that_is_released_during_a_load_keeps_nothing(loaded, monkeypatch):
    (loaded, acquire), lease = loaded, slices.Lease("a/1")
    is_loading, may_end, real = threading.Event(), threading.Event(), slices.open_engine

    def slowly(*arguments, **options):
        is_loading.set()
        may_end.wait(PATIENCE_S)
        return real(*arguments, **options)

    monkeypatch.setattr(slices, "open_engine", slowly)
    with ThreadPoolExecutor() as pool:
        acquiring = pool.submit(acquire, lease)
        assert is_loading.wait(PATIENCE_S)
        loaded.release(lease)
        may_end.set()
        with pytest.raises(ClusterError, match="left"):
            acquiring.result()
    assert loaded.loaded_bytes == 0
