"""Test error and time on 80/20 splits of the public sets: `python -m bench.accuracy [NAME ...]`."""

import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from bench.baselines.naive_numpy import NaivePSOELM
from bench.datasets.regression import load_classification_sets, load_public_sets, make_synthetic
from bench.harness.command import run_benchmarks
from bench.harness.timing import compute_geometric_mean, measure_interleaved, measure_peak_megabytes
from fastelm import AutoELMClassifier, AutoELMRegressor, ELMRegressor, PSOELMRegressor

PSOELM = partial(PSOELMRegressor, verbose=False)
AutoELM = partial(AutoELMRegressor, verbose=False)
SMALL_ROW_COUNT = 2000
SMALL_CLASSIFICATION_ROW_COUNT = 5000


def build_catboost(random_state, task="Regressor", **parameters):
    import catboost

    settings = {"verbose": 0, "allow_writing_files": False, "random_seed": random_state}
    return getattr(catboost, f"CatBoost{task}")(**settings, **parameters)


def run_trial(build_model, X, y, seed, is_stratified=False):
    """Fit on a split, and return the model, the test rows, their targets and the fit's seconds."""
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.2, random_state=seed, stratify=y if is_stratified else None
    )
    start = time.perf_counter()
    model = build_model(random_state=seed).fit(X_train, y_train)
    return model, X_test, y_test, time.perf_counter() - start


def measure_regressor(build_model, X, y, seed_count):
    """Return the mean RMSE, fit time and coverage of 90% intervals over `seed_count` splits."""
    results = []
    for seed in range(seed_count):
        model, X_test, y_test, seconds = run_trial(build_model, X, y, seed)
        coverage = np.nan
        if hasattr(model, "predict_interval"):
            lower, upper = model.predict_interval(X_test).T
            coverage = np.mean((lower <= y_test) & (y_test <= upper))
        results.append([root_mean_squared_error(y_test, model.predict(X_test)), seconds, coverage])
    return np.mean(results, axis=0)


def load_kernels(*builders):
    X, y = make_synthetic(3000, 4)
    for build_model in builders:
        build_model(random_state=0).fit(X, y).predict(X)


def format_error(error):
    return f"{error:,.0f}" if error > 999 else f"{error:#.3g}".rstrip(".")


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def compare_regressors(models, small_seed_count, large_seed_count):
    """Print each set's RMSE, and return {set: (model, [RMSE, seconds, coverage])}."""
    print_header("set", *models)
    results = {}
    for name, X, y in load_public_sets():
        seed_count = small_seed_count if len(y) < SMALL_ROW_COUNT else large_seed_count
        rows = [measure_regressor(build, X, y, seed_count) for build in models.values()]
        results[name] = np.array(rows)
        print_row(name, *map(format_error, results[name][:, 0]))
    seconds = sum(rows[:, 1] for rows in results.values())
    print_row("seconds, one fit of each set", *(f"{total:.2f}" for total in seconds))
    return results


def print_ratios(label, results, baseline_index, reduce=compute_geometric_mean):
    ratios = np.array([rows[:, 0] / rows[baseline_index, 0] for rows in results])
    print_row(label, *(f"{reduce(column):.3f}" for column in ratios.T))


def benchmark_variants():
    """RMSE of PSO-ELM's variants. Ten splits of the sets under 2,000 rows, two of the others."""
    from xgboost import XGBRegressor

    models = {
        "plain ELM": ELMRegressor,
        "naive NumPy": NaivePSOELM,
        "swarm alone": partial(PSOELM, polish=False),
        "default": PSOELM,
        "polish alone": partial(PSOELM, n_particles=1, n_iter=0),
        "ensemble of 5": partial(PSOELM, n_ensemble=5),
        "random forest": partial(RandomForestRegressor, n_jobs=-1),
        "XGBoost": XGBRegressor,
    }
    load_kernels(ELMRegressor, PSOELM)
    results, index = compare_regressors(models, 10, 2), list(models).index
    print_ratios("against naive NumPy", results.values(), index("naive NumPy"))
    without_naval = [rows for name, rows in results.items() if name != "naval"]
    print_ratios("against XGBoost, without naval", without_naval, index("XGBoost"))
    print_ratios("maximum against plain ELM", results.values(), index("plain ELM"), max)


def benchmark_regression():
    """RMSE against CatBoost. Five splits of the sets under 2,000 rows, two of the others."""
    from xgboost import XGBRegressor

    models = {
        "CatBoost": build_catboost,
        "AutoELM": AutoELM,
        "PSO-ELM": PSOELM,
        "XGBoost": XGBRegressor,
    }
    load_kernels(AutoELM, PSOELM)
    results = compare_regressors(models, 5, 2)
    print_ratios("against CatBoost", results.values(), 0)
    print_ratios("maximum against CatBoost", results.values(), 0, max)
    coverages = np.mean([rows[:, 2] for rows in results.values()], axis=0)
    print_row("coverage of 90% intervals", *(f"{c:.3f}" if c > 0 else "" for c in coverages))


