"""The benchmarks' data: synthetic rows of any shape, and the public sets."""

import os
from pathlib import Path

import numpy as np

from fastelm.cli.benchmark.workloads import make_synthetic as make_synthetic

DATA_DIRECTORY = Path(os.environ.get("FASTELM_DATA", Path(__file__).parents[3] / "shared" / "data"))

# name: (rows, features, hidden nodes)
SHAPES = {
    "small": (800, 5, 50),
    "medium": (20_000, 20, 100),
    "tall": (200_000, 8, 50),
    "big": (100_000, 20, 500),
    "wide": (20_000, 200, 200),
}


def list_data_files(task):
    """Return the files of the public "regression" or "classification" sets."""
    directory = DATA_DIRECTORY / task
    if not directory.is_dir():
        raise SystemExit(f"{directory} does not exist: set FASTELM_DATA to the data directory")
    return sorted(directory.iterdir())


def load_classification_sets():
    """Yield (name, data frame, labels) for each classification set, with text and missing cells."""
    import pandas as pd

    for path in list_data_files("classification"):
        frame = pd.read_csv(path)
        yield path.name.split(".")[0], frame.drop(columns="target"), frame["target"].to_numpy()


def load_public_sets():
    """Yield (name, X, y) for each regression set, in ascending order of row count."""
    tables = {
        path.name.split(".")[0]: np.loadtxt(path, delimiter=",", skiprows=1)
        for path in list_data_files("regression")
    }
    for name in sorted(tables, key=lambda name: (len(tables[name]), name)):
        yield name, np.ascontiguousarray(tables[name][:, :-1]), tables[name][:, -1].copy()
