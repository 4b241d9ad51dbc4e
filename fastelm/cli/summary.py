"""The results of `fit`, as the object that `--json` prints."""

import argparse
from typing import Any

from fastelm.cli.estimators import get_model_label
from fastelm.cli.scoring import Scores, average_scores, compute_scores
from fastelm.cli.terminal import format_option_names
from fastelm.importance import Importances, compute_permutation_importances
from fastelm.progress import log_duration
from fastelm.tabular.dataset import Dataset
from fastelm.tabular.encoding import Encoding
from fastelm.tabular.labeled_data import LabeledData
from fastelm.tabular.split import MAX_CATEGORIES, Split

type Summary = dict[str, Any]

SELECTED_PARAMETERS = (
    "n_models",
    "n_hidden",
    "n_components",
    "activation",
    "kernel",
    "gamma",
    "alpha",
    "shrinkage",
)
MAX_IMPORTANCE_FEATURES = 2000  # the cost is quadratic in the feature count


def summarize_data(args: argparse.Namespace, dataset: Dataset, split: Split) -> Summary:
    """Describe how the table was read and split."""
    encoding = split.encoding
    categories = {f.name: f.categories for f in encoding.features if f.categories}
    notes = [
        f"{name!r}: only the {MAX_CATEGORIES} most frequent categories are encoded"
        for name, labels in categories.items()
        if len(labels) == MAX_CATEGORIES
    ]
    return {
        "file": str(dataset.table.path),
        "format": dataset.table.format_description,
        "rows": len(split.train) + (0 if split.method == "file" else len(split.test)),
        "train_rows": len(split.train),
        "test_rows": len(split.test),
        "split": None if split.method == "file" else args.split or "auto",
        "test_set": split.method,
        "rows_without_target": split.missing_target_count,
        "target": dataset.targets[0] if len(dataset.targets) == 1 else dataset.targets,
        "classes": None if dataset.classes is None else dataset.classes.tolist(),
        "features": encoding.names,
        "categories": categories,
        "filled": split.imputed_counts,
        "left_out": dataset.excluded,
        "notes": [*map(format_option_names, dataset.table.notes), *notes],
    }


def summarize_scores(model: Any, split: Split, seconds: float, is_switching: bool) -> Summary:
    """Return the training and test scores of a fitted model, and its fit time."""

    def score_rows(rows: LabeledData) -> Scores | None:
        if not rows:
            return None
        scores = compute_scores(model, rows, is_switching)
        by_target = dict(zip(split.encoding.targets, scores, strict=True))
        return average_scores(scores) | ({"by_target": by_target} if len(scores) > 1 else {})

    with log_duration(f"scoring {type(model).__name__}"):
        return {
            "train": score_rows(split.train),
            "test": score_rows(split.test),
            "seconds": seconds,
        }


def summarize_model(name: str, model: Any, encoding: Encoding) -> Summary:
    """Describe a fitted model: what it selected, its stages and its diagnostics."""
    selected = {key: getattr(model, f"{key}_", None) for key in SELECTED_PARAMETERS}
    return {
        "model": name,
        "label": get_model_label(name, model),
        "seed": model.random_state,
        "chosen": {key: value for key, value in selected.items() if value is not None},
        "search": getattr(model, "search", None),
        "metric": getattr(model, "metric", None),
        "stages": model.scores_ if name == "pso-elm" else None,
        "validation_error": getattr(model, "validation_error_", None),
        "diagnostics": getattr(model, "diagnostics_", None),
        "lines": _summarize_linear_models(model, encoding) if name == "fcr" else None,
    }


def compute_importances(model: Any, split: Split, seed: int) -> Importances | None:
    """Return each feature's permutation importance on the test rows, or else the training rows."""
    if len(split.encoding.features) > MAX_IMPORTANCE_FEATURES:
        return None
    rows = split.test or split.train
    with log_duration("permutation importances"):
        return compute_permutation_importances(model, rows.X, rows.y, split.encoding.slices, seed)


def _summarize_linear_models(model: Any, encoding: Encoding) -> Summary:
    """Return FCR's linear models, in the units of the table."""
    inputs = []
    for feature in encoding.features:
        inputs += [f"{feature.name} = {c}" for c in feature.categories or ()] or [feature.name]
    return {"inputs": inputs, "intercept": model.intercept_, "coef": model.coef_}
