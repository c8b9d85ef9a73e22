"""What the gateway costs against the initializer on the same nodes, and how it bears overload.

Run it with `make bench BENCH=serving`, on a machine that is doing nothing else. It exits with
1 if a bar is missed. The clients share the machine, so they do as little as a client can.
"""

import asyncio
import json
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from itertools import cycle
from pathlib import Path
from statistics import median

import grpc
import numpy as np
import psutil

from boards.workload import write_photos
from reporting import Row, report
from support.gateway import JSON_LENGTH, Gateway, rpc_request
from support.processes import Processes

MODEL = "resnet50"
CLIENTS = 32
ROUNDS = 3
ROUND_S = 4.0
FLOOD_S = 15.0
FLAT_MB = 20
QUICK_MS = 100

Ask = Callable[[], Awaitable[bool]]
"""Whether it was answered, and not refused. Anything else raises."""


def over_http(address: str, path: str, bodies: list[bytes], header: str = "") -> Ask:
    head = f"POST {path} HTTP/1.1\r\nHost: {address}\r\n{header}Content-Length: %d\r\n\r\n".encode()
    requests, idle = cycle([head % len(body) + body for body in bodies]), []

    async def ask() -> bool:
        while idle and idle[-1][0].at_eof():  # The gateway closes those that it finds idle.
            idle.pop()[1].close()
        reader, writer = idle.pop() if idle else await asyncio.open_connection(*address.split(":"))
        writer.write(next(requests))
        answer = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"\ncontent-length: (\d+)", answer)[1]))
        await writer.drain()
        idle.append((reader, writer))
        if answer[9:12] not in (b"200", b"429"):
            raise RuntimeError(answer + body)
        return answer[9:12] == b"200"

    return ask


def over_grpc(address: str, request: bytes) -> Ask:
    channel = grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")

    async def ask() -> bool:
        try:
            await infer(request)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            return False
        return True

    return ask


def binary_request(tensor: np.ndarray) -> tuple[list[bytes], str]:
    described = {"name": "input", "datatype": "FP32", "shape": tensor.shape}
    inputs = [described | {"parameters": {"binary_data_size": tensor.nbytes}}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    return [head + tensor.tobytes()], f"{JSON_LENGTH}: {len(head)}\r\n"


async def rate_of_clients(ask: Ask) -> float:
    """Counted while all are asking, from when the pipeline has filled."""
    answered, end = [], time.perf_counter() + ROUND_S

    async def client() -> None:
        while time.perf_counter() < end or len(answered) < CLIENTS:
            if not await ask():
                raise RuntimeError(f"one of {CLIENTS} clients was refused")
            answered.append(time.perf_counter())

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    steady = answered[CLIENTS // 4 : -CLIENTS // 4]
    return (len(steady) - 1) / (steady[-1] - steady[0])


def rate_of_initializer(processes: Processes, source: str, frames: int) -> float:
    stats = processes.folder / "stats.json"
    processes.run("initializer", source, "--loop", "--frames", frames, "--stats", stats)
    fps = json.loads(stats.read_text())["fps"]
    stats.unlink()
    return fps


async def flood(name: str, ask: Ask, rate: float, gateway: psutil.Process) -> list[Row]:
    """Requests are sent on time, whether or not earlier ones have been answered."""

    async def timed() -> tuple[bool, float]:
        sent = time.perf_counter()
        return await asyncio.wait_for(ask(), 60), (time.perf_counter() - sent) * 1000

    started, asked, memory = time.perf_counter(), [], []
    while (elapsed := time.perf_counter() - started) < FLOOD_S:
        asked += [asyncio.create_task(timed()) for _ in range(int(elapsed * rate) - len(asked))]
        if elapsed > len(memory) / 4:
            memory.append(gateway.memory_info().rss / 1e6)
        await asyncio.sleep(0.005)
    outcomes = await asyncio.gather(*asked, return_exceptions=True)
    ended = [outcome for outcome in outcomes if isinstance(outcome, tuple)]
    refusals = [ms for was_answered, ms in ended if not was_answered]
    slow = float(np.percentile(refusals, 99)) if refusals else float("inf")
    _, middle, last = (float(part.max()) for part in np.array_split(memory, 3))
    lost = len(asked) - len(ended)
    return [
        Row(f"{name} at {rate:.0f} a second: answered", f"{len(ended) - len(refusals):,}"),
        Row("refused", f"{len(refusals):,}"),
        Row("neither", str(lost), "none", not lost),
        Row("99% of refusals within", f"{slow:.0f} ms", f"{QUICK_MS} ms", slow < QUICK_MS),
        Row(
            "peak RSS in the second and last thirds",
            f"{middle:.0f}, {last:.0f} MB",
            f"grows under {FLAT_MB} MB",
            last - middle < FLAT_MB,
        ),
    ]


async def measure(processes: Processes) -> list[Row]:
    (folder := processes.folder / "photos").mkdir()
    photos = [path.read_bytes() for path in write_photos(folder)]
    tensor = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    np.save(processes.folder / "tensor.npy", tensor)
    roles = {"whole": {"nodes": [node.address for node in processes.nodes(2)]}}
    processes.config({"model": MODEL, "roles": roles})
    gateway = Gateway(processes)
    message = rpc_request(MODEL, {"input": tensor}).SerializeToString()
    classify, rpc = over_http(gateway.http, "/classify", photos), over_grpc(gateway.grpc, message)
    binary = over_http(gateway.http, f"/v2/models/{MODEL}/infer", *binary_request(tensor))
    ways = {"photos": {"/classify": classify}, "tensor.npy": {"HTTP": binary, "gRPC": rpc}}

    frames = round(await rate_of_clients(classify) * ROUND_S) + CLIENTS
    rates = defaultdict(list)
    for _ in range(ROUNDS):
        for source, asks in ways.items():
            # Off the loop, which must see the gateway close the clients' idle connections.
            rate = await asyncio.to_thread(rate_of_initializer, processes, source, frames)
            rates[source].append(rate)
            for name, ask in asks.items():
                rates[name].append(await rate_of_clients(ask))
    rows = []
    for source, asks in ways.items():
        rows.append(Row(f"The initializer, on {source}", f"{median(rates[source]):.1f} frames/s"))
        for name in asks:
            ratio = median(np.divide(rates[name], rates[source]))
            what = f"{CLIENTS} clients of {name}, against that"
            rows.append(Row(what, f"{ratio:.2f}", "at least 0.9", ratio >= 0.9))
    process = psutil.Process(gateway.command.process.pid)
    for name, ask in {"/classify": classify, "gRPC": rpc}.items():
        rows += await flood(name, ask, 10 * median(rates[name]), process)
    gateway.stop()
    return rows


def main() -> int:
    with tempfile.TemporaryDirectory() as name, Processes(Path(name)) as processes:
        return report(asyncio.run(measure(processes)))


if __name__ == "__main__":
    sys.exit(main())
