"""Extreme learning machines, PSO-ELM and fuzzy c-regression on fused Numba kernels."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

__all__ = [
    "AutoELMClassifier",
    "AutoELMRegressor",
    "CHSFCRegressor",
    "CascadedHiddenSpace",
    "ELMClassifier",
    "ELMRegressor",
    "FCRegressor",
    "Forecaster",
    "KernelELMClassifier",
    "KernelELMRegressor",
    "PSOELMClassifier",
    "PSOELMRegressor",
    "Progress",
    "TableModel",
    "export_weights",
    "load",
    "save",
    "to_onnx",
]

# Names load on first use, so that `fastelm --help` and `fastelm.kernels` skip scikit-learn.
_MODULE_BY_NAME = {
    "AutoELMClassifier": "models.auto_elm",
    "AutoELMRegressor": "models.auto_elm",
    "CHSFCRegressor": "models.chs_fcr",
    "CascadedHiddenSpace": "models.cascade",
    "ELMClassifier": "models.classifiers",
    "ELMRegressor": "models.elm",
    "FCRegressor": "models.fcr",
    "KernelELMClassifier": "models.kernel_elm",
    "KernelELMRegressor": "models.kernel_elm",
    "Forecaster": "models.forecaster",
    "PSOELMClassifier": "models.classifiers",
    "PSOELMRegressor": "models.pso_elm",
    "Progress": "pso.monitor",
    "TableModel": "tabular.table_model",
    "export_weights": "export.weights",
    "load": "export.model_file",
    "save": "export.model_file",
    "to_onnx": "export.onnx_graph",
}
_SUBMODULES = ("kernels", "metrics", "plots", "reference")

if TYPE_CHECKING:
    from fastelm import kernels as kernels
    from fastelm import metrics as metrics
    from fastelm import plots as plots
    from fastelm import reference as reference
    from fastelm.export.model_file import load, save
    from fastelm.export.onnx_graph import to_onnx
    from fastelm.export.weights import export_weights
    from fastelm.models.auto_elm import AutoELMClassifier, AutoELMRegressor
    from fastelm.models.cascade import CascadedHiddenSpace
    from fastelm.models.chs_fcr import CHSFCRegressor
    from fastelm.models.classifiers import ELMClassifier, PSOELMClassifier
    from fastelm.models.elm import ELMRegressor
    from fastelm.models.fcr import FCRegressor
    from fastelm.models.forecaster import Forecaster
    from fastelm.models.kernel_elm import KernelELMClassifier, KernelELMRegressor
    from fastelm.models.pso_elm import PSOELMRegressor
    from fastelm.pso.monitor import Progress
    from fastelm.tabular.table_model import TableModel
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"fastelm.{name}")
        if name in _MODULE_BY_NAME:
            return getattr(import_module(f"fastelm.{_MODULE_BY_NAME[name]}"), name)
        raise AttributeError(f"module 'fastelm' has no attribute {name!r}")


def __dir__() -> list[str]:
    # `help` loads every listed name, and `plots` needs the cli extra.
    return [*__all__, "kernels", "metrics", "reference", "__version__"]
