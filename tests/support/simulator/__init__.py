"""A whole cluster in one thread, on simulated time, repeatable from a seed.

Every rule is the product's own: initializer/schedule/, node/schedule/ and node/run.py, with the
protocol's real messages. Only what surrounds them is simulated:

    clock.py         time, and processes that freeze or die
    network.py       links that delay, break and are made anew
    engine.py        slices, whose outputs tell what they were made from
    node.py          a node's connections and its two workers
    initializer.py   an initializer's connections, timers and changes of deployment
    reader.py        a source of frames, and the consumer of their results

scenario.py draws the cluster and its frames, mishaps.py breaks things, and referee.py judges.
sequences/ has the counterparts of those for a language model, on the same nodes and network.
To study a seed that fails, call `simulate(seed)` under a debugger.
"""

from .referee import Violation
from .run import simulate

__all__ = ["Violation", "simulate"]
