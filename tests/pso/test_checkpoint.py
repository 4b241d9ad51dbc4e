import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastelm import PSOELMRegressor
from tests.problems import compute_rmse, make_nonlinear_data

X, y = make_nonlinear_data(700)
SAMPLES = Path(__file__).parent / "samples"


def build_interrupting_callback(step):
    def callback(progress):
        if progress.step == step:
            raise KeyboardInterrupt

    return callback


def make_format1_data(name):
    """The rows of the stored checkpoints. They are exact in binary, on any machine."""
    index = np.arange(240)
    features = np.column_stack([index * 37 % 101, index * 59 % 103, index * 17 % 107]) / 32 - 1.5
    target = features[:, 0] * features[:, 1] + features[:, 2] + index / 16
    features[7, 0] += 999_999 * (name == "ordered")  # an extreme cell, which a fit now clips
    rows = index * index % 239 if name == "duplicates" else index
    return features[rows], target[rows]


@pytest.mark.parametrize(("name", "cv"), [("ordered", 5), ("duplicates", 0.25)])
def test_format_1_checkpoint_resumes(tmp_path, name, cv):
    """Commit 977cbae wrote the files, from the same calls, interrupted at step 3."""
    path, rows, steps = shutil.copy(SAMPLES / f"{name}.npz", tmp_path), make_format1_data(name), []
    settings = {"n_particles": 4, "n_iter": 6, "cv": cv, "checkpoint": path, "random_state": 0}
    for other in ({"c1": 2}, {"cv": 4}):
        with pytest.raises(ValueError, match="other settings"):
            PSOELMRegressor(5, **settings | other).fit(*rows)
    model = PSOELMRegressor(5, **settings, callback=steps.append).fit(*rows)
    assert [progress.step for progress in steps if progress.stage == "swarm"] == [4, 5, 6]
    assert len(model.history_) == 7
    assert (np.diff(model.history_) <= 0).all()
    assert compute_rmse(model, rows[0][8:], rows[1][8:]) < 1.05 * rows[1].std()


@pytest.mark.parametrize(
    ("search", "step"),
    [("pso", 0), ("pso", 3), ("pso", 11), ("pso", 14), ("ga", 3), ("de", 3), ("gwo", 3)],
)
def test_resumed_fit_is_bitwise_identical(build_model, tmp_path, search, step):
    path, steps = tmp_path / "run", []
    settings = {"n_iter": 12, "polish": True, "precision": "float32", "search": search}
    callback = build_interrupting_callback(step)
    with pytest.raises(KeyboardInterrupt):
        build_model(**settings, checkpoint=path, callback=callback).fit(X, y)
    resumed = build_model(**settings, checkpoint=path, callback=steps.append, n_jobs=1).fit(X, y)
    expected = build_model(**settings).fit(X, y)
    assert_array_equal(resumed.predict(X), expected.predict(X))
    assert_array_equal(resumed.history_, expected.history_)
    assert steps[0].step == min(step, 12) + 1
    assert list(tmp_path.iterdir()) == [path]


def test_unseeded_fit_resumes(build_model, tmp_path):
    first, second = (build_model(checkpoint=tmp_path / "run", random_state=None) for _ in range(2))
    assert_array_equal(first.fit(X[:99], y[:99]).predict(X), second.fit(X[:99], y[:99]).predict(X))


@pytest.mark.parametrize(
    ("settings", "target_offset", "corrupt", "message"),
    [
        ({"c1": 2}, 0, bytes, "other settings"),
        ({"cv": 4}, 0, bytes, "other settings"),
        ({"search": "de"}, 0, bytes, "other settings"),
        ({"random_state": 1}, 0, bytes, "other settings"),
        ({}, 1e-9, bytes, "other data"),
        ({}, 0, lambda content: content[:-50], "is not a complete"),
        ({}, 0, lambda content: b"my notes", "is not a complete"),
        ({}, 0, lambda content: b"", "is not a complete"),
    ],
)
def test_mismatched_file_is_rejected_and_unchanged(
    build_model, tmp_path, settings, target_offset, corrupt, message
):
    path = tmp_path / "run"
    build_model(checkpoint=path).fit(X[:99], y[:99])
    path.write_bytes(content := corrupt(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        build_model(checkpoint=path, **settings).fit(X[:99], y[:99] + target_offset)
    assert path.read_bytes() == content
