"""The switching models' parameter recovery and prediction error, each beside its target.

python -m bench.switching_accuracy [optimum] [curves] [count] [prediction] [fermentation]
"""

from itertools import product

import numpy as np
from scipy.stats import gmean
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

from bench.datasets import switching as datasets
from bench.harness.command import run_benchmarks
from fastelm import CHSFCRegressor, FCRegressor
from fastelm.metrics import rrse

SEEDS, SPLITS = range(20), range(5)
PREDICTION_SETS = ("concrete", "energy_heating", "airfoil", "yacht", "kin8nm", "power_plant")
FURTHER_SETS = ("wine_red", "abalone", "naval", "california", "bike_hourly", "protein")


def benchmark_optimum():
    print("Seeds of 20 that reach the best optimum (target: 19)")
    for name in datasets.CLASSIC_FITS:
        X, y, best_objective = datasets.load_classic_fit(name)
        objectives = [FCRegressor(random_state=seed).fit(X, y).objective_ for seed in SEEDS]
        success_count = sum(best_objective * (1 + 1e-5) > J for J in objectives)
        print(f"  {name:28}{success_count:3}   J = {min(objectives):.6g}")
    for pair in datasets.CURVE_PAIRS:
        X, y, _ = datasets.make_curve_rows(pair, "clean", 0)
        fits = [FCRegressor(random_state=seed).fit(datasets.append_squares(X), y) for seed in SEEDS]
        success_count = sum(
            datasets.compute_curve_error(pair, fit, datasets.append_squares) < 1e-6 for fit in fits
        )
        print(f"  {pair + ' curves, on [x, x²]':28}{success_count:3}")


def benchmark_curves():
    print("CHS-FCR's curve RMSE, p = 3 (targets: mean under 0.05, or 0.22 with uniform noise)")
    for pair in datasets.CURVE_PAIRS:
        for corruption in datasets.CORRUPTIONS:
            errors, success_count = [], 0
            for seed in SEEDS:
                X, y, outlier_count = datasets.make_curve_rows(pair, corruption, seed)
                model = CHSFCRegressor(n_components=3, random_state=seed).fit(X, y)
                errors.append(datasets.compute_curve_error(pair, model))
                scores = model.outlier_scores(X, y)
                success_count += (
                    outlier_count and scores[-outlier_count:].min() > scores[:-outlier_count].max()
                )
            ranking = f"   outliers score highest in {success_count} of 20" if outlier_count else ""
            print(
                f"  {pair:9}{corruption:20} mean {np.mean(errors):.3f}  "
                f"worst {max(errors):.3f}{ranking}"
            )


def benchmark_model_count():
    print('Seeds of 20 in which n_models="auto" is right (target: 18)')
    for n, d in (300, 1), (1000, 5):
        for c in range(1, 5):
            problems = ((seed, datasets.make_linear_mixture(n, d, c, seed)[:2]) for seed in SEEDS)
            fits = (FCRegressor("auto", random_state=seed).fit(*rows) for seed, rows in problems)
            print(f"  {n} x {d}, {c} models {sum(fit.n_models_ == c for fit in fits):3}")
    for noise in datasets.NOISE_GENERATORS:
        counts = np.zeros(4, int)
        for c, seed in product(range(1, 5), SEEDS):
            rows = datasets.make_non_normal_mixture(400, c, noise, seed)
            counts[c - 1] += (
                FCRegressor("auto", gate="centres", random_state=seed).fit(*rows).n_models_ == c
            )
        print(f"  400 x 1, 1 to 4 models, {noise} noise: {counts}")
    for name in datasets.CLASSIC_FITS:
        rows = datasets.load_classic_fit(name)[:2]
        fits = (FCRegressor("auto", random_state=seed).fit(*rows) for seed in SEEDS)
        print(f"  {name}, 2 models {sum(fit.n_models_ == 2 for fit in fits):3}")


def compute_test_rrse(make_model, X, y):
    """Return the mean over five 80/20 splits."""
    errors = []
    for seed in SPLITS:
        X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
        errors.append(rrse(y_test, make_model(seed).fit(X_train, y_train).predict(X_test)))
    return np.mean(errors)


def benchmark_prediction():
    print("Test RRSE over one least-squares fit's, c = 3")
    print("(targets for FCR on the first six sets: geometric mean 0.70, none above 1.02)")
    models = {
        "FCR": lambda seed: FCRegressor(3, random_state=seed),
        "centres": lambda seed: FCRegressor(3, gate="centres", random_state=seed),
        "CHS-FCR": lambda seed: CHSFCRegressor(3, random_state=seed),
    }
    print(" " * 18 + "".join(f"{name:>9}" for name in models))
    for names in PREDICTION_SETS, FURTHER_SETS:
        ratios = {}
        for name in names:
            X, y = datasets.load_regression_set(name)
            baseline = compute_test_rrse(lambda seed: LinearRegression(), X, y)
            ratios[name] = [compute_test_rrse(make, X, y) / baseline for make in models.values()]
        ratios["geometric mean"] = gmean(list(ratios.values()))
        for name, row in ratios.items():
            print(f"  {name:16}" + "".join(f"{ratio:9.3f}" for ratio in row))


def benchmark_fermentation():
    print("Test RRSE under defaults (target: CHS-FCR below FCR)")
    for name, (X, y) in datasets.load_fermentation_sets().items():
        fcr = compute_test_rrse(lambda seed: FCRegressor(random_state=seed), X, y)
        chs = compute_test_rrse(lambda seed: CHSFCRegressor(random_state=seed), X, y)
        print(f"  {name:10} FCR {fcr:.4f}   CHS-FCR {chs:.4f}")


if __name__ == "__main__":
    run_benchmarks(
        {
            "optimum": benchmark_optimum,
            "curves": benchmark_curves,
            "count": benchmark_model_count,
            "prediction": benchmark_prediction,
            "fermentation": benchmark_fermentation,
        }
    )
