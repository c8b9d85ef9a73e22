"""One hop on loopback: a tensor goes to another process, and a few bytes come back.

Run as `hop.py [KEY]`, it is the far end of the bare gRPC stream.
"""

import asyncio
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import grpc
import numpy as np

import layerline
from layerline.core.values import Address
from layerline.initializer import blocking
from layerline.proto.channels import SERVICE, add_port, new_server, open_stub
from layerline.proto.keys import read_key
from support.graphs import Sketch, save

CALLS = 30

Timer = Callable[[int], float]
"""The median milliseconds of a hop with this many bytes."""


@contextmanager
def bare_stream(key: Path | None) -> Iterator[Timer]:
    """No protobuf, no thread and no copy: bytes on a stream with Layerline's own options."""

    async def timed(size: int) -> float:
        payload, times = np.random.default_rng(0).bytes(size), []
        async with open_stub(address, read_key(key)) as stub:
            stream = stub.connect()
            for _ in range(CALLS):
                started = time.perf_counter()
                await stream.write(payload)
                assert await stream.read() == payload[:4]
                times.append(time.perf_counter() - started)
        return median(times) * 1000

    command = [sys.executable, "-P", __file__, *([key] if key else [])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        address = server.stdout.readline().decode().strip()
        yield lambda size: blocking.run(timed(size))


@contextmanager
def layerline_node(key: Path | None, folder: Path) -> Iterator[Timer]:
    """Timed from the sending to the result, through a slice that gives back one number."""

    def timed(size: int) -> float:
        frame = {"x": np.random.default_rng(0).random(size // 4, np.float32)}
        results = [cluster.infer(frame) for _ in range(CALLS)]
        assert all(result.outputs["first_out"] == frame["x"][0] for result in results)
        return median(result.latency_ms for result in results)

    sketch = Sketch()
    first = sketch.add("Gather", sketch.input("x", ["n"]), np.array(0), name="first")
    model = save(sketch.model(first), folder / "first.onnx")
    config = {"model": str(model), "roles": {"only": {"nodes": 1}}}
    with ExitStack() as resources:
        config["hosts"] = {"default": {"threads": 1}}
        cluster = resources.enter_context(layerline.launch(config, key=key))
        yield timed


async def _serve(key: Path | None) -> None:
    async def answer(_: AsyncIterator[bytes], context: Any) -> None:
        while (payload := await context.read()) is not grpc.aio.EOF:
            await context.write(payload[:4])

    server, calls = new_server(), {"Connect": grpc.stream_stream_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, calls)])
    port = add_port(server, Address("127.0.0.1:0"), read_key(key))
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(None)


if __name__ == "__main__":
    blocking.run(_serve(Path(sys.argv[1]) if sys.argv[1:] else None))
