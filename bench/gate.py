"""Compare two revisions, or two sets of dependencies, and exit with 1 on a slowdown.

Each side runs in its own process, and the two alternate on each case, so that drift in the
machine's speed cancels. The cases and the verdict are those of `fastelm bench --compare`.
"""

import argparse
import io
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from fastelm.cli.benchmark.gate import print_verdict, run_gate, start_worker

ROOT = Path(__file__).parents[1]
BENCHMARK_PACKAGE = Path("fastelm", "cli", "benchmark")


def check_out_revision(revision, directory):
    """Copy the package at `revision` ("." is the working tree), with this tree's benchmarks."""
    copy_tree = partial(shutil.copytree, ignore=shutil.ignore_patterns("__pycache__"))
    if revision == ".":
        copy_tree(ROOT / "fastelm", directory / "fastelm")
        return
    command = ["git", "archive", "--end-of-options", revision, "fastelm"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        raise ChildProcessError(f"git has no fastelm directory at revision {revision!r}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory, filter="data")
    copy_tree(ROOT / BENCHMARK_PACKAGE, directory / BENCHMARK_PACKAGE, dirs_exist_ok=True)


def prepare_side(revision, python, directory):
    """Check out `revision`, and return a function that starts a worker on it."""
    check_out_revision(revision, directory)
    environment = os.environ | {"PYTHONPATH": str(directory)}
    environment.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".benchmarks" / "kernels"))
    return partial(start_worker, python, env=environment)


def measure_paired_ratio(old, new, name, pair_count):
    """Return the median of new time over old time, for adjacent timings in alternating order."""
    ratios = []
    for pair_index in range(pair_count):
        order = (old, new) if pair_index % 2 else (new, old)
        seconds = {worker: worker.measure_case(name) for worker in order}
        ratios.append(seconds[new] / seconds[old])
    return statistics.median(ratios)


def measure_ratios(start_old, start_new, args, is_selected, attempt_index):
    pair_count = (7 if args.quick else 21) * (2 if attempt_index else 1)
    ratios = {}
    with start_old() as old, start_new() as new:
        old_names = old.list_cases()
        for name in new.list_cases():
            if name in old_names and args.only in name and is_selected(name):
                ratios[name] = measure_paired_ratio(old, new, name, pair_count)
                label = f"again: {name}" if attempt_index else name
                print(f"{label:<80}{ratios[name]:6.2f}", file=sys.stderr)
    return ratios


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gate", description=__doc__)
    add = parser.add_argument
    add("old", help='a git revision, or "." for the working tree')
    add("new", nargs="?", default=".", help="the same; default: the working tree")
    for side in ("old", "new"):
        add(f"--{side}-python", default=sys.executable, help="that side's interpreter")
    add("--quick", action="store_true", help="7 pairs of timings for each case, not 21")
    add("--limit", type=float, default=1.08, help="the time ratio above which a case fails (1.08)")
    add("--only", default="", metavar="TEXT", help="only the cases with this in their name")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        try:
            start_old = prepare_side(args.old, args.old_python, Path(directory, "old"))
            start_new = prepare_side(args.new, args.new_python, Path(directory, "new"))
            ratios, slower = run_gate(
                partial(measure_ratios, start_old, start_new, args), args.limit
            )
        except OSError as error:
            parser.error(str(error))
    if not ratios:
        parser.error(f"no case of both sides has {args.only!r} in its name")
    print_verdict(ratios, slower)
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main())
