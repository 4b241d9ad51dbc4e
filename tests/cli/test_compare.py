from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fastelm.cli.significance import adjust_p_values, run_corrected_t_test

FAST_FLAGS = ["--splits", "2", "--n-particles", "4", "--n-iter", "2"]
TWO_MODELS = ["--model", "elm", "--model", "linear"]


@pytest.fixture(autouse=True)
def write_table(frame):
    frame.to_csv("t.csv", index=False)


def test_default_models_are_scored(cli):
    comparison = cli.json("compare", "t.csv", *FAST_FLAGS)
    models = comparison["models"]
    expected = {"linear", "elm", "wide-elm", "published-pso-elm", "pso-elm", "fcr", "chs-fcr"}
    assert models.keys() - {"xgboost"} == expected | {"random-forest"}
    for result in models.values():
        assert result["r2"] > 0.3
        assert result["rmse"] == pytest.approx(np.mean([run["rmse"] for run in result["runs"]]))
    assert models["pso-elm"]["label"] == "PSO-ELM + gradient polish"
    assert models["published-pso-elm"]["runs"][0]["polish_history"] == []
    assert comparison["significance"]["models"].keys() == models.keys() - {"pso-elm"}


def test_optimizers_run_on_request(cli):
    names = ["ga-elm", "de-elm", "gwo-elm"]
    flags = [f"--model={name}" for name in names]
    models = cli.json("compare", "t.csv", *flags, *FAST_FLAGS)["models"]
    assert list(models) == names
    assert len({result["rmse"] for result in models.values()}) == 3
    assert "--search does not apply" in cli.error("compare", "t.csv", *flags, "--search", "pso")


def test_new_models_score_as_in_fit(cli, frame):
    frame.loc[::7, ["flow", "site"]] = None
    frame.to_csv("t.csv", index=False)
    names = ["auto-elm", "kernel-elm"]
    flags = [f"--model={name}" for name in names]
    models = cli.json("compare", "t.csv", *flags, "--splits", "2")["models"]
    for name in names:
        expected = cli.json("fit", "t.csv", "--model", name)["test"]["rmse"]
        assert models[name]["runs"][0]["rmse"] == expected


def test_model_that_requires_more_rows_is_excluded(cli, frame):
    frame[:7].to_csv("small.csv", index=False)
    result = cli("compare", "small.csv", "--n-models", "4", *FAST_FLAGS)
    assert "fcr is excluded" in result.err
    assert "random forest" in result.out
    assert "rows" in cli.error("compare", "small.csv", "--n-models", "4", "--model", "fcr")


@pytest.mark.parametrize("method", ["random", "last"])
def test_runs_equal_those_of_fit(method, cli):
    flags = ["t.csv", "--model", "elm", "--split", method]
    comparison = cli.json("compare", *flags, "--splits", "2", "--seed", "3")
    expected = [cli.json("fit", *flags, "--seed", seed)["test"]["rmse"] for seed in (3, 4)]
    assert [run["rmse"] for run in comparison["models"]["elm"]["runs"]] == expected
    assert comparison["test_set"] == method


def test_p_value_is_that_of_a_paired_t_test_with_inflated_variance(cli):
    comparison = cli.json("compare", "t.csv", *TWO_MODELS)
    elm, linear = ([run["rmse"] for run in r["runs"]] for r in comparison["models"].values())
    expected_t = stats.ttest_rel(linear, elm).statistic / np.sqrt(1 + 5 * 24 / 96)
    test = comparison["significance"]["models"]["linear"]
    assert test["t"] == pytest.approx(expected_t)
    assert test["p_value"] == pytest.approx(2 * stats.t.sf(abs(expected_t), 4))


def test_fixed_test_rows_are_paired_by_block(cli):
    """Both models are nearly deterministic here, so a test over seeds would give p near 0."""
    flags = ["--model", "linear", "--model", "wide-elm", "--split", "last"]
    comparison = cli.json("compare", "t.csv", *flags)
    seed_std = comparison["models"]["wide-elm"]["rmse_std"]
    assert np.std(comparison["significance"]["models"]["wide-elm"]["differences"]) > 3 * seed_std


def test_degenerate_differences():
    assert run_corrected_t_test([0, 0, 0], 0.25) == (0, 1)
    assert np.isnan(run_corrected_t_test([0.8 - 0.7, 0.625 - 0.525], 0.25)).all()


def test_holm_adjustment():
    adjusted = adjust_p_values([0.04, 0.01, 0.03, 0.6, np.nan])
    assert adjusted == pytest.approx([0.12, 0.05, 0.12, 1, np.nan], nan_ok=True)


def test_table_is_written_as_csv_and_latex(cli, frame):
    frame.rename(columns={"output": "=a_b"}).to_csv("t.csv", index=False)
    models = cli.json("compare", "t.csv", *TWO_MODELS, "-o", "out.csv", "-o", "out.tex")["models"]
    table = pd.read_csv("out.csv")
    assert table["rmse"].tolist() == pytest.approx([result["rmse"] for result in models.values()])
    assert set(table["target"]) == {"'=a_b"}
    assert r"\caption{Target: =a\_b." in Path("out.tex").read_text()
    assert ".tex" in cli.error("compare", "t.csv", "-o", "out.json")
    assert "is an input" in cli.error("compare", "t.csv", "-o", "t.csv")


def test_classifiers(cli):
    out = cli("compare", "t.csv", "--task", "classify", "--target", "site", *FAST_FLAGS).out
    assert all(text in out for text in ("balanced accuracy", "log loss", "random forest", "±"))


def test_class_absent_from_training_rows_is_never_correct(cli, frame):
    labels = np.where(frame.index >= 96, "b", np.where(frame["flow"] > 0, "a", "c"))
    frame.assign(output=labels).to_csv("t.csv", index=False)
    flags = ["--task", "classify", "--split", "last", "--model", "linear"]
    assert cli.json("compare", "t.csv", *flags)["models"]["linear"]["accuracy"] == 0
