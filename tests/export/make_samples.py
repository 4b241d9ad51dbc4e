"""Write one small model file of each estimator, with what it predicts.

    python -m tests.export.make_samples

Every later release must open the files of a released format version, so never write those again:
a new version gets a new directory.
"""

import json
from pathlib import Path

import numpy as np

import fastelm
from fastelm.models.migration import FORMAT_VERSION
from fastelm.tabular.encoding import Encoding, Feature
from fastelm.tabular.table_model import TableModel

SAMPLE_DIRECTORY = Path(__file__).parent / "samples" / f"v{FORMAT_VERSION}"
SWARM = {"n_hidden": 6, "n_particles": 3, "n_iter": 2}
CASCADE = {"n_hidden": 8, "n_layers": 2, "n_components": 3}
SETTINGS = {
    "ELMRegressor": {"n_hidden": 6},
    "PSOELMRegressor": SWARM,
    "ELMClassifier": {"n_hidden": 6, "class_weight": "balanced"},
    "PSOELMClassifier": SWARM,
    "FCRegressor": {},
    "CascadedHiddenSpace": CASCADE,
    "CHSFCRegressor": CASCADE,
    "KernelELMRegressor": {},
    "KernelELMClassifier": {},
    "AutoELMRegressor": {},
    "AutoELMClassifier": {},
}


def make_rows(n=60):
    X = np.random.default_rng(0).uniform(-2, 2, (n, 3))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def fit_sample(name, n=60, **settings):
    X, y = make_rows(n)
    if name.endswith("Classifier"):
        y = np.array(["low", "middle", "high"])[np.digitize(y, [-0.5, 0.5])]
    return getattr(fastelm, name)(**SETTINGS[name] | {"random_state": 0} | settings).fit(X, y)


def compute_outputs(model, X):
    if isinstance(model, fastelm.Forecaster):
        return model.predict(np.array(X)[:, :1])
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


def main():
    SAMPLE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    samples = {name: (fit_sample(name), make_rows(3)[0].tolist()) for name in SETTINGS}
    features = [Feature("flow", [0.25]), Feature("site", [0.4, 0.6], ["east", "west"])]
    table = TableModel(fit_sample("ELMRegressor"), Encoding(features, ["y"], ["flow", "site", "y"]))
    samples["TableModel"] = table, [[1.5, "west"], [None, "east"], [-1, "north"]]
    X, y = make_rows()
    forecaster = fastelm.Forecaster(fastelm.ELMRegressor(6), horizon=3, lags=2).fit(y, X[:, :1])
    samples["Forecaster"] = forecaster, X[:3].tolist()
    for name, (model, X) in samples.items():
        fastelm.save(model, SAMPLE_DIRECTORY / f"{name}.fastelm")
        expected = {"X": X, "outputs": compute_outputs(model, X).tolist()}
        (SAMPLE_DIRECTORY / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
