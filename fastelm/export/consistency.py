"""Consistency checks on the fitted attributes of a model, for `save` and `load`.

Estimators are identified by name, so that checking a predictor does not import scikit-learn.
"""

from typing import Any

import numpy as np

from fastelm.auto.model import check_auto_attributes
from fastelm.elm.calibration import check_calibration
from fastelm.elm.intervals import check_intervals
from fastelm.elm.online import Stream
from fastelm.kernel_elm.functions import KERNEL_NAMES
from fastelm.kernels.elm.activations import ACTIVATIONS
from fastelm.kernels.runtime.checks import check_choice, check_finite


def check_consistent(model: Any, estimator_name: str) -> None:
    """Raise `ValueError` if the fitted attributes are invalid for the class `estimator_name`."""
    family = estimator_name.removesuffix("Regressor").removesuffix("Classifier")
    if estimator_name.endswith("Classifier") != hasattr(model, "classes_"):
        raise ValueError("classes_ must be present in a classifier, and only there")
    if family == "Forecaster":
        return _check_forecaster(model)
    feature_count = _get_size(model, "n_features_in_")
    if hasattr(model, "feature_names_in_") and model.feature_names_in_.shape != (feature_count,):
        raise ValueError(f"feature_names_in_ must hold {feature_count} names")
    if family == "AutoELM":
        return check_auto_attributes(vars(model))
    _check_feature_bounds(model, feature_count)
    if family in ("ELM", "PSOELM"):
        _check_network(model, _check_nodes(model, feature_count), has_stream=family == "ELM")
    if family in ("CascadedHiddenSpace", "CHSFC"):
        feature_count = _check_cascade(model, _check_nodes(model, feature_count))
    if family in ("FC", "CHSFC"):
        _check_switching(model, feature_count)
    if family == "CHSFC" and model.gate_ is not None:
        _check_shapes(
            model,
            linear_weights_=(model.n_features_in_,),
            linear_intercept_=(),
            deviation_range_=(2,),
            deviation_decay_=(),
        )
    if family == "KernelELM":
        _check_kernel_model(model, feature_count)


def _check_feature_bounds(model: Any, feature_count: int) -> None:
    if model.feature_bounds_ is not None:
        lower, upper = _get_floats(model, "feature_bounds_", (2, feature_count))
        if not (lower <= upper).all():
            raise ValueError("feature_bounds_ must hold lower bounds and then upper bounds")


def _check_nodes(model: Any, feature_count: int) -> int:
    """Check the hidden layer, and return its node count."""
    node_count = _get_size(model, "n_hidden_")
    check_choice("activation_", model.activation_, ACTIVATIONS)
    _check_shapes(
        model,
        feature_mean_=(feature_count,),
        input_weights_=(feature_count, node_count),
        biases_=(node_count,),
    )
    _check_scale(model, "feature_scale_", feature_count)
    return node_count


def _get_target_shape(model: Any) -> tuple[int, ...]:
    target_shape = np.shape(model.output_weights_)[:-1][:1]
    if hasattr(model, "classes_"):
        (class_count,) = model.classes_.shape
        target_shape = () if class_count == 2 else (class_count,)
        _check_shapes(model, class_weight_=(class_count,))
        check_calibration(model.calibration_)
    return target_shape


def _check_kernel_model(model: Any, feature_count: int) -> None:
    check_choice("kernel_", model.kernel_, KERNEL_NAMES)
    _check_parameters(model, gamma=model.gamma_, degree=model.degree_)
    center_count, target_shape = len(model.centers_), _get_target_shape(model)
    _check_shapes(
        model,
        feature_mean_=(feature_count,),
        centers_=(center_count, feature_count),
        output_weights_=(*target_shape, center_count),
        intercept_=target_shape,
        gamma_=(),
    )
    _check_scale(model, "feature_scale_", feature_count)


def _check_network(model: Any, node_count: int, has_stream: bool) -> None:
    target_shape = _get_target_shape(model)
    _check_shapes(
        model,
        output_weights_=(*target_shape, node_count),
        linear_weights_=(*target_shape, model.n_features_in_),
        intercept_=target_shape,
        alpha_=(),
    )
    if getattr(model, "intervals_", None) is not None:
        check_intervals(model.intervals_, model.n_features_in_, np.size(model.intercept_))
    if has_stream:
        stream = Stream.from_dict(model.stream_)
        stream.check_shapes(model.n_features_in_, node_count, np.size(model.intercept_))


def _check_cascade(model: Any, node_count: int) -> int:
    """Check the projection, and return its component count."""
    component_count = _get_size(model, "n_components_")
    # Without a projection, the nodes are the components.
    if model.components_ is not None or component_count != node_count:
        _check_shapes(
            model,
            components_=(component_count, node_count),
            offset_=(component_count,),
            explained_variance_=(component_count,),
        )
    return component_count


def _check_switching(model: Any, feature_count: int) -> None:
    _check_parameters(model, **model.get_params())  # m and robust are read after the fit too
    model_count = _get_size(model, "n_models_")
    weights_name = "output_weights_" if hasattr(model, "components_") else "coef_"
    _check_shapes(model, **{weights_name: (model_count, feature_count)})
    _check_shapes(
        model,
        intercept_=(model_count,),
        centres_=(model_count, feature_count),
        sigma_=(),
    )
    _check_scale(model, "centre_scale_", feature_count)
    if model.gate_ is not None:
        _check_shapes(
            model,
            gate_=(model_count, feature_count + 1),
            experts_=(model_count, feature_count + 1),
            shrinkage_=(),
        )


def _check_forecaster(model: Any) -> None:
    window_size, step_count = int(model.lags_.max()), model.step_groups_.size
    _check_shapes(model, window_=(window_size,), step_errors_=(step_count,))
    if model.exogenous_window_.shape != (window_size, *model.exogenous_weights_.shape):
        raise ValueError("exogenous_window_ does not match lags_ and exogenous_weights_")
    input_count = len(model.lags_) + 3 * len(model.exogenous_weights_)
    expected = [input_count] * len(model.representations_) * len(model.step_groups_)
    if [member.n_features_in_ for member in model.estimators_] != expected:
        raise ValueError("estimators_ does not match lags_, representations_ and step_groups_")


def _check_parameters(model: Any, **parameters: Any) -> None:
    from fastelm.models.base import check_settings

    check_settings(type(model), **parameters)


def _get_size(model: Any, name: str) -> int:
    size = getattr(model, name)
    if type(size) is not int or size < 1:
        raise ValueError(f"{name} must be a positive integer")
    return size


def _get_floats(model: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    value = getattr(model, name)
    if not shape and isinstance(value, float | int):
        return np.array([value])
    is_array = isinstance(value, np.ndarray) and value.dtype == np.float64 and value.size > 0
    if not is_array or value.shape != shape:
        raise ValueError(f"{name} must be an array of float64 with shape {shape}")
    return value


def _check_shapes(model: Any, **shapes: tuple[int, ...]) -> None:
    for name, shape in shapes.items():
        check_finite(name, _get_floats(model, name, shape))


def _check_scale(model: Any, name: str, length: int) -> None:
    """An infinite scale is allowed: it maps a constant feature to zero."""
    if not (_get_floats(model, name, (length,)) > 0).all():
        raise ValueError(f"{name} must be positive")
