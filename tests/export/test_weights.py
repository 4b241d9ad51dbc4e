"""The exported formulas, evaluated by GNU Octave and LibreOffice where they are installed."""

import re
import shutil
import subprocess

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat, savemat

import fastelm
from fastelm.kernels.elm.activations import ACTIVATIONS

X = np.random.default_rng(0).uniform(-2, 2, (200, 4)) * [1, 1000, 1, 0] + 5
y = np.abs(X[:, 0] - 5) + X[:, 1] / 1000 + np.sin(X[:, 2])
X[7, 2] = 999_999
NEW_ROWS = X[5:9] + 0.25
CASES = {
    **{name: ("ELMRegressor", {"n_hidden": 7, "activation": name}, y) for name in ACTIVATIONS},
    "two targets": ("PSOELMRegressor", {"n_hidden": 7, "n_iter": 2}, np.column_stack([y, -y])),
    "two classes": ("ELMClassifier", {"n_hidden": 7}, y > 1),
    "three classes": ("PSOELMClassifier", {"n_hidden": 7, "n_iter": 2}, np.digitize(y, [0, 2])),
    **{
        f"{kernel} kernel": ("KernelELMRegressor", {"kernel": kernel, "alpha": 0.1}, y)
        for kernel in ("rbf", "polynomial", "linear")
    },
    **{
        f"{name} {gate}": (name, {"gate": gate}, y)
        for name in ("FCRegressor", "CHSFCRegressor")
        for gate in ("learned", "centres")
    },
}
MATLAB_FUNCTIONS = {
    "min": np.minimum,
    "max": lambda a, b, axis=None: np.maximum(a, b) if axis is None else a.max(1, keepdims=True),
    "sum": lambda a, axis: a.sum(1, keepdims=True),
} | {name: getattr(np, name) for name in ("exp", "tanh", "sin")}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The directory of each case's two files, and each case's expected outputs."""
    directory, expected = tmp_path_factory.mktemp("weights"), []
    for index, (name, parameters, target) in enumerate(CASES.values()):
        model = getattr(fastelm, name)(**parameters, random_state=0).fit(X, target)
        outputs = getattr(model, "decision_function", model.predict)(NEW_ROWS)
        expected.append(outputs.reshape(len(NEW_ROWS), -1))
        for extension in ("mat", "xlsx"):
            fastelm.export_weights(model, directory / f"m{index}.{extension}")
    return directory, expected


def find_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize("index", range(len(CASES)), ids=list(CASES))
def test_mat_formula_translated_to_numpy_reproduces_predict(exported, index):
    variables = loadmat(exported[0] / f"m{index}.mat") | {"inputs": NEW_ROWS} | MATLAB_FUNCTIONS
    symbols = {" * ": " @ ", ".*": "*", "./": "/", ".^": "**", "%": "#"}
    code = re.sub(r" \* |\.[*/^]|%", lambda match: symbols[match[0]], variables["formula"][0])
    exec(code, variables)
    actual = variables["class_scores" if "classes" in variables else "prediction"]
    assert_allclose(actual, exported[1][index], rtol=1e-7, atol=1e-8)


def test_octave_reproduces_predict(exported):
    directory, expected = exported
    savemat(directory / "rows.mat", {"inputs": NEW_ROWS})
    script = "".join(
        f"clear; load rows.mat; load m{index}.mat; eval(formula);"
        f"if exist('classes') prediction = class_scores; end; save -v6 out{index}.mat prediction;"
        for index in range(len(CASES))
    )
    subprocess.run([find_program("octave"), "-qfH", "--eval", script], cwd=directory, check=True)
    for index, outputs in enumerate(expected):
        actual = loadmat(directory / f"out{index}.mat")["prediction"]
        assert_allclose(actual, outputs, rtol=1e-7, atol=1e-8)


def test_libreoffice_reproduces_predict(exported):
    (directory, expected), program = exported, find_program("soffice")
    names = [f"edited{index}.xlsx" for index in range(len(CASES))]
    for index, name in enumerate(names):
        workbook = openpyxl.load_workbook(directory / f"m{index}.xlsx")
        for column, value in enumerate(NEW_ROWS[2], 3):
            workbook["predict"].cell(2, column, value)
        workbook.save(directory / name)
    profile = f"-env:UserInstallation={directory.as_uri()}/profile"
    command = [program, profile, "--headless", "--convert-to", "xlsx", "--outdir", "out", *names]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    for name, outputs in zip(names, expected, strict=True):
        sheet = openpyxl.load_workbook(directory / "out" / name, data_only=True)["predict"]
        (actual,) = (row for row in sheet.values if row[0] in ("prediction", "class_scores"))
        assert_allclose(actual[2 : 2 + outputs.shape[1]], outputs[2], rtol=1e-7, atol=1e-8)


def test_command_keeps_names_as_text_and_stores_results(cli, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.rename(columns={"flow": "=1+1", "load": "{=2}"}).to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--model", "elm", "-o", "m")
    cli("export", "m", "-o", "w.xlsx")
    rows = list(openpyxl.load_workbook("w.xlsx", data_only=True)["predict"].values)
    assert rows[0][2:5] == ("=1+1", "{=2}", "site = east")
    estimator = fastelm.load("m").estimator
    assert rows[-1][2] == pytest.approx(estimator.predict([estimator.feature_mean_])[0])
    assert ".mat and .xlsx" in cli.error("export", "m", "-o", "w.csv")


def test_unsupported_model_is_rejected(tmp_path):
    with pytest.raises(TypeError, match="not CascadedHiddenSpace"):
        fastelm.export_weights(fastelm.CascadedHiddenSpace().fit(X), tmp_path / "w.mat")
