"""A whole cluster in one thread, on simulated time, repeatable from a seed.

The deciding code is the product's own: Dispatcher, Router, with_spares and JoinBuffer. What
carries its decisions out is mirrored here without the I/O, and must change when the original does:

    initializer.py   initializer/traffic.py, crew.py and member.py
    reader.py        initializer/ordering.py
    node.py          node/service.py, session.py, next_hops.py and worker.py
    network.py       proto/link.py, outbox.py and liveness.py

scenario.py draws the cluster and its frames, mishaps.py breaks things, and referee.py judges.
To study a seed that fails, call `simulate(seed)` under a debugger.
"""

from .referee import Violation
from .run import simulate

__all__ = ["Violation", "simulate"]
