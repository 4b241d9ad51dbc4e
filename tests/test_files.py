"""Atomic output onto regular files, FIFOs and descriptors."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fastelm.files import open_atomic_writer

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs FIFOs, owners and signals")


def write_bytes(path, content=b"new"):
    with open_atomic_writer(path) as file:
        file.write(content)


def run_script(script, *arguments, **options):
    script = f"import os, signal, sys\nfrom fastelm.files import open_atomic_writer\n{script}"
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], timeout=60, **options)


def test_replacement_keeps_permissions_and_links(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write_bytes(link)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", 0o600)
    assert link.is_symlink()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_replacement_keeps_the_owner(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can create another user's file")
    (path := tmp_path / "file").touch()
    os.chown(path, 1234, 5678)
    write_bytes(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_fifo_is_written_through(tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    with ThreadPoolExecutor() as executor:
        future = executor.submit(write_bytes, path)  # also shows that any thread can write
        assert path.read_bytes() == b"new"
        future.result()
    assert path.is_fifo()


def test_redirected_descriptor_is_appended_to(tmp_path):
    (path := tmp_path / "log").write_bytes(b"old ")
    with path.open("ab") as log:
        write_bytes(f"/dev/fd/{log.fileno()}")
    assert path.read_bytes() == b"old new"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_termination_leaves_only_the_old_file(name, tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    script = f"""
signal.signal(signal.{name}, signal.SIG_DFL)
with open_atomic_writer(sys.argv[1]) as file:
    file.write(b"new")
    signal.raise_signal(signal.{name})
"""
    assert run_script(script, path).returncode == -getattr(signal, name)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_host_signal_handler_is_kept(tmp_path):
    previous_handler = signal.signal(signal.SIGTERM, print)
    try:
        with open_atomic_writer(tmp_path / "file"):
            assert signal.getsignal(signal.SIGTERM) is print
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def test_error_names_the_destination(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/file"):
        write_bytes(tmp_path / "absent/file")
