"""The four experiments of the CHS-FCR paper, with a plot of each.

python -m bench.paper [--out DIRECTORY] [--runs 3] [outliers] [fermentation] [timing] [fuzziness]

The paper's own fermentation data is not public, so two public sets replace it.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import KFold, cross_val_predict

from bench.datasets import switching as cases
from fastelm import CHSFCRegressor, FCRegressor
from fastelm.metrics import rrse, scc

METHODS = {
    "FCR": partial(FCRegressor, verbose=False),
    "HS-FCR": partial(CHSFCRegressor, n_layers=1, n_components=None, verbose=False),
    "CHS-FCR, f = 1": partial(CHSFCRegressor, n_layers=1, verbose=False),
    "CHS-FCR, f = 5": partial(CHSFCRegressor, n_layers=5, verbose=False),
}
VARIANTS = {"paper's form": {"robust": None, "gate": "centres"}, "defaults": {}}
FUZZINESS = np.linspace(2, 4, 11)


def create_figure(row_count, column_count):
    figure = Figure(figsize=(4.2 * column_count, 3.4 * row_count), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False)


def run_outlier_experiment(runs):
    print("Curve RMSE, mean over runs; c = 2, m = 2, f = 5, p = 3; FCR is given [x, x²]")
    chs = partial(METHODS["CHS-FCR, f = 5"], n_components=3)
    methods = {
        "FCR": (METHODS["FCR"], cases.append_squares),
        "cascade alone": (partial(chs, robust=None), np.asarray),
        "with noise cluster": (chs, np.asarray),
    }
    figure, axes = create_figure(len(cases.CURVE_PAIRS), len(cases.CORRUPTIONS))
    for pair, row in zip(cases.CURVE_PAIRS, axes, strict=True):
        grid = np.linspace(*cases.CURVE_PAIRS[pair][1][:2], 100)[:, np.newaxis]
        for contamination, ax in zip(cases.CORRUPTIONS, row, strict=True):
            print(f"  {pair:9}{contamination:20}", end="")
            for index, (name, (build_model, features)) in enumerate(methods.items()):
                errors = []
                for seed in range(runs):
                    X, y, _ = cases.make_curve_rows(pair, contamination, seed)
                    model = build_model(random_state=seed).fit(features(X), y)
                    errors.append(cases.compute_curve_error(pair, model, features))
                print(f"  {name} {np.mean(errors):6.3f}", end="")
                lines = ax.plot(grid, model.predict_models(features(grid)), color=f"C{index}")
                lines[0].set_label(name)
            print()
            ax.plot(X, y, "k.")
            ax.set(title=f"{pair}, {contamination}", xlabel="x", ylim=(y.min() - 3, y.max() + 3))
    axes[0, 0].legend()
    return figure


def compute_cross_validated_scores(build_model, X, y, runs, shuffle=True):
    """Mean RRSE and SCC of 10-fold predictions."""
    scores = []
    for seed in range(runs):
        if shuffle:  # the training rows too, which a model would validate as a time series
            order = np.random.default_rng(seed).permutation(len(y))
            X, y = X[order], y[order]
        predicted = cross_val_predict(build_model(random_state=seed), X, y, cv=KFold(10))
        scores.append((rrse(y, predicted), scc(y, predicted)))
    return np.mean(scores, axis=0)


def run_fermentation_experiment(runs):
    print("RRSE and SCC, 10 folds. Both sets are time series, so shuffled folds are optimistic")
    sets = cases.load_fermentation_sets()
    trials = {variant: (params, True) for variant, params in VARIANTS.items()}
    trials["defaults, unshuffled"] = ({}, False)
    figure, axes = create_figure(len(sets), len(trials))
    for (name, rows), row in zip(sets.items(), axes, strict=True):
        for (variant, (params, shuffle)), ax in zip(trials.items(), row, strict=True):
            builders = (partial(build_model, **params) for build_model in METHODS.values())
            scores = np.array(
                [
                    compute_cross_validated_scores(build_model, *rows, runs, shuffle)
                    for build_model in builders
                ]
            )
            cells = (f"{k} {a:.3f} {b:.3f}" for k, (a, b) in zip(METHODS, scores, strict=True))
            print(f"  {name:9}{variant:21}" + " | ".join(cells), flush=True)
            ax.barh(list(METHODS), scores[:, 0])
            ax.set(title=f"{name}, {variant}", xlabel="RRSE")
    return figure


def run_timing_experiment(runs):
    print("Seconds to fit, the median over runs")
    sets = cases.load_fermentation_sets()
    figure, (axes,) = create_figure(1, len(sets))
    for (name, (X, y)), ax in zip(sets.items(), axes, strict=True):
        for method in "HS-FCR", "CHS-FCR, f = 1", "CHS-FCR, f = 5":
            medians = {}
            for width in 500, 1000:
                seconds = []
                for seed in range(runs):
                    start = time.perf_counter()
                    METHODS[method](n_hidden=width, random_state=seed).fit(X, y)
                    seconds.append(time.perf_counter() - start)
                medians[width] = np.median(seconds)
            cells = (f"L = {width}: {median:6.3f}" for width, median in medians.items())
            print(f"  {name:9}{method:16}" + "   ".join(cells), flush=True)
            ax.semilogy(medians.keys(), medians.values(), "o-", label=method)
        ax.set(title=name, xlabel="hidden nodes", ylabel="seconds")
    axes[0].legend()
    return figure


def run_fuzziness_experiment(runs):
    print("RRSE as m goes from 2 to 4: lowest and highest")
    sets = cases.load_fermentation_sets()
    figure, axes = create_figure(len(sets), len(VARIANTS))
    for (name, rows), row in zip(sets.items(), axes, strict=True):
        for (variant, params), ax in zip(VARIANTS.items(), row, strict=True):
            for method in "FCR", "CHS-FCR, f = 5":
                builders = (partial(METHODS[method], m=m, **params) for m in FUZZINESS)
                errors = [
                    compute_cross_validated_scores(build_model, *rows, runs)[0]
                    for build_model in builders
                ]
                print(f"  {name:9}{variant:14}{method:16}{min(errors):.3f} to {max(errors):.3f}")
                ax.plot(FUZZINESS, errors, "o-", label=method)
            ax.set(title=f"{name}, {variant}", xlabel="m", ylabel="RRSE")
    axes[0, 0].legend()
    return figure


if __name__ == "__main__":
    experiments = {
        "outliers": run_outlier_experiment,
        "fermentation": run_fermentation_experiment,
        "timing": run_timing_experiment,
        "fuzziness": run_fuzziness_experiment,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(experiments)}; default all")
    parser.add_argument(
        "--out", type=Path, default=Path("build/paper"), help="directory for the plots"
    )
    parser.add_argument("--runs", type=int, default=3, help="repetitions; the paper used 10")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or experiments:
        experiments[name](arguments.runs).savefig(arguments.out / f"{name}.png", dpi=110)
    print(f"The plots are in {arguments.out}")
