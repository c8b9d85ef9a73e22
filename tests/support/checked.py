"""Watching a cluster under load, with each result checked."""

import threading
import time
from itertools import count, takewhile

from layerline.core.values import Address
from layerline.initializer import blocking
from layerline.initializer.nodes.probe import probe

from .graphs import Sketch, Whole, assert_equal_outputs, distinct_input
from .processes import PATIENCE_S


def heavy_classifier():
    """It takes `distinct_input`s. Its layers fc1 to fc4 have 36 MB of weights each."""
    sketch = Sketch()
    x = sketch.add("Flatten", sketch.input("input", ["batch", 3, 16, 16]), name="flatten")
    x = sketch.add("Relu", sketch.dense(x, 768, 3000, "fc0"))
    for number in range(1, 5):
        x = sketch.add("Relu", sketch.dense(x, 3000, 3000, f"fc{number}"))
    return sketch.model(sketch.dense(x, 3000, 10, "fc5"))


def described(address):
    [answer] = blocking.run(probe([Address(address)], None))
    return answer.description


def eventually(holds):
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Load:
    """Keeps a cluster's window full from a thread. Leaving it checks that no frame went wrong."""

    def __init__(self, cluster, model):
        self.frames = 0
        self._latest = set()
        self._error = None
        self._is_wanted = True
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, args=[cluster, Whole(model)], daemon=True)

    def _run(self, cluster, whole):
        numbers = takewhile(lambda _: self._is_wanted, count())
        try:
            for result in cluster.map(map(distinct_input, numbers)):
                assert (result.frame, result.error) == (self.frames, None)
                assert_equal_outputs(result.outputs, whole(distinct_input(self.frames)))
                with self._changed:
                    self.frames += 1
                    self._latest = {(hop.role, hop.address) for hop in result.hops}
                    self._changed.notify_all()
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def wait_until(self, holds):
        """`holds` gets the roles and addresses that the latest frame passed."""
        with self._changed:
            came = self._changed.wait_for(
                lambda: self._error or holds(self._latest), 2 * PATIENCE_S
            )
            if self._error:
                raise self._error
            assert came, self._latest

    def go_on(self, frames=40):
        wanted = self.frames + frames
        self.wait_until(lambda _: self.frames >= wanted)

    def wait_for_route(self, **route):
        self.wait_until(lambda latest: latest == set(route.items()))

    def wait_for_use_of(self, address):
        self.wait_until(lambda latest: address in (at for _, at in latest))

    def __enter__(self):
        self._thread.start()
        self.go_on()
        return self

    def __exit__(self, failure, *_):
        self._is_wanted = False
        if not failure:
            self._thread.join(PATIENCE_S)
            self.wait_until(lambda _: True)
            assert not self._thread.is_alive()
