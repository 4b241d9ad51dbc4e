import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit

import fastelm
from fastelm.export.model_file import ESTIMATORS
from tests.export.make_samples import (
    SAMPLE_DIRECTORY,
    SETTINGS,
    compute_outputs,
    fit_sample,
    make_rows,
)

VERSION_1_DIRECTORY = SAMPLE_DIRECTORY.parent / "v1"
X, y = make_rows()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastelm"


def save_and_load(model, path):
    fastelm.save(model, path)
    return fastelm.load(path)


def read_members(name):
    with zipfile.ZipFile(VERSION_1_DIRECTORY / f"{name}.fastelm") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    return json.loads(members.pop("model.json")), members


def write_members(path, document, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in ({"model.json": json.dumps(document)} | members).items():
            archive.writestr(name, content)


def encode_array(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("name", SETTINGS)
def test_round_trip_preserves_all_attributes(name, path):
    model = fit_sample(name)
    loaded = save_and_load(model, path)
    assert type(loaded) is type(model)
    assert_equal(vars(loaded), vars(model))
    assert_array_equal(compute_outputs(loaded, X), compute_outputs(model, X))


@pytest.mark.parametrize(
    "settings", [{"gate": "centres", "robust": "weights"}, {"n_components": None, "n_layers": 1}]
)
def test_round_trip_of_switching_variants(settings, path):
    model = fit_sample("CHSFCRegressor", **settings)
    loaded = save_and_load(model, path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.outlier_scores(X, y), model.outlier_scores(X, y))


def test_new_process_predicts_bitwise_identically(path):
    model = fit_sample("PSOELMRegressor")
    fastelm.save(model, path)
    script = f"import fastelm; print(fastelm.load({str(path)!r}).predict({X.tolist()}).tolist())"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=SAMPLE_DIRECTORY.parents[3]
    )
    assert json.loads(printed) == model.predict(X).tolist()


@pytest.mark.parametrize(
    "sample", sorted(SAMPLE_DIRECTORY.parent.glob("*/*.json")), ids=lambda p: p.stem
)
def test_committed_files_predict_as_recorded(sample):
    expected = json.loads(sample.read_text())
    actual = compute_outputs(fastelm.load(sample.with_suffix(".fastelm")), expected["X"])
    check = assert_allclose if actual.dtype.kind == "f" else assert_array_equal
    check(actual, expected["outputs"])


@pytest.mark.parametrize(
    "sample", sorted(VERSION_1_DIRECTORY.glob("*.pickle")), ids=lambda p: p.stem
)
def test_version_1_pickles_migrate_as_model_files_do(sample):
    model = pickle.loads(sample.read_bytes())
    assert_equal(vars(model), vars(fastelm.load(sample.with_suffix(".fastelm"))))
    assert_equal(vars(pickle.loads(pickle.dumps(model))), vars(model))


def test_every_estimator_has_a_committed_file():
    estimators = {name for name in fastelm.__all__ if name[0].isupper()} - {
        "Progress",
        "TableModel",
    }
    assert estimators == set(ESTIMATORS) <= {file.stem for file in SAMPLE_DIRECTORY.glob("*.json")}


@pytest.mark.parametrize(
    "name", [name for name in SETTINGS if not name.startswith(("Kernel", "Auto"))]
)
def test_file_size_is_independent_of_row_count(name, path):
    sizes = []
    for row_count in (600, 6000):
        fastelm.save(fit_sample(name, row_count), path)
        sizes.append(path.stat().st_size)
    assert sizes[1] < sizes[0] + 4000


def test_names_and_labels_of_a_data_frame(path):
    frame = pd.DataFrame(X, columns=["温度", "$array", "c"])
    labels = pd.Series(np.where(y > 0, "up", "down"), dtype=object)
    model = fastelm.ELMClassifier(np.array([4, 8]), activation=("rbf", "tanh")).fit(frame, labels)
    assert_array_equal(save_and_load(model, path).predict(frame), model.predict(frame))
    weighted = fastelm.ELMClassifier(range(4, 6), class_weight={0: 1, 1: 2.5}).fit(X, 1 * (y > 0))
    assert save_and_load(weighted, path).class_weight == {0: 1, 1: 2.5}


def test_loaded_model_continues_partial_fit(path):
    model = fastelm.ELMRegressor(8, forgetting=0.99).partial_fit(X[:20], y[:20])
    loaded = save_and_load(model, path)
    assert_array_equal(*(m.partial_fit(X[20:], y[20:]).predict(X) for m in (model, loaded)))


def test_non_data_parameters_are_not_stored(path):
    model = fit_sample(
        "PSOELMRegressor",
        cv=PredefinedSplit(np.arange(60) % 2),
        callback=lambda progress: None,
        random_state=np.random.RandomState(0),
    )
    loaded = save_and_load(model, path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="PredefinedSplit, which was not saved"):
        loaded.fit(X, y)


def test_failed_save_preserves_existing_file(path):
    path.write_text("old")
    with pytest.raises(NotFittedError):
        fastelm.save(fastelm.ELMRegressor(), path)
    with pytest.raises(TypeError, match="not a Ridge"):
        fastelm.save(Ridge().fit(X, y), path)
    model = fit_sample("ELMRegressor")
    model.extra_ = object()
    with pytest.raises(TypeError, match="can't hold"):
        fastelm.save(model, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_other_formats_are_rejected(path):
    np.savez(other := io.BytesIO(), X=X)
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(Path()), other.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a fastelm model file"):
            fastelm.load(path)


def test_newer_format_version_is_rejected(path):
    document, members = read_members("ELMRegressor")
    write_members(path, document | {"version": 99}, members)
    with pytest.raises(ValueError, match=r"newer format version 99.*upgrade"):
        fastelm.load(path)


def test_truncation_and_bit_flips_are_detected(path):
    content = (VERSION_1_DIRECTORY / "ELMRegressor.fastelm").read_bytes()
    expected = fastelm.load(VERSION_1_DIRECTORY / "ELMRegressor.fastelm").predict(X)
    for offset in range(0, len(content), 13):
        path.write_bytes(content[:offset])
        with pytest.raises(ValueError, match="not a fastelm model file"):
            fastelm.load(path)
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x10]) + content[offset + 1 :])
        try:
            model = fastelm.load(path)
        except ValueError:
            continue
        assert_array_equal(model.predict(X), expected)  # the bit was in unused ZIP metadata


