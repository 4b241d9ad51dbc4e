import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import mean_absolute_percentage_error, r2_score

import fastelm
from fastelm.cli.commands.fit import MODEL_NAMES
from fastelm.cli.estimators import MODELS, build_estimator
from fastelm.cli.options import BOOLEAN_PARAMETER_HELP, PARAMETER_HELP
from fastelm.tabular import split

FAST_FLAGS = ["--n-hidden", "12", "--n-particles", "4", "--n-iter", "3"]


@pytest.fixture(autouse=True)
def write_table(frame):
    frame.to_csv("t.csv", index=False)


def test_text_output(cli):
    result = cli("fit", "t.csv", *FAST_FLAGS)
    for phrase in ("separated by commas", "96 to train, 24 to test", "site (3 categories)", "MAPE"):
        assert phrase in result.out
    assert all(stage in result.out for stage in ("plain ELM", "swarm only"))
    assert "PSO-ELM + gradient polish" in result.out
    assert result.err == ""


def test_json_scores_are_those_of_the_saved_model(cli, frame, monkeypatch):
    monkeypatch.setattr("fastelm.tabular.labeled_data.BLOCK_ROWS", 7)
    summary = cli.json("fit", "t.csv", "--split", "last", "-o", "m", *FAST_FLAGS)
    assert (summary["rows"], summary["target"]) == (120, "output")
    assert summary["features"] == ["flow", "load", "site", "count"]
    assert summary["stages"].keys() >= {"elm", "swarm", "polish"}
    assert summary["version"] == fastelm.__version__
    y, predicted = frame["output"][96:], fastelm.load("m").predict(frame[96:])
    assert summary["test"] == pytest.approx(
        {
            "rmse": np.mean((predicted - y) ** 2) ** 0.5,
            "mae": np.mean(abs(predicted - y)),
            "r2": r2_score(y, predicted),
            "mape": 100 * mean_absolute_percentage_error(y, predicted),
            "bias": np.mean(predicted - y),
        }
    )
    assert summary["test"]["rmse"] < summary["plain_elm"]["test"]["rmse"]


def test_seed_determines_split_and_fit(cli):
    scores = [cli.json("fit", "t.csv", "--seed", seed, *FAST_FLAGS)["test"] for seed in (1, 1, 2)]
    assert scores[0] == scores[1] != scores[2]


def test_model_is_independent_of_test_rows(cli, frame):
    frame.loc[0, "flow"] = np.nan
    frame.to_csv("a.csv", index=False)
    frame.loc[96:, ["flow", "load", "output"]] *= 50
    frame.loc[96:, "site"] = "west"
    frame.to_csv("b.csv", index=False)
    for name in "ab":
        cli("fit", f"{name}.csv", "--split", "last", "-o", name, *FAST_FLAGS)
    assert Path("a").read_bytes() == Path("b").read_bytes()


def test_separate_test_file(cli, frame):
    frame[:96].to_csv("train.csv", index=False)
    frame[96:].iloc[:, ::-1].to_parquet("test.parquet")
    separate = cli.json("fit", "train.csv", "--test-file", "test.parquet", "--model", "elm")
    assert separate["test"] == cli.json("fit", "t.csv", "--split", "last", "--model", "elm")["test"]


def test_no_test_set(cli):
    summary = cli.json("fit", "t.csv", "--model", "elm", "--test-size", "0")
    assert (summary["train_rows"], summary["test"]) == (120, None)


def test_flags_set_estimator_parameters(cli):
    arguments = (
        "--inertia 0.8,0.3 --bounds=-2,2 --cv .25 --search-rows none --no-polish --metric mae"
    )
    cli("fit", "t.csv", "-o", "m", *FAST_FLAGS, *arguments.split())
    expected = {"inertia": (0.8, 0.3), "bounds": (-2, 2), "cv": 0.25, "search_rows": None}
    expected |= {"polish": False, "metric": "mae", "n_hidden": 12}
    assert expected.items() <= fastelm.load("m").estimator.get_params().items()


def test_several_targets(cli):
    summary = cli.json("fit", "t.csv", "--model", "elm", "--target", "flow", "--target", "output")
    assert summary["target"] == list(summary["test"]["by_target"]) == ["flow", "output"]


@pytest.mark.parametrize("model", ["fcr", "chs-fcr"])
def test_switching_models(model, cli, frame):
    scores = cli.json("fit", "t.csv", "--model", model, "--split", "last", "-o", "m")["test"]
    pair = frame["output"][96:], fastelm.load("m").predict(frame[96:])
    assert scores["rrse"] == pytest.approx(fastelm.metrics.rrse(*pair))
    assert scores["scc"] == pytest.approx(fastelm.metrics.scc(*pair))
    assert scores["scc"] > 0.5


def test_fcr_reports_linear_models(cli):
    x = np.linspace(0.5, 9, 80)
    pd.DataFrame({"x": x, "y": np.where(np.arange(80) % 2, 20 + 2 * x, -x)}).to_csv("t.csv")
    lines = cli.json("fit", "t.csv", "--model", "fcr")["lines"]
    assert lines["inputs"] == ["x"]
    assert lines["intercept"] + np.ravel(lines["coef"]).tolist() == pytest.approx(
        [0, 20, -1, 2], abs=1e-5
    )
    assert "model 2" in cli("fit", "t.csv", "--model", "fcr").out


