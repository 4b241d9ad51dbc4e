"""The output columns of `predict`, and its notes on imputed and out-of-range cells."""

import argparse
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastelm.cli.options import format_flag
from fastelm.cli.terminal import format_names
from fastelm.tabular.cells import Notation
from fastelm.tabular.column_names import deduplicate_names
from fastelm.tabular.encoding import Encoding, Feature
from fastelm.tabular.readers import TableReader
from fastelm.tabular.table_model import TableModel

type Columns = dict[str, np.ndarray]

# For each optional output: the estimator method, and the models that have it.
OPTIONAL_OUTPUTS = {
    "interval": ("predict_interval", "a pso-elm or auto-elm regression model"),
    "probabilities": ("predict_proba", "a classifier"),
    "per_model": ("predict_models", "an fcr or chs-fcr model"),
    "memberships": ("memberships", "an fcr or chs-fcr model"),
    "outlier_scores": ("outlier_scores", "an fcr or chs-fcr model"),
}
RANGE_IN_SCALES = 20


def wrap_estimator(model: Any) -> TableModel:
    """Return `model` as a `TableModel`. A model saved from Python has no fill values."""
    if isinstance(model, TableModel):
        return model
    if hasattr(model, "horizon"):
        raise ValueError("a Forecaster predicts no rows; use fastelm forecast, or fastelm.load")
    if not hasattr(model, "predict"):
        raise ValueError(f"a {type(model).__name__} is a transformer, and makes no predictions")
    has_names = hasattr(model, "feature_names_in_")
    names = deduplicate_names(model.feature_names_in_ if has_names else [""] * model.n_features_in_)
    features = list(map(Feature, names))
    for index, labels in enumerate(getattr(model, "categories_", ())):  # AutoELM takes NaN and text
        features[index].ordinal = True
        if labels == [] or any(isinstance(label, str) for label in labels or ()):
            texts = Notation().normalize_texts(pa.array(map(str, labels), pa.string()))
            features[index].categories = texts.fill_null("").to_pylist()
            model.categories_[index] = list(range(len(labels)))  # the encoding passes indices
    return TableModel(model, Encoding(features, [], names, has_names))


def estimate_missing_bounds(model: TableModel) -> None:
    """Derive `bounds` from the scaling, for a model saved from Python or in format version 1."""
    features, estimator = model.encoding.features, model.estimator
    if any(feature.bounds for feature in features) or not hasattr(estimator, "feature_mean_"):
        return
    for feature, inputs in zip(features, model.encoding.slices.values(), strict=True):
        mean, scale = estimator.feature_mean_[inputs.start], estimator.feature_scale_[inputs.start]
        # The ones of a sparse 0/1 column lie many standard deviations from its mean.
        if feature.categories is None and not math.isclose(scale**2, mean * (1 - mean)):
            feature.bounds = [mean - RANGE_IN_SCALES * scale, mean + RANGE_IN_SCALES * scale]


def check_requested_outputs(estimator: Any, args: argparse.Namespace) -> None:
    for option, (method, expected_model) in OPTIONAL_OUTPUTS.items():
        if getattr(args, option) and not hasattr(estimator, method):
            raise ValueError(f"{format_flag(option)} requires {expected_model}")


