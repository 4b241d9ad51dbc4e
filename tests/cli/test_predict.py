import io
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from python_calamine import CalamineWorkbook

import fastelm
from fastelm.tabular.readers import TableReader

read_csv = partial(pd.read_csv, engine="pyarrow")  # this engine parses floats exactly


def read_excel(path):
    with CalamineWorkbook.from_path(path) as book:
        header, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return pd.DataFrame(rows, columns=header)


@pytest.fixture
def expected(cli, frame):
    """Save a model as `m` with the command, and return its predictions in Python."""
    frame.to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--model", "elm", "-o", "m")
    return fastelm.load("m").predict(frame)


@pytest.fixture
def predict(cli):
    return lambda *argv: read_csv(io.StringIO(cli("predict", *argv).out))


def test_columns_are_matched_by_name(predict, frame, expected):
    frame[["count", "site", "load", "flow"]].assign(remark="new").to_csv("new.csv", index=False)
    assert predict("m", "new.csv").to_dict("list") == {"prediction": expected.tolist()}


def test_columns_without_names_are_matched_by_position(predict, frame, expected):
    frame.drop(columns="output").to_csv("new.csv", index=False, header=False)
    assert_array_equal(predict("m", "new.csv")["prediction"], expected)


@pytest.mark.parametrize(
    ("name", "read_back"),
    [
        ("out.csv", read_csv),
        ("out.tsv.gz", partial(read_csv, sep="\t")),
        ("out.parquet", pd.read_parquet),
        ("out.xlsx", read_excel),
    ],
)
def test_batches_stream_in_order(name, read_back, cli, frame, expected, monkeypatch):
    monkeypatch.setattr(TableReader, "get_batch_row_count", lambda *_: 7)
    frame.to_parquet("new.parquet")
    assert cli("predict", "m", "new.parquet", "-o", name, "--keep", "site").out == ""
    written = read_back(name)
    assert written["site"].tolist() == frame["site"].tolist()
    assert_allclose(written["prediction"], expected, rtol=1e-14)


def test_rows_with_missing_cells_keep_their_index(cli, frame, expected):
    frame.loc[[0, 50]] = None
    frame.loc[3, "site"] = "west"
    frame.to_csv("new.csv", index=False)
    result = cli("predict", "m", "new.csv", "-o", "out.csv")
    predicted = read_csv("out.csv")["prediction"]
    assert np.isfinite(predicted).all()
    assert np.flatnonzero(predicted != expected).tolist() == [0, 3, 50]
    assert "'site' (3)" in result.err


@pytest.mark.parametrize("rows", [0, 1])
def test_zero_or_one_row(rows, predict, frame, expected):
    frame[:rows].to_csv("new.csv", index=False)
    assert_allclose(predict("m", "new.csv")["prediction"].astype(float), expected[:rows])


def test_one_column_with_decimal_commas_and_a_missing_cell(cli, predict, frame):
    frame[["flow", "output"]].to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--model", "elm", "-o", "m")
    Path("new.csv").write_text("flow\n1,5\n\n0,25\n\n")
    expected = fastelm.load("m").predict([[1.5], [np.nan], [0.25]])
    assert_array_equal(predict("m", "new.csv")["prediction"], expected)


def test_large_encoded_batch_is_split(predict, frame, expected, monkeypatch):
    monkeypatch.setattr("fastelm.tabular.encoding.MAX_BATCH_VALUES", 0)
    pd.concat([frame] * 20).to_parquet("new.parquet")
    assert_array_equal(predict("m", "new.parquet")["prediction"], np.tile(expected, 20))


def test_error_leaves_existing_output_unchanged(cli, frame, expected):
    Path("out.csv").write_text("old")
    frame.astype(object).replace(frame["load"][99], "oops").to_csv("invalid.csv", index=False)
    frame.drop(columns="load").to_csv("short.csv", index=False)
    assert "row 101, column 'load'" in cli.error("predict", "m", "invalid.csv", "-o", "out.csv")
    assert "no column 'load'" in cli.error("predict", "m", "short.csv", "-o", "out.csv")
    assert "not a fastelm model" in cli.error("predict", "t.csv", "short.csv", "-o", "out.csv")
    assert "is an input" in cli.error("predict", "m", "t.csv", "-o", "m")
    assert Path("out.csv").read_text() == "old"


def test_one_column_per_target(cli, predict, frame):
    frame.to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--model", "elm", "--target", "flow", "--target", "output", "-o", "m")
    assert list(predict("m", "t.csv")) == ["prediction_flow", "prediction_output"]


def test_classes_are_written_as_labels(cli, predict, frame):
    frame.to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--model", "elm", "--task", "classify", "--target", "site", "-o", "m")
    assert np.mean(predict("m", "t.csv")["prediction"] == frame["site"]) > 0.6


def test_model_saved_from_python(cli, predict, frame):
    X = frame[["load", "flow"]]
    model = fastelm.ELMRegressor(random_state=0).fit(X, frame["output"])
    fastelm.save(model, "m")
    frame.to_csv("t.csv", index=False)
    assert_array_equal(predict("m", "t.csv")["prediction"], model.predict(X))
    frame.loc[5, "flow"] = None
    frame.to_csv("t.csv", index=False)
    assert "row 7, column 'flow' is empty" in cli.error("predict", "m", "t.csv")


