"""Migration of the estimator attributes that earlier releases stored in model files and pickles."""

from typing import Any

import numpy as np

from fastelm.elm.calibration import DEFAULT_CALIBRATION
from fastelm.elm.drift import RECENT_ROW_COUNT, FeatureStatistics
from fastelm.elm.online import OUT_OF_RANGE, Stream
from fastelm.kernels.linalg.gram_layout import convert_square_gram, get_total_weight
from fastelm.kernels.runtime.buffers import Floats
from fastelm.kernels.staging.blocks import Scaling

FORMAT_VERSION = 2


def migrate_attributes(attributes: dict[str, Any], version: int) -> dict[str, Any]:
    """Convert attributes stored under format `version` to those of `FORMAT_VERSION`.

    The migrated estimator makes the same predictions as the stored one.

    Parameters
    ----------
    attributes : dict
        The fitted attributes, and optionally the constructor parameters. It is not modified.
    version : int
        Format version of `attributes`.

    Returns
    -------
    dict
        The attributes in the current format.
    """
    attributes = dict(attributes)
    if version == 1:
        _migrate_version_1(attributes)
    return attributes


def _migrate_version_1(attributes: dict[str, Any]) -> None:
    """Update `attributes` in place. Their names identify the estimator, even in a subclass."""
    if "alpha_" in attributes and "coef_" in attributes:
        _migrate_network(attributes)
    if "gate_" in attributes or "components_" in attributes:
        attributes["feature_bounds_"] = None
    if "gate_" in attributes:
        _migrate_switching_model(attributes)


def _migrate_switching_model(attributes: dict[str, Any]) -> None:
    """Migrate a fitted FCR or CHS-FCR, which was not shrunk toward a linear fit."""
    attributes["shrinkage_"] = None if attributes["gate_"] is None else 1.0
    if "target_range_" in attributes:  # with a zero linear fit, the deviation is the prediction
        attributes["deviation_range_"] = attributes.pop("target_range_")
        attributes["output_weights_"] = attributes.pop("coef_")
        attributes["linear_weights_"] = np.zeros(len(attributes["feature_mean_"]))
        attributes["linear_intercept_"] = attributes["deviation_decay_"] = 0.0


def _migrate_network(attributes: dict[str, Any]) -> None:
    """Migrate a fitted ELM or PSO-ELM, which had no linear term."""
    attributes["output_weights_"] = attributes.pop("coef_")
    shape = (*np.shape(attributes["intercept_"]), len(attributes["feature_mean_"]))
    attributes["linear_weights_"] = np.zeros(shape)
    attributes["feature_bounds_"] = None
    if "classes_" in attributes:
        # No validation rows remain. Temperatures fitted to least-squares scores follow this curve.
        beta = 1 + float(np.log(len(attributes["classes_"]))) / 2
        attributes["calibration_"] = DEFAULT_CALIBRATION | {"inverse_temperature": beta}
    elif "scores_" in attributes:
        attributes["intervals_"] = None
    if "stream_" in attributes:
        attributes["stream_"] = _migrate_stream(
            len(attributes["feature_mean_"]), **attributes["stream_"]
        )


def _migrate_stream(
    feature_count: int,
    n_rows: int,
    mean: Floats,
    scale: Floats,
    grams: Floats,
    sample: Floats | None,
) -> dict[str, Any]:
    """Convert the square Gram matrices, and replace the sample of training rows by statistics."""
    d, target_count = feature_count, len(mean) - feature_count
    grams = convert_square_gram(grams, target_count)
    if len(grams) > 1:
        grams = np.insert(grams, OUT_OF_RANGE, 0.0, axis=0)
    weight = float(get_total_weight(grams, target_count).sum())
    statistics = FeatureStatistics.from_uncorrelated(Scaling(mean[:d], scale[:d]), weight)
    if sample is not None:
        z = (sample[:, :d] - mean[:d]) / scale[:d]
        weights = np.full(len(sample), weight / len(sample))
        statistics = FeatureStatistics.from_rows(z, weights, min(n_rows, RECENT_ROW_COUNT))
    return Stream(n_rows, mean[d:], scale[d:], grams, statistics).to_dict()