def iterate_output_tables(
    model: TableModel, table: TableReader, args: argparse.Namespace
) -> Iterator[pa.Table]:
    """Yield the output in batches, with one row for each row of `table`; then add its notes."""
    encoding = model.encoding
    inputs = encoding.match_columns(encoding.names, table.columns, table.has_header)
    if table.has_header != encoding.named:
        table.add_note("columns were matched by position")
    copied = list(dict.fromkeys(map(table.find_column, args.keep)))
    targets = _find_target(encoding, table, args) if args.memberships or args.outlier_scores else []
    # One row of zeros gives the output's schema, even for a table without rows.
    template = _compute_columns(model, np.zeros((1, encoding.width)), np.zeros(1), args)
    if conflicts := template.keys() & copied:
        raise ValueError(f"--keep {conflicts.pop()}: an output column has that name")

    imputed_counts, out_of_range_counts = np.zeros((2, len(inputs)), int)
    row_count = out_of_range_row_count = 0
    columns = list(dict.fromkeys(inputs + copied + targets))
    for batch in encoding.split_batches(table.iterate_batches(columns)):
        X, imputed_rows = encoding.encode(batch, inputs)
        is_out_of_range = encoding.find_out_of_range(X)
        imputed_counts += [len(rows) for rows in imputed_rows]
        if is_out_of_range.any():
            out_of_range_counts += is_out_of_range.sum(axis=0)
            out_of_range_row_count += int(is_out_of_range.any(axis=1).sum())
        row_count += len(batch)
        y = batch.get_numbers(targets[0]) if targets else None
        outputs = _compute_columns(model, X, y, args)
        yield pa.table({name: batch.columns[name] for name in copied} | outputs)
    if not row_count:
        empty_columns = {name: pa.array([], pa.string()) for name in copied}
        yield pa.table(empty_columns | {name: values[:0] for name, values in template.items()})

    if imputed_counts.any():
        counts = _format_counts(inputs, imputed_counts)
        table.add_note(f"cells that are missing or of an unknown category: {counts}")
    if out_of_range_row_count:
        table.add_note(
            f"{out_of_range_row_count:,} of {row_count:,} rows lie far outside the training range, "
            f"so their predictions are unreliable: {_format_counts(inputs, out_of_range_counts)}"
        )


def _find_target(encoding: Encoding, table: TableReader, args: argparse.Namespace) -> list[str]:
    """Return the column with the actual values, which memberships and outlier scores require."""
    if args.target:
        return [table.find_column(args.target)]
    message = "--memberships and --outlier-scores require the actual values"
    if not encoding.targets:
        raise ValueError(f"{message}; name their column with --target")
    try:
        return encoding.match_columns(encoding.targets, table.columns, table.has_header)
    except ValueError as error:
        raise ValueError(f"{message}: {error}") from error


def _compute_columns(model: TableModel, X: np.ndarray, y: Any, args: argparse.Namespace) -> Columns:
    estimator = model.estimator
    predicted = estimator.predict(X).reshape(len(X), -1)
    targets = model.encoding.targets or range(1, predicted.shape[1] + 1)
    suffixes = [f"_{target}" for target in targets] if predicted.shape[1] > 1 else [""]
    columns = _name_columns("prediction", predicted, suffixes)
    if args.interval:
        bounds = estimator.predict_interval(X, args.interval).reshape(len(X), -1, 2)
        columns |= _name_columns("lower", bounds[..., 0], suffixes)
        columns |= _name_columns("upper", bounds[..., 1], suffixes)
    if args.probabilities:
        labels = [f"_{label}" for label in estimator.classes_]
        columns |= _name_columns("probability", estimator.predict_proba(X), labels)
    if args.per_model:
        columns |= _name_columns("model", estimator.predict_models(X))
    if args.memberships:
        columns |= _name_columns("membership", _score_labeled_rows(estimator.memberships, X, y))
    if args.outlier_scores:
        columns["outlier_score"] = _score_labeled_rows(estimator.outlier_scores, X, y)
    return columns


def _score_labeled_rows(method: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return `method(X, y)`, masked in the rows whose target is missing."""
    values = np.ma.masked_array(method(X, np.nan_to_num(y)), mask=False)
    values[np.isnan(y)] = np.ma.masked
    return values


def _name_columns(prefix: str, values: np.ndarray, suffixes: Sequence[str] = ()) -> Columns:
    suffixes = suffixes or [f"_{index + 1}" for index in range(values.shape[1])]
    return {prefix + suffix: column for suffix, column in zip(suffixes, values.T, strict=True)}


def _format_counts(names: list[str], counts: np.ndarray) -> str:
    pairs = zip(names, counts, strict=True)
    return format_names([f"{name!r} ({count:,})" for name, count in pairs if count])
