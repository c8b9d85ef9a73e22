"""Planting a bug in the product's own code, to show that the referee would catch it."""

import inspect
import textwrap


def plant(monkeypatch, owner, name, right, wrong):
    method, changed = getattr(owner, name), {}
    source = textwrap.dedent(inspect.getsource(method))
    assert source.count(right) == 1
    exec(source.replace(right, wrong), method.__globals__, changed)
    monkeypatch.setattr(owner, name, changed[name])