def test_every_parameter_has_an_option():
    tasks = {name: "regress" if MODELS[name].is_switching else "classify" for name in MODEL_NAMES}
    parameters = {key for pair in tasks.items() for key in build_estimator(*pair, {}).get_params()}
    flags = PARAMETER_HELP | BOOLEAN_PARAMETER_HELP
    assert parameters ^ flags.keys() == {
        "categorical_features",
        "random_state",
        "callback",
        "verbose",
        "hidden_weights",
    }


def test_classification(cli):
    summary = cli.json("fit", "t.csv", "--task", "classify", "--target", "site", *FAST_FLAGS)
    assert summary["classes"] == ["east", "north side", "south"]
    assert summary["test"]["accuracy"] > 0.5


@pytest.mark.parametrize("name", ["t.parquet", "t.npy"])
def test_large_tables_are_passed_as_memory_maps(name, cli, frame, monkeypatch):
    numbers = frame.drop(columns="site")
    numbers.to_parquet("t.parquet")
    np.save("t.npy", numbers.to_numpy())
    cli("fit", name, "--model", "elm", "-o", "in-memory")

    received, fit = [], fastelm.ELMRegressor.fit
    monkeypatch.setattr(split, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(
        fastelm.ELMRegressor, "fit", lambda m, X, y: received.append(X) or fit(m, X, y)
    )
    cli("fit", name, "--model", "elm", "-o", "mapped")
    assert [type(X) for X in received] == [np.memmap]
    assert_array_equal(
        *(fastelm.load(path).estimator.output_weights_ for path in ("in-memory", "mapped"))
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "absent.csv: No such file"),
        (". ", "not a file"),
        ("t.csv -o ./t.csv", "is an input"),
        ("t.csv --report link.csv", "is an input"),
        ("t.csv -o same --report same", "two outputs"),
        ("t.csv -o nowhere/m", "no directory nowhere"),
        ("t.csv --test-file link.csv", "is the training file"),
        ("t.csv --model elm --n-iter 3", "--n-iter does not apply to --model elm"),
        ("t.csv --activation swish", "activation"),
        ("t.csv --model fcr --task classify", "can't classify"),
        ("t.csv --task classify", "holds fractions"),
        ("t.csv --test-size 0.99", "at least 5"),
    ],
)
def test_errors_take_one_line_and_leave_files_unchanged(arguments, cause, cli, frame):
    Path("link.csv").symlink_to("t.csv")
    assert cause in cli.error("fit", *arguments.split())
    assert sorted(path.name for path in Path().iterdir()) == ["link.csv", "t.csv"]
    pd.testing.assert_frame_equal(pd.read_csv("t.csv"), frame)


def test_control_characters_in_names_are_escaped(cli, frame):
    frame.rename(columns={"flow": "a\x1b[2Jb"}).to_csv("t.csv", index=False)
    assert "a\\x1b[2Jb" in cli("fit", "t.csv", "--model", "elm").out


@pytest.mark.parametrize(
    ("flags", "label"),
    [
        ("--no-polish", "PSO-ELM"),
        ("--no-polish --linear-term", "PSO-ELM + linear term"),
        ("--search ga", "GA-ELM + gradient polish"),
    ],
)
def test_label_names_the_algorithm_that_ran(flags, label, cli):
    assert cli.json("fit", "t.csv", *FAST_FLAGS, *flags.split())["label"] == label


@pytest.mark.parametrize("command", ["fit", "compare"])
@pytest.mark.parametrize("values", [[0.0, 0.0], [7.5, 7.5], [0.3, 0.1 + 0.2]])
def test_constant_target_is_named(command, values, cli, frame):
    frame.assign(level=values * 60).to_csv("t.csv", index=False)
    message = cli.error(command, "t.csv", "--target", "output", "--target", "level")
    assert "'level' is constant" in message


def test_importances_rank_the_features(cli, frame):
    importances = cli.json("fit", "t.csv", "--model", "elm")["importances"]
    assert list(importances) == ["flow", "load", "site", "count"]
    means = {name: entry["mean"] for name, entry in importances.items()}
    assert min(means["flow"], means["load"], means["site"]) > 5 * abs(means["count"])


def test_verbose_logs_stages_on_stderr_for_one_run_only(cli):
    result = cli("fit", "t.csv", "--verbose", "--json", *FAST_FLAGS)
    assert json.loads(result.out)["rows"] == 120
    assert re.search(r"reading the table: [\d.]+ s", result.err)
    assert "polish" in result.err
    assert cli("fit", "t.csv", *FAST_FLAGS).err == ""


def test_auto_split_reports_its_choice(cli):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(400, 4)).cumsum(axis=0), columns=list("abcy"))
    log.to_csv("log.csv", index=False)
    log.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    for name, expected in {"log.csv": "last", "shuffled.csv": "random"}.items():
        summary = cli.json("fit", name, "--model", "elm")
        assert (summary["split"], summary["test_set"]) == ("auto", expected)
        assert f"auto chose {expected}" in cli("fit", name, "--model", "elm").out
