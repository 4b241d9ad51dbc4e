"""Switching-regression problems with known answers, shared by the benchmarks and the tests."""

from itertools import permutations

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook

from bench.datasets.regression import DATA_DIRECTORY

# The paper's curves: coefficients from the constant up, then the range and count of x.
CURVE_PAIRS = {
    "crossing": ([(21, -2, 0.0625), (-5, 2, -0.0625)], (5, 27, 23)),
    "apart": ([(18, -1, 0.03125), (-2, 1, -0.03125)], (9, 23.5, 15)),
}
CORRUPTIONS = ("clean", "outlier at (16, 8)", "outlier at (16, 40)", "10% gross", "uniform noise")

NOISE_GENERATORS = {
    "heavy-tailed": lambda rng, x, labels: rng.standard_t(2.5, len(x)),
    "skewed": lambda rng, x, labels: rng.exponential(size=len(x)),
    "uniform": lambda rng, x, labels: rng.uniform(-2, 2, len(x)),
    "unequal": lambda rng, x, labels: rng.normal(0, np.array([0.1, 2.5, 0.5, 1.0])[labels]),
    "heteroscedastic": lambda rng, x, labels: rng.normal(0, np.exp(0.6 * x)),
}

# File, feature, target, degree, and the lowest J that a plain R loop found with m = 2.
CLASSIC_FITS = {
    "tonedata": ("tonedata", "stretchratio", "tuned", 1, 0.687231),
    "NOdata, Equivalence ~ NO": ("NOdata", "NO", "Equivalence", 1, 0.0925989),
    "NOdata, NO ~ Equivalence": ("NOdata", "Equivalence", "NO", 1, 8.16647),
    "CO2data": ("CO2data", "GNP", "CO2", 1, 70.5757),
    "NPreg": ("NPreg", "x", "yn", 2, 1849.05),
}


def evaluate_curves(pair, x):
    return np.column_stack([np.polyval(curve[::-1], x) for curve in CURVE_PAIRS[pair][0]])


def make_curve_rows(pair, corruption, seed):
    """Return X, y, and the number of injected outliers, which are the last rows."""
    rng, x = np.random.default_rng(seed), np.linspace(*CURVE_PAIRS[pair][1])
    x, y = np.tile(x, 2), evaluate_curves(pair, x).T.ravel()
    gross_count = round(0.1 * len(x))
    gross_y = y.mean() + rng.choice([-1, 1], gross_count) * rng.uniform(15, 40, gross_count)
    outlier_x, outlier_y = {
        "outlier at (16, 8)": ([16], [8]),
        "outlier at (16, 40)": ([16], [40]),
        "10% gross": (rng.uniform(x.min(), x.max(), gross_count), gross_y),
    }.get(corruption, ([], []))
    if corruption == "uniform noise":
        y = y + rng.uniform(-0.5, 0.5, len(y))
    return np.r_[x, outlier_x][:, np.newaxis], np.r_[y, outlier_y], len(outlier_x)


def compute_curve_error(pair, model, features=lambda X: X):
    """Return the RMSE between the true curves and the model's, in their best-matching order."""
    x = np.linspace(*CURVE_PAIRS[pair][1])
    fitted = model.predict_models(features(x[:, np.newaxis]))
    differences = (fitted[:, order] - evaluate_curves(pair, x) for order in permutations(range(2)))
    return min(np.sqrt(np.mean(difference**2)) for difference in differences)


def append_squares(X):
    return np.hstack([X, X**2])


def make_linear_mixture(n, d, c, seed, noise=0.1):
    """Return rows that each follow one of c random planes 3 apart at the origin, and the slopes."""
    rng = np.random.default_rng(seed)
    X, coef, labels = rng.normal(size=(n, d)), rng.normal(size=(c, d)), rng.integers(c, size=n)
    y = np.einsum("ij,ij->i", X, coef[labels]) + 3.0 * labels + noise * rng.normal(size=n)
    return X, y, coef


def make_non_normal_mixture(n, c, noise, seed):
    """Return X and y of c lines, with the noise that `NOISE_GENERATORS` names."""
    X, y, slopes = make_linear_mixture(n, 1, c, seed, noise=0.0)
    labels = np.abs(y[:, np.newaxis] - X * slopes.T - 3.0 * np.arange(c)).argmin(axis=1)
    return X, y + 0.25 * NOISE_GENERATORS[noise](np.random.default_rng([seed, 1]), X[:, 0], labels)


def load_classic_fit(name, data_directory=DATA_DIRECTORY):
    """Return X, y and the best known objective."""
    file, feature, target, degree, best_objective = CLASSIC_FITS[name]
    table = pd.read_csv(data_directory / "switching" / f"{file}.csv")
    X = table[[feature]].to_numpy()
    return append_squares(X) if degree == 2 else X, table[target].to_numpy(), best_objective


def split_target(table):
    values = table.to_numpy(np.float64)
    return np.ascontiguousarray(values[:, :-1]), values[:, -1].copy()


def load_regression_set(name, data_directory=DATA_DIRECTORY):
    return split_target(pd.read_csv(data_directory / "regression" / f"{name}.csv.gz"))


def load_fermentation_sets(data_directory=DATA_DIRECTORY):
    with (data_directory / "as-saved" / "数据集.xlsx").open("rb") as file:
        sheet = CalamineWorkbook.from_filelike(file).get_sheet_by_index(0, load_merged_cells=False)
    workbook = pd.DataFrame(sheet.to_python()[2:])
    runs = [
        pd.read_csv(data_directory / "switching" / f"pensim_random_batch_{k}.csv") for k in (0, 1)
    ]
    return {"workbook": split_target(workbook), "PenSim": split_target(pd.concat(runs))}
