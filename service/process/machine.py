"""What the machine, or the container, allows."""

import ctypes
import gc
import ipaddress
import math
import os
import resource
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    shares = [
        *(numbers[0] / numbers[1] for numbers in _limits("cpu.max")),
        *(
            quota[0] / period[0]
            for quota, period in zip(
                _limits("cpu/cpu.cfs_quota_us"), _limits("cpu/cpu.cfs_period_us"), strict=False
            )
        ),
    ]
    return min([cores or 1, *map(math.ceil, shares)])


def job_memory_bytes() -> int:
    """The default for what jobs may use: three quarters of the memory."""
    limits = [*_limits("memory.max"), *_limits("memory/memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit[0] for limit in limits)]) * 3 // 4


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def calm_garbage_collector() -> None:
    """Call before the slow imports and after them. What exists by then lives on for good."""
    gc.freeze()
    gc.set_threshold(20_000)


def keep_freed_memory() -> None:
    """Have glibc keep up to 128 MB for use again, since faulting it in afresh can outlast a job."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def return_freed_memory() -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def allow_many_connections() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 10_240):  # macOS refuses its own hard limit.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            break


def _limits(name: str) -> Iterator[list[int]]:
    """The numbers in this file of our control group and its ancestors, where it sets a limit."""
    group = Path()
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
    for folder in (group, *group.parents):
        with suppress(OSError):
            words = (_CGROUPS / folder / name).read_text().split()
            if words and all(word.isdigit() for word in words):
                yield [int(word) for word in words]
