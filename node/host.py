"""What this process may use of its machine, and what it has used."""

import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGE_TENSOR = 4 * 2**20
_LARGE_WEIGHT = 128 * 2**10


def cores() -> int:
    """Physical cores, or fewer where affinity or a container's CPU quota allows fewer."""
    count = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if sys.platform == "linux":
        count = min(count, len(os.sched_getaffinity(0)), *map(math.ceil, _cpu_quotas()))
    return count


def capacity() -> str:
    """In words that change when the machine behind an address does."""
    quota = min(_cpu_quotas(), default=math.inf) if sys.platform == "linux" else math.inf
    return f"{min(cores(), quota):g} cores {psutil.virtual_memory().total / 2**30:.1f} GiB"


def rss() -> int:
    return psutil.Process().memory_info().rss


def available_memory() -> int:
    """What the host has free, or what a container's limit leaves if that is less."""
    limits = _group_figures("memory", ["memory.limit_in_bytes"], ["memory.max"])
    return min([psutil.virtual_memory().available, *(limit - rss() for [limit] in limits)])


def keep_heap_small() -> None:
    """Before any thread starts. glibc gives each a heap, and never returns the ends of those.

    It would also learn to put blocks of up to 32 MB there, which stay resident once freed.
    """
    _mallopt(_M_ARENA_MAX, 1)
    _keep_off_the_heap(_LARGE_TENSOR)


@contextmanager
def loading_weights() -> Iterator[None]:
    """The runtime copies each weight several times. Meanwhile, what it frees goes back at once."""
    _keep_off_the_heap(_LARGE_WEIGHT)
    try:
        yield
    finally:
        _keep_off_the_heap(_LARGE_TENSOR)


def return_free_memory() -> None:
    """glibc keeps what has been freed, unless it is asked not to."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def peak_rss() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":
        # Not getrusage: on Linux its figure starts at the peak of the process that started us.
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _keep_off_the_heap(size: int) -> None:
    _mallopt(_M_MMAP_THRESHOLD, size)
    _mallopt(_M_TRIM_THRESHOLD, 2 * size)


def _mallopt(parameter: int, value: int) -> None:
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(parameter, value)


def _cpu_quotas() -> list[float]:
    """In cores."""
    quotas = _group_figures("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return [quota / period for quota, period in quotas if quota > 0]


def _group_figures(controller: str, version1: list[str], version2: list[str]) -> list[list[int]]:
    """The numbers in these files, for our control group and each one above it that has any."""
    figures = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                folder = Path("/sys/fs/cgroup", controllers, level)
                with suppress(OSError, ValueError):
                    texts = [
                        (folder / name).read_text()
                        for name in (version1 if controllers else version2)
                    ]
                    figures.append([int(word) for word in " ".join(texts).split()])
    return figures
