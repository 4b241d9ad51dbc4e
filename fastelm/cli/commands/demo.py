"""Fit a plain ELM and PSO-ELM to a synthetic problem, over five seeds."""

import argparse
from typing import TYPE_CHECKING

from fastelm.cli.estimators import build_estimator
from fastelm.cli.options import add_json_option
from fastelm.cli.terminal import format_number, print_json, print_table, show_progress

if TYPE_CHECKING:
    from fastelm.cli.trials import Trial

SEED_COUNT, ROW_COUNT, TRAINING_ROW_COUNT, NOISE_STD = 5, 1000, 800, 0.1
FORMULA = "y = 1.2 sin(2 x1) + 0.8 x2^2 + 0.5 exp(-x3) + 0.3 x1 x4 + noise"
JSON_KEY_BY_MODEL = {
    "linear": "linear",
    "elm": "elm",
    "published-pso-elm": "swarm",
    "pso-elm": "pso_elm",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def make_trial(seed: int) -> Trial:
    """Draw training and test rows from `FORMULA`."""
    import numpy as np

    from fastelm.cli.trials import Trial
    from fastelm.tabular.labeled_data import LabeledData

    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (ROW_COUNT, 5))
    x1, x2, x3, x4, _ = X.T
    y = 1.2 * np.sin(2 * x1) + 0.8 * x2**2 + 0.5 * np.exp(-x3) + 0.3 * x1 * x4
    rows = LabeledData(X, y + rng.normal(0, NOISE_STD, ROW_COUNT))
    return Trial(seed, rows[:TRAINING_ROW_COUNT], rows[TRAINING_ROW_COUNT:])


def run_command(args: argparse.Namespace) -> None:
    from fastelm.cli.trials import run_trials

    show_progress("the first run compiles the kernels; later runs load them from a cache")
    parameters = {"verbose": False}
    models = {name: build_estimator(name, "regress", parameters) for name in JSON_KEY_BY_MODEL}
    trials = (dict.fromkeys(models, make_trial(seed)) for seed in range(SEED_COUNT))
    runs = run_trials(models, trials)
    results = {key: runs[name].summarize() for name, key in JSON_KEY_BY_MODEL.items()}
    if args.json:
        print_json({"rows": ROW_COUNT, "seeds": SEED_COUNT, "noise": NOISE_STD, "models": results})
        return
    print(FORMULA)
    print(
        f"{TRAINING_ROW_COUNT} training and {ROW_COUNT - TRAINING_ROW_COUNT} test rows; "
        f"mean of {SEED_COUNT} seeds\n"
    )
    rows = [["", "test RMSE", "R²", "RMSE against plain ELM", "fit seconds"]]
    for result in results.values():
        change = result["rmse"] / results["elm"]["rmse"] - 1
        scores = [format_number(result[key]) for key in ("rmse", "r2")]
        rows.append(
            [
                result["label"],
                *scores,
                f"{change:+.0%}" if change else "",
                f"{result['seconds']:.3f}",
            ]
        )
    print_table(rows)
    print(f"\nThe noise alone gives an RMSE of {NOISE_STD}.")
