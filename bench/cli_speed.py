"""Wall time of the commands, each in a new process on a warm kernel cache.

python -m bench.cli_speed          # the best of three runs of each
python -m bench.cli_speed --huge   # one fit of a 4 GB file, with its private memory (Linux)
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

FEATURE_COUNT, HUGE_FEATURE_COUNT, HUGE_BLOCK_COUNT, BLOCK_ROW_COUNT = 10, 20, 24, 1_000_000
FASTELM = ["-m", "fastelm"]
IMPORT_SCRIPT = (  # the command also avoids garbage collection
    "import gc; gc.disable(); "
    "import fastelm.cli.summary, fastelm.export.model_file, fastelm.models.pso_elm; gc.freeze()"
)
COPY_SCRIPT = (
    "import sys, pyarrow.parquet as pq; pq.write_table(pq.read_table(sys.argv[1]), sys.argv[2])"
)


def make_table(row_count, feature_count=FEATURE_COUNT, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (feature_count, row_count))
    y = np.sin(2 * x[0]) + x[1] * x[2] + rng.normal(0, 0.1, row_count)
    return pa.table({f"x{index}": column for index, column in enumerate(x)} | {"y": y})


def measure_process(*arguments):
    """Return the wall time in seconds, and the peak private memory in MB."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"failed: {arguments}")
    return time.perf_counter() - start, peak / 1e6


def print_measurement(label, *arguments, repeat_count=3):
    seconds, megabytes = min(measure_process(*arguments) for _ in range(repeat_count))
    print(f"{label:<52}{seconds:7.2f} s{megabytes:7.0f} MB", flush=True)
    return seconds


def measure_commands(directory):
    small, tall_csv, tall = (directory / name for name in ("small.csv", "tall.csv", "tall.parquet"))
    model, output, table = directory / "model", directory / "output.parquet", make_table(2_000_000)
    pyarrow.csv.write_csv(table[:1000], small)
    pyarrow.csv.write_csv(table[:1_000_000], tall_csv)
    pq.write_table(table, tall)

    print_measurement("--help", *FASTELM, "--help")
    imports = print_measurement("the imports of fit alone", "-c", IMPORT_SCRIPT)
    fit = print_measurement("fit, 1,000 CSV rows", *FASTELM, "fit", small, "-o", model)
    print_measurement("predict, 1,000 CSV rows", *FASTELM, "predict", model, small, repeat_count=7)
    copy = print_measurement(
        "PyArrow reads and writes 2,000,000 Parquet rows", "-c", COPY_SCRIPT, tall, output
    )
    predict = print_measurement(
        "predict, 2,000,000 Parquet rows", *FASTELM, "predict", model, tall, "-o", output
    )
    print_measurement("predict, 1,000,000 CSV rows", *FASTELM, "predict", model, tall_csv)
    print_measurement("fit, 1,000,000 CSV rows", *FASTELM, "fit", tall_csv, repeat_count=1)
    print(f"fit takes {fit - imports:.2f} s more than its imports (target: 0.7 s)")
    print(f"predict takes {predict / copy:.2f} times as long as the copy (target: 2)")


def measure_huge_fit(directory, file_format):
    path = directory / f"huge.{file_format}"
    blocks = (
        make_table(BLOCK_ROW_COUNT, HUGE_FEATURE_COUNT, seed) for seed in range(HUGE_BLOCK_COUNT)
    )
    if file_format == "npy":
        shape = (HUGE_BLOCK_COUNT * BLOCK_ROW_COUNT, HUGE_FEATURE_COUNT + 1)
        array = np.lib.format.open_memmap(path, "w+", np.float64, shape)
        for part, block in zip(np.split(array, HUGE_BLOCK_COUNT), blocks, strict=True):
            part[:] = np.column_stack(block.columns)
    else:
        schema = make_table(1, HUGE_FEATURE_COUNT).schema
        with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for block in blocks:
                writer.write_table(block)
    print_measurement(
        f"fit, {path.stat().st_size / 1e9:.1f} GB of {file_format}",
        *FASTELM,
        "fit",
        path,
        repeat_count=1,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--huge", nargs="?", const="parquet", choices=["parquet", "npy"])
    file_format = parser.parse_args().huge
    with tempfile.TemporaryDirectory() as name:
        measure_huge_fit(Path(name), file_format) if file_format else measure_commands(Path(name))