def test_formulas_are_escaped(cli, frame, expected):
    texts = ["=1+1", "@SUM(A1)", "-2.5", "温度"]
    frame.assign(**{"=1+1": texts * 30}).to_csv("new.csv", index=False)
    for name in ("out.csv", "out.xlsx"):
        cli("predict", "m", "new.csv", "--keep", "=1+1", "-o", name)
    assert read_csv("out.csv")["'=1+1"][:4].tolist() == ["'=1+1", "'@SUM(A1)", "-2.5", "温度"]
    assert read_excel("out.xlsx")["=1+1"][:4].tolist() == texts


@pytest.mark.parametrize("is_saved_from_python", [False, True])
def test_out_of_range_rows_are_counted_by_column(is_saved_from_python, cli, frame, expected):
    if is_saved_from_python:
        fastelm.save(fastelm.ELMRegressor().fit(frame[["flow", "load"]], frame["output"]), "m")
    assert cli("predict", "m", "t.csv").err == ""
    frame.loc[[3, 4], "flow"] = 50
    frame.loc[[4, 5], "load"] = -1e7
    frame.to_csv("new.csv", index=False)
    message = cli("predict", "m", "new.csv").err
    assert "3 of 120 rows lie far outside the training range" in message
    assert message.endswith(": 'flow' (2), 'load' (2)\n")


@pytest.mark.parametrize("model_name", ["fcr", "chs-fcr"])
def test_switching_outputs_equal_those_of_the_model(model_name, cli, predict, frame):
    frame.to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--model", model_name, "--n-models", "2", "-o", "m")
    model, y = fastelm.load("m"), frame["output"].copy()
    frame.loc[0, "output"] = None
    frame.to_csv("t.csv", index=False)
    output = predict("m", "t.csv", "--per-model", "--memberships", "--outlier-scores")
    assert_array_equal(output[["model_1", "model_2"]], model.predict_models(frame))
    scores = output[["membership_1", "membership_2", "outlier_score"]]
    assert_array_equal(
        scores[1:], np.c_[model.memberships(frame, y), model.outlier_scores(frame, y)][1:]
    )
    assert scores.iloc[0].isna().all()
    frame.drop(columns="output").to_csv("t.csv", index=False)
    assert "require the actual values" in cli.error("predict", "m", "t.csv", "--memberships")


@pytest.mark.parametrize("flags", ["--interval 0.9", "--probabilities", "--outlier-scores"])
def test_output_that_the_model_lacks_is_rejected(flags, cli, expected):
    assert f"{flags.split()[0]} requires" in cli.error("predict", "m", "t.csv", *flags.split())


@pytest.mark.parametrize("targets", [["output"], ["output", "flow"]])
@pytest.mark.parametrize("model_name", ["pso-elm", "auto-elm"])
def test_intervals_equal_those_of_the_estimator(model_name, targets, cli, predict, frame):
    frame.loc[3, "load"] = 1e9  # makes the model clip this feature
    frame.loc[5, ["load", "site"]] = None
    frame.to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--model", model_name, *(f"--target={name}" for name in targets), "-o", "m")
    model, output = fastelm.load("m"), predict("m", "t.csv", "--interval", "0.8")
    bounds = model.predict_interval(frame, 0.8)
    expected = {
        "prediction": model.predict(frame),
        "lower": bounds[..., 0],
        "upper": bounds[..., 1],
    }
    for prefix, values in expected.items():
        assert_array_equal(output.filter(like=prefix).squeeze(), values)
    assert list(output)[-1] == ("upper_flow" if len(targets) > 1 else "upper")


@pytest.mark.parametrize("target", ["site", "level"])
@pytest.mark.parametrize("model_name", ["elm", "pso-elm", "auto-elm", "kernel-elm"])
def test_probabilities_equal_those_of_the_estimator(model_name, target, cli, predict, frame):
    frame["level"] = np.where(frame["flow"] > 0, 7, 3)
    frame.to_csv("t.csv", index=False)
    cli("fit", "t.csv", "--model", model_name, "--task", "classify", "--target", target, "-o", "m")
    model, output = fastelm.load("m"), predict("m", "t.csv", "--probabilities")
    assert_array_equal(output.pop("prediction"), model.predict(frame))
    assert list(output) == [f"probability_{label}" for label in model.classes_]
    assert_array_equal(output, model.predict_proba(frame))


def test_auto_elm_saved_from_python_reads_text_and_missing_cells(predict, frame):
    y = frame.pop("output")
    frame["id"] = [f"row {index}" for index in frame.index]
    frame.loc[::9, ["flow", "site"]] = None
    model = fastelm.AutoELMRegressor(random_state=0).fit(frame, y)
    fastelm.save(model, "m")
    frame.loc[1, "site"] = "west"
    frame.to_csv("t.csv", index=False)
    assert_array_equal(predict("m", "t.csv")["prediction"], model.predict(frame))


@pytest.mark.parametrize("name", ["ELMRegressor", "PSOELMRegressor", "PSOELMClassifier"])
def test_version_1_files_predict_as_with_load(name, predict):
    path = Path(__file__).parents[1] / "export" / "samples" / "v1" / f"{name}.fastelm"
    model = fastelm.load(path)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(9, model.n_features_in_)))
    X.columns = getattr(model, "feature_names_in_", X.columns)
    X.to_csv("new.csv", index=False, header=hasattr(model, "feature_names_in_"))
    assert_array_equal(predict(path, "new.csv").squeeze(), model.predict(X))
