"""A `TableModel` and the `predict` command agree on every row."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastelm


@pytest.fixture
def fit(cli):
    def fit_frame(frame, *arguments):
        frame.to_csv("t.csv", index=False)
        cli("fit", "t.csv", "--model", "elm", "-o", "m", *arguments)
        return fastelm.load("m")

    return fit_frame


@pytest.fixture
def predict(cli):
    return lambda path: pd.read_csv(io.StringIO(cli("predict", "m", path).out))["prediction"]


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame.astype({"site": "category"})).lazy(),
        pa.Table.from_pandas,
        lambda frame: pd.concat([frame[:50], frame[50:]]),
        lambda frame: pd.concat([frame, frame[["output"]]], axis=1),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("category"),
        lambda frame: frame.iloc[:, ::-1].to_numpy(),
        lambda frame: frame.iloc[:, ::-1].to_numpy().tolist(),
    ],
)
def test_any_frame_library_gives_the_same_inputs(convert, fit, frame):
    frame.loc[3, ["flow", "site"]] = None
    model = fit(frame)
    assert_array_equal(model.transform(convert(frame.iloc[:, ::-1])), model.transform(frame))


@pytest.mark.parametrize(
    "labels",
    [["None", "a"], ["NA", "EU", ""], ["007", "1.50", "3"], ["TRUE", "false", ""], ["a", "?"]],
)
def test_frame_from_pandas_predicts_as_the_command(labels, fit, predict, frame):
    frame["site"] = np.resize(labels, 120)
    frame["output"] += 5 * (frame["site"] == labels[0])
    frame["load"] = [f"{value:,}" for value in frame["load"]]
    model = fit(frame.rename(columns={"flow": ""}), "--categorical", "site")
    predicted = predict("t.csv")
    assert_allclose(model.predict(pd.read_csv("t.csv")), predicted, rtol=1e-9)
    assert model.transform(pd.read_csv("t.csv"))[0, 2:-1].max() == 1


def test_nan_for_two_categories_is_rejected(fit, predict, frame):
    model = fit(frame.assign(site=["NA", "None", "EU"] * 40))
    with pytest.raises(ValueError, match="keep_default_na=False"):
        model.predict(pd.read_csv("t.csv"))
    assert_allclose(model.predict(pd.read_csv("t.csv", keep_default_na=False)), predict("t.csv"))


def test_missing_codes_are_saved(fit, frame):
    frame.loc[:5, ["flow", "count"]] = 8888
    model = fit(frame)
    assert_array_equal(model.transform(frame)[:6, 0], model.encoding.features[0].fill[0])


@pytest.mark.parametrize("label", ["SD", "Total"])
@pytest.mark.parametrize("first_column", ["site", "flow"])
def test_command_predicts_rows_with_summary_labels(label, first_column, fit, predict, frame):
    fit(frame)
    rows = frame[:5].astype(object)
    rows.loc[4, first_column] = label
    rows.set_index(first_column).to_csv("new.csv")
    assert len(predict("new.csv")) == 5


@pytest.mark.parametrize("has_header", [True, False])
def test_command_recognizes_feature_names_that_are_numbers(has_header, fit, predict):
    values = np.random.default_rng(0).normal(size=(40, 3))
    frame = pd.DataFrame(values, columns=["400", "410", "fat"])
    model = fit(frame)
    frame.iloc[:2, :2].to_csv("new.csv", index=False, header=has_header)
    assert_allclose(predict("new.csv"), model.predict(frame[:2]))


@pytest.mark.parametrize(
    ("arguments", "method_names"),
    [
        (["--model", "fcr"], ["predict_models"]),
        (["--task", "classify", "--target", "site"], ["predict_proba", "decision_function"]),
        (["--model", "pso-elm", "--n-hidden", "8", "--n-iter", "2"], ["predict_interval"]),
    ],
)
def test_estimator_methods_take_raw_columns(arguments, method_names, fit, frame):
    model = pickle.loads(pickle.dumps(fit(frame, *arguments)))
    for name in method_names:
        expected = getattr(model.estimator, name)(model.transform(frame))
        assert_array_equal(getattr(model, name)(frame), expected)
        assert name in dir(model)
    assert hasattr(model, "predict_proba") == hasattr(model, "classes_") == ("site" in arguments)


def test_forwarded_methods_take_targets(fit, frame):
    model, y = fit(frame, "--model", "fcr"), frame["output"]
    expected = model.estimator.memberships(model.transform(frame), y)
    assert_array_equal(model.memberships(frame, y=y), expected)


def test_one_dimensional_input_is_rejected(fit, frame):
    with pytest.raises(ValueError, match=r"2-D array; got shape \(4,\)"):
        fit(frame).predict([1, 2, "east", 3])
