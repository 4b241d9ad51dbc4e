"""The CPU and memory limits of this process's Linux control groups, version 1 or 2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MEMBERSHIP_FILE = Path("/proc/self/cgroup")
MOUNT_POINT = Path("/sys/fs/cgroup")


def iterate_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's group and of its ancestors, whose limits apply too.

    Inside a container, only the root may exist.
    """
    with suppress(OSError):
        for line in MEMBERSHIP_FILE.read_text("utf-8", "surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(path.lstrip("/"))
                yield from (MOUNT_POINT / controllers / part for part in (group, *group.parents))


def read_numbers(directory: Path, *file_names: str) -> list[int]:
    """Return the numbers in the files; none if a file is absent or holds "max" (no limit)."""
    with suppress(OSError, ValueError):
        return [
            int(word) for name in file_names for word in (directory / name).read_bytes().split()
        ]
    return []


def read_memory_limit() -> float:
    """Return the memory limit in bytes, or infinity."""
    limits: list[float] = [math.inf]
    for directory in iterate_directories("memory"):
        limits += read_numbers(directory, "memory.max")
        limits += read_numbers(directory, "memory.limit_in_bytes")
    return min(limits)


def read_cpu_limit() -> float:
    """Return the CPU quota, rounded up to whole cores, or infinity."""
    limits = [math.inf]
    for directory in iterate_directories("cpu"):
        for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match read_numbers(directory, *file_names):
                case [quota, period] if quota > 0:
                    limits.append(math.ceil(quota / period))
    return min(limits)
