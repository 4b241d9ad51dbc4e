"""Atomic file output: a reader, or a crash, sees the whole file or none of it."""

import os
import shutil
import signal
import stat
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NoReturn

DESCRIPTOR_PATHS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def open_atomic_writer(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file whose content goes to `path` if the block ends without an error.

    A regular file is replaced atomically and keeps its owner and permissions. A FIFO, a device or
    an open descriptor such as ``/dev/stdout`` is written through. No temporary file remains after
    an exception, SIGTERM or SIGHUP.

    Parameters
    ----------
    path : str or path-like
        Destination. A symbolic link is followed.

    Yields
    ------
    BinaryIO
        A seekable file.

    Examples
    --------
    >>> with open_atomic_writer("example.bin") as file:
    ...     byte_count = file.write(b"content")
    >>> Path("example.bin").read_bytes()
    b'content'
    """
    destination = Path(path)
    is_descriptor = str(destination.absolute()).startswith(DESCRIPTOR_PATHS)
    is_special = is_descriptor or (destination.exists() and not destination.is_file())
    open_writer = _open_pass_through if is_special else _open_replacement
    with _unwind_on_termination(), open_writer(destination) as file:
        yield file


@contextmanager
def _open_replacement(path: Path) -> Iterator[BinaryIO]:
    destination = path.resolve()
    temporary_path = destination.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary_path.open("xb") as file:
            if destination.exists():
                _copy_permissions(destination.stat(), temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(destination)
    except OSError as error:
        if error.filename == str(temporary_path):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # any user may set a group of their own; only root the owner
            os.chown(path, -1, source.st_gid)
            os.chown(path, source.st_uid, -1)
    path.chmod(stat.S_IMODE(source.st_mode))


@contextmanager
def _open_pass_through(path: Path) -> Iterator[BinaryIO]:
    """Buffer the content on disk, because ZIP writers seek and an error must write nothing."""
    with path.open("ab") as destination, tempfile.TemporaryFile() as buffer:
        yield buffer
        buffer.seek(0)
        shutil.copyfileobj(buffer, destination)


@contextmanager
def _unwind_on_termination() -> Iterator[None]:
    """Run the block's cleanup before a signal with the default action terminates the process."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [
        number
        for number in TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) is signal.SIG_DFL
    ]
    received_signals = []

    def raise_exit(number: int, _frame: object) -> NoReturn:
        received_signals.append(number)
        raise SystemExit(128 + number)

    try:
        for number in handled_signals:
            signal.signal(number, raise_exit)
        yield
    finally:
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)
        if received_signals:
            signal.raise_signal(received_signals[0])