def measure_classifier(build_model, X, y, seed):
    model, X_test, y_test, seconds = run_trial(build_model, X, y, seed, is_stratified=True)
    probabilities = model.predict_proba(X_test)
    accuracy = np.mean(model.classes_[probabilities.argmax(axis=1)] == y_test)
    return log_loss(y_test, probabilities, labels=model.classes_), accuracy, seconds


def benchmark_classification():
    """Against CatBoost. Three stratified splits of the sets under 5,000 rows, one of the others."""
    load_kernels(AutoELM)
    quantities = ("log loss", "accuracy", "seconds")
    print_header("set", *(f"{m} {q}" for q in quantities for m in ("CatBoost", "AutoELM")))
    results = []
    for name, X, labels in load_classification_sets():
        y, text_columns = pd.factorize(labels)[0], list(X.select_dtypes(exclude="number"))
        catboost = partial(build_catboost, task="Classifier", cat_features=text_columns)
        filled = X.fillna(dict.fromkeys(text_columns, "missing"))  # CatBoost rejects NaN there
        pairs = (catboost, filled), (partial(AutoELMClassifier, verbose=False), X)
        seeds = range(3 if len(y) < SMALL_CLASSIFICATION_ROW_COUNT else 1)
        trials = [[measure_classifier(*pair, y, seed) for pair in pairs] for seed in seeds]
        results.append(np.mean(trials, axis=0))
        print_row(name, *map(format_error, np.transpose(results[-1]).ravel()))
    losses, accuracies, seconds = np.transpose(results)
    ratio, totals = compute_geometric_mean(losses[1] / losses[0]), seconds.sum(axis=1)
    print_row("all", "1", *map(format_error, [ratio, *accuracies.mean(axis=1), *totals]))


def benchmark_prediction():
    """Milliseconds for `predict`, against CatBoost."""
    print_header("model trained on", "input", "rows", "CatBoost", "AutoELM")
    sets = {name: (X, y) for name, X, y in load_public_sets() if name in ("concrete", "protein")}
    for name, (X, y) in (sets | {"20,000 x 20": make_synthetic(20_000, 20)}).items():
        for form, convert in {"array": np.asarray, "data frame": pd.DataFrame}.items():
            models = [
                build(random_state=0).fit(convert(X), y) for build in (build_catboost, AutoELM)
            ]
            for row_count in (1, 100_000):
                rows = convert(X[np.random.default_rng(0).integers(len(X), size=row_count)])
                seconds = measure_interleaved(*(partial(model.predict, rows) for model in models))
                print_row(name, form, f"{row_count:,}", *map(format_error, 1e3 * seconds))


def benchmark_scaling():
    """AutoELM's fit time, allocations beyond X and y, and RMSE on 20 features. The noise is 0.3."""
    load_kernels(AutoELM)
    X_test, y_test = make_synthetic(20_000, 20, seed=1)
    print_header("rows", "seconds", "peak MB", "RMSE")
    for row_count in (5000, 50_000, 500_000, 5_000_000):
        model = AutoELM(random_state=0)
        fit = partial(model.fit, *make_synthetic(row_count, 20))
        start = time.perf_counter()
        megabytes = measure_peak_megabytes(fit)
        seconds = time.perf_counter() - start
        error = root_mean_squared_error(y_test, model.predict(X_test))
        print_row(f"{row_count:,}", f"{seconds:.2f}", f"{megabytes:.0f}", f"{error:.3f}")


def benchmark_shortcuts():
    """The swarm's error with each "auto" setting over the exact one's, as a mean of 5 seeds."""
    sets = {name: (X, y) for name, X, y in load_public_sets() if len(y) > 9000}
    sets["synthetic"] = make_synthetic(30_000, 20)
    for n_hidden, exact in [(50, {"search_rows": None}), (100, {"precision": "float64"})]:
        for name, (X, y) in sets.items():
            builders = (partial(PSOELM, n_hidden, polish=False, **extra) for extra in ({}, exact))
            auto, full = (measure_regressor(build, X, y, 5)[0] for build in builders)
            print(f"L={n_hidden} {name:<16}{auto / full:.3f} of the error with {exact}", flush=True)


if __name__ == "__main__":
    run_benchmarks(
        {
            "table": benchmark_variants,
            "regression": benchmark_regression,
            "classification": benchmark_classification,
            "prediction": benchmark_prediction,
            "scaling": benchmark_scaling,
            "shortcuts": benchmark_shortcuts,
        }
    )
