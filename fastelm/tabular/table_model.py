"""An estimator together with the encoding of its training table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from fastelm.tabular.encoding import Encoding

FORWARDED_METHODS = (
    "decision_function",
    "memberships",
    "outlier_scores",
    "predict_interval",
    "predict_log_proba",
    "predict_models",
    "predict_proba",
    "saturation",
    "score",
)


@dataclass
class TableModel:
    """A model that predicts from raw columns, text and missing values included.

    `fastelm.load` returns it for a file that ``fastelm fit`` wrote. Where the estimator has them,
    `predict_proba`, `predict_log_proba`, `decision_function`, `predict_interval`,
    `predict_models`, `memberships`, `outlier_scores`, `saturation` and `score` take raw columns
    too, and `classes_` lists the classes.

    Parameters
    ----------
    estimator : estimator
        Fitted on the encoded inputs.
    encoding : Encoding
        The columns, their categories and their fill values.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastelm.tabular.encoding import Feature
    >>> features = [Feature("flow", [1.5]), Feature("site", [0.5, 0.5], ["east", "west"])]
    >>> model = TableModel(None, Encoding(features, ["y"], ["flow", "site", "y"]))
    >>> model.transform(pd.DataFrame({"site": ["west", None], "flow": [2.0, None]}))
    array([[2. , 0. , 1. ],
           [1.5, 0.5, 0.5]])
    """

    estimator: Any
    encoding: Encoding

    def transform(self, X: Any) -> np.ndarray:
        """Encode raw columns as the estimator's inputs.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_columns)
            A pandas, polars or PyArrow table is matched by column name, and an array by position.

        Returns
        -------
        ndarray of shape (n_samples, n_inputs)
        """
        from fastelm.tabular.frames import read_frame  # needs PyArrow, which `load` doesn't

        batch, columns = read_frame(X, self.encoding)
        return self.encoding.encode(batch, columns)[0]

    def predict(self, X: Any) -> np.ndarray:
        """Predict from raw columns.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_columns)
            As for `transform`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        return self.estimator.predict(self.transform(X))

    def __getattr__(self, name: str) -> Any:
        if name == "classes_":
            return self.estimator.classes_
        if name not in FORWARDED_METHODS:
            raise AttributeError(f"'TableModel' object has no attribute {name!r}")
        method: Callable[..., Any] = getattr(self.estimator, name)

        @wraps(method)
        def call_with_encoded_inputs(X: Any, *args: Any, **kwargs: Any) -> Any:
            return method(self.transform(X), *args, **kwargs)

        return call_with_encoded_inputs

    def __dir__(self) -> list[str]:
        names = [name for name in (*FORWARDED_METHODS, "classes_") if hasattr(self, name)]
        return [*super().__dir__(), *names]