@pytest.mark.parametrize("name", [file.stem for file in VERSION_1_DIRECTORY.glob("[A-Z]*.pickle")])
def test_wrong_array_shape_is_rejected(name, path):
    document, members = read_members(name)
    state = document["model"]["state"]
    curves = [state[key]["$array"] for key in state if "history" in key]
    for member in members.keys() - curves:
        array = np.load(io.BytesIO(members[member]))
        for reshaped in (array[..., :-1], array[:-1], array[np.newaxis]):
            write_members(path, document, members | {member: encode_array(reshaped)})
            with pytest.raises(ValueError, match="inconsistent"):
                fastelm.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"n_features_in_": 10**12}, "feature_mean_"),
        ({"n_hidden_": -1}, "n_hidden_"),
        ({"activation_": "swish"}, "activation_"),
        ({"intercept_": {"$float": "nan"}}, "NaN"),
        ({"biases_": [1.0] * 6}, "biases_ must be an array"),
        ({"coef_": {"$array": "0.npy"}}, "used twice"),
        ({"predict": 1}, "more than fitted attributes"),
    ],
)
def test_inconsistent_state(change, cause, path):
    document, members = read_members("ELMRegressor")
    document["model"]["state"] |= change
    write_members(path, document, members)
    with pytest.raises(ValueError, match=cause):
        fastelm.load(path)


def test_encoding_width_mismatch_is_rejected(path):
    document, members = read_members("TableModel")
    del document["encoding"]["features"][0]
    write_members(path, document, members)
    with pytest.raises(ValueError, match="2 inputs, not 3"):
        fastelm.load(path)


def test_load_neither_unpickles_nor_decompresses(path):
    document, members = read_members("ELMRegressor")
    huge = members["0.npy"].replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }")
    for content, cause in [(encode_array(np.array([Path()])), "holds object"), (huge, "reshape")]:
        write_members(path, document, members | {"0.npy": content})
        with pytest.raises(ValueError, match=cause):
            fastelm.load(path)
    write_members(path, document, members, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        fastelm.load(path)
