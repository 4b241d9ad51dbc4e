"""Each estimator's prediction as a `Formula` of its fitted attributes."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastelm.export.formula import INFINITY, Expression, Formula
from fastelm.kernels.elm.activations import ACTIVATIONS

ONNX_FUNCTIONS = {  # the activation record names its function by the ONNX operator
    "Sigmoid": lambda z: ((z / 2).apply("tanh") + 1) / 2,  # exp(-z) would overflow in a workbook
    "Relu": lambda z: z.clip(0, INFINITY),
}


def build_formula(model: Any) -> Formula:
    """Return the formula of ``predict`` or, for a classifier, of ``decision_function``."""
    is_switching = hasattr(model, "gate_")
    if not (is_switching or hasattr(model, "output_weights_")) or hasattr(model, "tables_"):
        raise TypeError(
            "export_weights takes an ELM, PSO-ELM, kernel ELM, FCR or CHS-FCR model, "
            f"not {type(model).__name__}; `to_onnx` exports an AutoELM regressor"
        )
    formula = Formula(getattr(model, "feature_mean_", np.zeros(model.n_features_in_)))
    z = formula.inputs
    if (bounds := model.feature_bounds_) is not None:
        lower, upper = map(formula.add_array, ("lower_bound", "upper_bound"), bounds, strict=True)
        z = formula.add_step("clipped", z.clip(lower, upper))
    hidden = z
    if hasattr(model, "feature_mean_"):
        centered = z - formula.add_array("feature_mean", model.feature_mean_)
        z = formula.add_step(
            "scaled", centered / formula.add_array("feature_scale", model.feature_scale_)
        )
        add_layer = add_kernel if hasattr(model, "kernel_") else add_hidden_layer
        hidden = formula.add_step("hidden", add_layer(formula, model, z))
    if is_switching:
        formula.add_step("prediction", add_switching_output(formula, model, z, hidden))
        return formula
    output = hidden @ formula.add_weights("output_weights", model.output_weights_)
    if hasattr(model, "linear_weights_"):
        output += z @ formula.add_weights("linear_weights", model.linear_weights_)
    output += formula.add_array("intercept", model.intercept_)
    formula.add_step("class_scores" if is_classifier(model) else "prediction", output)
    return formula


def add_squared_distances(formula: Formula, z: Expression, centers: np.ndarray) -> Expression:
    """Return ‖z - c‖² for each row c of `centers`."""
    norms = formula.add_array("center_norms", (centers**2).sum(axis=1))
    return (z * z).reduce("sum") + norms - z @ formula.add_weights("centers", centers) * 2


def add_hidden_layer(formula: Formula, model: Any, z: Expression) -> Expression:
    activation, W, b = ACTIVATIONS[model.activation_], model.input_weights_, model.biases_
    if activation.is_radial:
        u = add_squared_distances(formula, z, W.T) * formula.add_array(
            "minus_gamma", -np.exp(b) / len(W)
        )
    else:
        u = z @ formula.add_array("input_weights", W) + formula.add_array("biases", b)
    name, u = activation.onnx_operator, formula.add_step("pre_activation", u)
    return ONNX_FUNCTIONS[name](u) if name in ONNX_FUNCTIONS else u.apply(name.lower())


def add_kernel(formula: Formula, model: Any, z: Expression) -> Expression:
    if model.kernel_ == "rbf":
        return (add_squared_distances(formula, z, model.centers_) * -float(model.gamma_)).apply(
            "exp"
        )
    products = z @ formula.add_weights("centers", model.centers_)
    if model.kernel_ == "linear":
        return products + model.n_features_in_
    return (products * float(model.gamma_) + 1) ** int(model.degree_)


def add_switching_output(
    formula: Formula, model: Any, scaled: Expression, z: Expression
) -> Expression:
    """Return the gated mean of the local models of `z`, which for CHS-FCR is the hidden layer."""

    def add_affine(name: str, x: Expression, weights: Any, intercept: Any) -> Expression:
        product = x @ formula.add_weights(f"{name}_weights", weights)
        return formula.add_step(name, product + formula.add_array(f"{name}_intercept", intercept))

    if getattr(model, "components_", None) is not None:
        z = add_affine("components", z, model.components_, model.offset_)
    if model.gate_ is None:
        weights = model.coef_ if hasattr(model, "coef_") else model.output_weights_
        experts = add_affine("experts", z, weights, model.intercept_)
        z = formula.add_step("position", z / formula.add_array("center_scale", model.centre_scale_))
        distances = add_squared_distances(formula, z, model.centres_ / model.centre_scale_)
        closeness = formula.add_step("closeness", distances.clip(1e-100, INFINITY) ** -1)
        gates = (closeness / closeness.reduce("max")) ** (1 / (float(model.m) - 1))
    else:
        experts = add_affine("experts", z, model.experts_[:, 1:], model.experts_[:, 0])
        scores = add_affine("gate_scores", z, model.gate_[:, 1:], model.gate_[:, 0])
        gates = (scores - scores.reduce("max")).apply("exp")
    gates = formula.add_step("gates", gates)
    mixture = (gates * experts).reduce("sum") / gates.reduce("sum")
    if model.gate_ is None or not hasattr(model, "deviation_range_"):
        return mixture
    linear = add_affine("linear", scaled, model.linear_weights_, model.linear_intercept_)
    low, high = map(
        formula.add_array, ("min_deviation", "max_deviation"), model.deviation_range_, strict=True
    )
    deviation = formula.add_step("deviation", mixture - linear).clip(low, high)
    return linear + deviation * formula.add_array("shrinkage", model.shrinkage_)
