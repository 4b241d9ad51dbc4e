"""Selection and orientation of the variables of a .mat file."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import fastelm

VALUES = np.random.default_rng(0).normal(size=(30, 5))
X, Y, y = VALUES[:, :3], VALUES[:, 3:], VALUES[:, 4:]


@pytest.mark.parametrize(
    ("variables", "arguments"),
    [
        ({"data": np.hstack([X, y]), "version": 2}, []),
        ({"data": np.hstack([X, y]).T}, ["--variable", "data'"]),
        ({"output": y.T, "input": X.T, "W": np.eye(2)}, []),
        ({"octane": y, "NIR": X}, []),
        ({"X": scipy.sparse.csc_array(X), "y": y}, []),
        ({"trial": {"P": X.T, "T": y.T}}, []),
        ({"a": X[:, :2], "b": X[:, 2], "c": y}, [f"--variable={name}" for name in "abc"]),
    ],
)
def test_inputs_and_target_are_selected(variables, arguments, read):
    savemat("t.mat", variables)
    table = read("t.mat", *arguments)
    assert_array_equal(table.X, X)
    assert_array_equal(table.y, y.ravel())


def test_target_matrix_never_gives_features(read):
    savemat("t.mat", {"P": X.T, "T": Y.T})
    assert_array_equal(read("t.mat").y, Y)
    table = read("t.mat", "--target", "T2")
    assert (table.features, table.excluded) == (["P1", "P2", "P3"], {"T1": "another target"})


def test_more_features_than_samples(read):
    savemat("t.mat", {"X": np.tile(X, 20), "y": y})
    assert read("t.mat").X.shape == (30, 60)


@pytest.mark.parametrize("dtype", [object, str])
def test_text_labels(dtype, read):
    labels = np.array(["setosa", "iris"] * 15, dtype)
    savemat("t.mat", {"meas": X, "species": labels})
    assert_array_equal(read("t.mat", "--task", "classify").y, labels)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"train": VALUES, "test": VALUES[:9]}, r"train \(30 x 5\), test \(9 x 5\).*`variables`"),
        ({"X": X, "y": y[:20]}, "different numbers of samples"),
        ({"X": VALUES[:5], "y": y[:5].T}, "square matrix of unknown orientation"),
        ({"cube": np.ones((2, 3, 4))}, "no matrix"),
    ],
)
def test_ambiguous_variables_are_rejected(variables, cause, read):
    savemat("t.mat", variables)
    with pytest.raises(ValueError, match=cause):
        read("t.mat")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400), r"v7\.3.*'-v7'"),
        (b"a,b\n1,2\n" * 30, "not a complete MATLAB file"),
        (b"", "not a complete MATLAB file"),
    ],
    ids=["hdf5", "text", "empty"],
)
def test_unreadable_files_are_rejected(content, cause, read):
    Path("t.mat").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read("t.mat")


@pytest.mark.parametrize("variables", [{"new": X}, {"new": X.T}, {"X": X.T, "y": y}, {"x": X[:1]}])
def test_prediction_from_either_orientation(variables, cli):
    savemat("t.mat", {"X": X, "y": y})
    savemat("new.mat", variables)
    cli("fit", "t.mat", "--model", "elm", "-o", "m")
    predicted = pd.read_csv(io.StringIO(cli("predict", "m", "new.mat").out))["prediction"]
    assert_allclose(predicted, fastelm.load("m").predict(X)[: 1 if "x" in variables else None])
