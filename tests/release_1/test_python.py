"""The Python API: its names, where they are imported from, and how they are called."""

import dataclasses
import inspect
from concurrent.futures import Future
from importlib import import_module

import numpy as np
import pytest
from PIL import Image

import layerline

from .comparison import assert_kept, recorded, types_of
from .reference import PICTURES, TINY, inputs_of

MODULES = ("layerline", "layerline.api", "layerline.errors", "layerline.results.result")
HOP = ("role", "address", "transfer_ms", "queue_ms", "codec_ms", "compute_ms", "batch", "bytes_out")
# Fields of a Result that the manual leaves out, and that only the product itself has a use for.
INTERNAL = {"scoring", "sent_s", "spans", "load", "position_s", "deployment", "nodes_crashed"}


def signature(function):
    described = {}
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if name not in INTERNAL:
            described[name] = facts = {"kind": parameter.kind.name}
            if parameter.kind is not parameter.KEYWORD_ONLY:
                facts["position"] = position
            if parameter.default is not parameter.empty:
                facts["default"] = repr(parameter.default)
    return described


def describe(thing):
    if inspect.isfunction(thing):
        return {"parameters": signature(thing)}
    if issubclass(thing, Exception):
        return {"bases": {base.__name__ for base in thing.__mro__}, "exit_code": thing.exit_code}
    if issubclass(thing, tuple):
        return {"fields": list(thing._fields)}  # Callers unpack them, so none may be added.
    names = [name for name in dir(thing) if name[0] != "_" or name in ("__enter__", "__exit__")]
    members = {name: getattr(thing, name) for name in names if name not in INTERNAL}
    methods = {name: member for name, member in members.items() if inspect.isfunction(member)}
    described = {
        "methods": {name: signature(method) for name, method in methods.items()},
        "attributes": members.keys() - methods.keys(),
    }
    if dataclasses.is_dataclass(thing):
        described["attributes"] |= {field.name for field in dataclasses.fields(thing)} - INTERNAL
        described["parameters"] = signature(thing)
    return described


def public_names():
    errors = vars(layerline.errors).items()
    return {name: getattr(layerline, name) for name in layerline.__all__} | {
        name: error
        for name, error in errors
        if inspect.isclass(error) and issubclass(error, layerline.LayerlineError)
    }


def test_each_name_keeps_its_modules_and_its_form():
    def modules_with(name, thing):
        return {module for module in MODULES if getattr(import_module(module), name, 0) is thing}

    today = {}
    for name, thing in public_names().items():
        modules = modules_with(name, thing)
        if name in ("Result", "ConfigError", "FrameError"):  # Others only happen to import these.
            modules &= {"layerline", "layerline.errors" if "Error" in name else MODULES[-1]}
        today[name] = {"modules": modules, **describe(thing)}
    assert_kept("python", today | {"__all__": set(layerline.__all__)})


def test_no_call_needs_an_argument_that_it_did_not_need():
    calls = []
    for name, thing in public_names().items():
        then = recorded("python").get(name, {})
        calls += [(thing, then["parameters"])] if "parameters" in then else []
        calls += [(getattr(thing, m), known) for m, known in then.get("methods", {}).items()]
    assert len(calls) > 10
    for function, known in calls:
        inspect.signature(function).bind(
            **{name: None for name, facts in known.items() if facts["kind"] != "VAR_POSITIONAL"}
        )


def test_a_program_for_release_1_gets_the_same_answers(stored, pair):
    roles = {"front": {"until": "flatten", "nodes": pair[:1]}, "back": {"nodes": pair[1:]}}
    config = TINY | {"labels": "labels.txt", "roles": roles}
    picture = Image.open(PICTURES[0])
    frames = [PICTURES[0], stored / PICTURES[0], picture, np.array(picture), inputs_of(PICTURES[0])]
    with layerline.connect(config, window=2, wait=60) as cluster:
        results = list(cluster.map([*frames, "absent.png"]))
        future = cluster.submit(PICTURES[1])
        assert isinstance(future, Future)
        result = future.result()
        with pytest.raises(layerline.FrameError):
            cluster.infer("absent.png")
        with pytest.raises(layerline.ConfigError):
            _ = result.detections
        stats = cluster.stats()
        cluster.apply(config | {"roles": {"whole": {"nodes": pair[:1]}}})
        after = cluster.infer(PICTURES[1])
        changes = cluster.stats()["changes"]
    assert_kept(
        "program",
        {
            "map": [[each.frame, each.error is None and each.top(1)] for each in results],
            "source": result.source,
            "top": result.top(),
            "outputs": {name: array.tolist() for name, array in result.outputs.items()},
            "has_detections": result.has_detections,
            "times": types_of([result.latency_ms, result.return_ms]),
            "hops": [types_of({key: getattr(hop, key) for key in HOP}) for hop in result.hops],
            "stats": types_of(stats),
            "applied": [changes, [hop.role for hop in after.hops], after.top(1)],
        },
    )


def test_a_detector_gives_the_same_boxes(stored, pair):
    config = {"model": "patches.onnx", "roles": {"whole": {"nodes": pair[:1]}}}
    found = {}
    for options in ({}, {"min_score": 0.7}, {"classes": ["blue patch"]}):
        with layerline.connect(config, **options) as cluster:
            found[str(options)] = cluster.infer("scenes/a.png").detections
    assert_kept("detections", found)
