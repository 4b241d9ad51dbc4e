"""The estimator behind each model name."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from fastelm.cli.options import format_flag

WIDE_NODE_COUNT = 1000
SEARCH_LABELS = {
    "pso": "PSO-ELM",
    "ga": "GA-ELM",
    "de": "DE-ELM",
    "gwo": "GWO-ELM",
    "random": "random-search ELM",
}


@dataclass(frozen=True)
class ModelSpec:
    """How to construct a model."""

    label: str
    class_prefix: str  # "module:Name", to which "Regressor" or "Classifier" is appended
    fixed: dict[str, Any] = field(default_factory=dict)  # parameters that flags do not change
    is_switching: bool = False  # a switching model takes one numeric target
    is_ordinal: bool = False  # it takes category indices and NaN, not one-hot and imputed inputs

    @property
    def is_baseline(self) -> bool:
        return not self.class_prefix.startswith("fastelm:")


def _specify_published_search(search: str) -> ModelSpec:
    fixed = {"search": search, "polish": False, "linear_term": False}
    suffix = "as published (swarm only)" if search == "pso" else "(search only)"
    return ModelSpec(f"{SEARCH_LABELS[search]} {suffix}", "fastelm:PSOELM", fixed)


MODELS = {
    "linear": ModelSpec("linear", ""),  # see `_build_linear_baseline`
    "elm": ModelSpec("plain ELM", "fastelm:ELM"),
    "wide-elm": ModelSpec(
        f"plain ELM, {WIDE_NODE_COUNT:,} nodes",
        "fastelm:ELM",
        {"n_hidden": WIDE_NODE_COUNT, "linear_term": False},
    ),
    "published-pso-elm": _specify_published_search("pso"),
    "ga-elm": _specify_published_search("ga"),
    "de-elm": _specify_published_search("de"),
    "gwo-elm": _specify_published_search("gwo"),
    "pso-elm": ModelSpec("PSO-ELM", "fastelm:PSOELM"),
    "auto-elm": ModelSpec("AutoELM", "fastelm:AutoELM", is_ordinal=True),
    "kernel-elm": ModelSpec("kernel ELM", "fastelm:KernelELM"),
    "fcr": ModelSpec("FCR", "fastelm:FC", is_switching=True),
    "chs-fcr": ModelSpec("CHS-FCR", "fastelm:CHSFC", is_switching=True),
    "random-forest": ModelSpec("random forest", "sklearn.ensemble:RandomForest"),
    "xgboost": ModelSpec("XGBoost", "xgboost:XGB"),
}


def build_estimator(name: str, task: str, parameters: dict[str, Any]) -> Any:
    """Construct model `name` with those of `parameters` that it accepts.

    A baseline from another library keeps its defaults, and uses the same number of threads.
    """
    spec = MODELS[name]
    if spec.is_switching and task == "classify":
        raise ValueError(f"--model {name} can't classify; use pso-elm or auto-elm")
    if name == "linear":
        return _build_linear_baseline(task)
    model = resolve_name(
        spec.class_prefix + ("Classifier" if task == "classify" else "Regressor")
    )()
    if spec.is_baseline:
        parameters = {"n_jobs": parameters.get("n_jobs") or -1}
    parameters = parameters | spec.fixed
    return model.set_params(
        **{key: parameters[key] for key in parameters.keys() & model.get_params()}
    )


def _build_linear_baseline(task: str) -> Any:
    """Return logistic or ridge regression on standardized features, from scikit-learn."""
    from sklearn.linear_model import LogisticRegression, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if task == "classify":
        return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    alphas = [10 ** (exponent / 2) for exponent in range(-12, 13)]
    return make_pipeline(StandardScaler(), RidgeCV(alphas, alpha_per_target=True))


def reject_unused_parameters(parameters: dict[str, Any], models: dict[str, Any]) -> None:
    """Raise `ValueError` for a parameter that would have no effect on any of `models`."""
    accepted = {"n_jobs", "random_state"}
    for name, model in models.items():
        if not MODELS[name].is_baseline:
            accepted |= model.get_params().keys() - MODELS[name].fixed.keys()
    for key in parameters:
        if key not in accepted:
            raise ValueError(f"{format_flag(key)} does not apply to --model {' or '.join(models)}")


def get_model_label(name: str, model: Any) -> str:
    """Return a label that names the optimizer, and each addition to the published algorithm."""
    spec = MODELS[name]
    if name not in ("elm", "pso-elm"):
        return spec.label
    label = SEARCH_LABELS[model.search] if name == "pso-elm" else "ELM"
    if name == "pso-elm" and "polish" in model.scores_:
        return f"{label} + gradient polish"
    if model.linear_term is True or "linear" in getattr(model, "scores_", ()):
        return f"{label} + linear term"
    return label if name == "pso-elm" else spec.label
