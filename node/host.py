"""What this process may use of its machine, and what it has used."""

import ctypes
import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def cores() -> int:
    """Physical cores, or fewer where affinity or a container's CPU quota allows fewer."""
    count = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if sys.platform == "linux":
        count = min(count, len(os.sched_getaffinity(0)), *map(math.ceil, _cpu_quotas()))
    return count


def rss() -> int:
    return psutil.Process().memory_info().rss


def available_memory() -> int:
    return psutil.virtual_memory().available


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


def _cpu_quotas() -> list[float]:
    """In cores, of our control groups and of those above them."""
    quotas = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                folder = Path("/sys/fs/cgroup", controllers, level)
                with suppress(OSError, ValueError):
                    quota, period = " ".join((folder / name).read_text() for name in files).split()
                    quotas.append(int(quota) / int(period))
    return [quota for quota in quotas if quota > 0]
