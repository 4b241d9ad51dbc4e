"""A disk cache for compiled kernels.

Numba's `cache=True` misses edits to callees in other files, ignores compile flags, raises at
import without a writable directory, shares an index between processes without a lock, and loads
corrupt machine code. Here each compiled signature is one checksummed file, in a directory that is
named after a digest of the source and the compiler.
"""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import llvmlite
import numba

from fastelm.files import open_atomic_writer
from fastelm.kernels.numba_compat import OverloadCache, user_cache_dir

CHECKSUM_SIZE = hashlib.sha256().digest_size
# A build is deleted after a month without use, or after an hour if it is not among the latest.
MAX_IDLE_SECONDS, MAX_SURPLUS_IDLE_SECONDS, RETAINED_BUILD_COUNT = 30 * 86_400, 3_600, 4


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def iterate_source_digests(directory: Traversable) -> Iterator[tuple[str, str]]:
    """Yield the name and digest of each source file under `directory`, which may be in a zip."""
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.name, hashlib.sha256(entry.read_bytes()).hexdigest()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from iterate_source_digests(entry)


# Computed at import, so that a later edit cannot change the key of code that is already loaded.
BUILD_ID = compute_digest(
    list(iterate_source_digests(resources.files("fastelm.kernels"))),
    (sys.version, numba.__version__, llvmlite.__version__),
    (numba.config.BOUNDSCHECK, numba.config.OPT, numba.config.DEBUGINFO_DEFAULT),
)


@cache
def get_cache_directories() -> list[Path]:
    """Return this build's directories by priority. None is world-writable: they hold code."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "fastelm", BUILD_ID)]
    roots = [Path(__file__).parents[1] / "__pycache__", Path(user_cache_dir("fastelm", False))]
    return [root / BUILD_ID for root in roots if root.is_absolute()]


@cache
def record_use(directory: Path) -> None:
    """Set a build's modification time, once in each process."""
    with suppress(OSError):
        os.utime(directory)


@cache
def prune_builds(root: Path) -> None:
    """Delete unused builds under `root`. A process that still needs one compiles it again."""
    with suppress(OSError):
        builds = root.glob("[0-9a-f]" * len(BUILD_ID) + "/")
        idle_times = sorted((time.time() - build.stat().st_mtime, build) for build in builds)
        for rank, (idle_seconds, build) in enumerate(idle_times):
            is_surplus = rank >= RETAINED_BUILD_COUNT
            if idle_seconds > (MAX_SURPLUS_IDLE_SECONDS if is_surplus else MAX_IDLE_SECONDS):
                shutil.rmtree(build, ignore_errors=True)


class KernelCache(OverloadCache):
    """The cache files of one function. Each holds a SHA-256 checksum, then the payload."""

    def get_paths(self, key: str) -> list[Path]:
        file_name = f"{self.module}.{self.name}-{compute_digest(key)}.nbc"
        return [directory / file_name for directory in get_cache_directories()]

    def read_entry(self, key: str) -> bytes | None:
        for path in self.get_paths(key):
            with suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:CHECKSUM_SIZE], content[CHECKSUM_SIZE:]
                if hashlib.sha256(payload).digest() == checksum:
                    record_use(path.parent)
                    return payload
        return None

    def write_entry(self, key: str, payload: bytes) -> None:
        for path in self.get_paths(key):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with open_atomic_writer(path) as file:
                    file.write(hashlib.sha256(payload).digest() + payload)
                prune_builds(path.parent.parent)
                return
