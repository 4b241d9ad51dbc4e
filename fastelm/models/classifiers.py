"""The ELM and PSO-ELM classifiers."""

import os
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from fastelm.data.sampling import RowSample, gather_spaced_rows
from fastelm.data.source import LocalSource
from fastelm.elm.calibration import (
    DEFAULT_CALIBRATION,
    fit_calibration,
    select_classes,
    update_calibration,
)
from fastelm.elm.fit import OUT_OF_FOLD_ROW_COUNT
from fastelm.elm.holdout import Holdout
from fastelm.elm.online import Stream, convert_logits
from fastelm.elm.prediction import Predictor
from fastelm.elm.problem import Problem
from fastelm.elm.ridge import Network
from fastelm.elm.softmax import fit_softmax_output
from fastelm.kernels.runtime.buffers import Floats
from fastelm.models.classification import CLASS_WEIGHT_PARAMETER, ScoreClassifierMixin
from fastelm.models.elm import ELM
from fastelm.models.network import NetworkModel
from fastelm.models.pso_elm import PSOELM
from fastelm.models.validation import read_features
from fastelm.pso.monitor import Progress


class NetworkClassifier(ScoreClassifierMixin, NetworkModel):
    """Base class of the ELM classifiers. With a linear term, their scores are logits."""

    def _blend_linear_term(
        self, problem: Problem, network: Network, holdout: Holdout, seed: int
    ) -> tuple[Network, Holdout, Floats]:
        return fit_softmax_output(problem, network, holdout, seed)

    def _calibrate(self, sample: RowSample, outputs: Floats) -> None:
        self.calibration_ = fit_calibration(outputs, select_classes(sample.y), sample.weights)


class ELMClassifier(NetworkClassifier, ELM):
    """An extreme learning machine for classification: ridge regression on a ±1 target per class.

    Parameters
    ----------
    n_hidden, activation, alpha, forgetting, hidden_weights, random_state, n_jobs
        As for `ELMRegressor`.
    linear_term : bool or "auto", default=False
        If True, add the features to the output layer, and fit it by logistic regression.
    class_weight : dict or "balanced", optional
        A factor for the weight of each class's rows.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
        The labels and their weights.
    calibration_ : dict
        The temperature and link that `predict_proba` applies to the scores.
    input_weights_, biases_, output_weights_, linear_weights_, intercept_
        As for `ELMRegressor`, like its other attributes. They give `decision_function`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastelm import ELMClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> ELMClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        ELM._parameter_constraints | CLASS_WEIGHT_PARAMETER
    )

    def __init__(
        self,
        n_hidden: Any = 50,
        *,
        activation: Any = "sigmoid",
        alpha: float | str = "auto",
        linear_term: bool | str = False,
        forgetting: float = 1.0,
        hidden_weights: Any = None,
        class_weight: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_hidden,
            activation=activation,
            alpha=alpha,
            linear_term=linear_term,
            forgetting=forgetting,
            hidden_weights=hidden_weights,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.class_weight = class_weight

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Update the model with more rows. A rejected chunk leaves the model unchanged.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The next rows, however few.
        y : array-like of shape (n_samples,)
            Their labels.
        classes : array-like, optional
            Every label that the stream can contain. The first call needs it.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastelm import ELMClassifier
        >>> model, rng = ELMClassifier(random_state=0), np.random.default_rng(0)
        >>> for X in rng.normal(size=(5, 100, 2)):
        ...     model = model.partial_fit(X, X[:, 0] > X[:, 1], classes=[False, True])
        >>> model.predict([[1.0, -1.0]])
        array([ True])
        """
        with self._guard_fit():
            if not self.__sklearn_is_fitted__():
                if classes is None:
                    raise ValueError("classes must be passed on the first call to partial_fit")
                if self.class_weight == "balanced":
                    raise ValueError(
                        "partial_fit does not support class_weight='balanced'; use a dict"
                    )
                self._store_classes(classes)
                self.class_weight_ = self._compute_class_weights(None, None)
                self.calibration_ = dict(DEFAULT_CALIBRATION)
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes={classes!r} differs from the earlier {self.classes_}")
            self._learn(X, y, sample_weight)
        return self

    def _read_chunk(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> LocalSource:
        X, y = read_features(self, X, reset), self._read_labels(y)
        return self._encode_source(X, y, sample_weight)

    def _resume_stream(
        self, stream: Stream, predictor: Predictor, chunk: LocalSource
    ) -> tuple[Stream, Predictor]:
        """Convert logits to ±1 scores, and recalibrate on `chunk` before it is trained on."""
        if len(stream.grams) == 1 and predictor.linear_weights.any():
            stream, predictor = convert_logits(stream, predictor)
            self.calibration_ = dict(DEFAULT_CALIBRATION)
        count, previous_count = chunk.row_count, stream.row_count
        sample = gather_spaced_rows(chunk, OUT_OF_FOLD_ROW_COUNT)
        if len(sample.X) and np.isfinite(sample.X).all():
            # Earlier chunks were scored by a less accurate model, so they count less.
            retention = previous_count / (previous_count + count) * self.forgetting**count
            scores, labels = predictor.predict(sample.X), select_classes(sample.y)
            calibration = self.calibration_
            self.calibration_ = update_calibration(
                calibration, scores, labels, sample.weights, retention
            )
        return stream, predictor


class PSOELMClassifier(NetworkClassifier, PSOELM):
    """An extreme learning machine for classification, with a searched and polished hidden layer.

    The search minimizes the error on a ±1 target per class. With the linear term, the output layer
    is then fitted by logistic regression on the features and the hidden nodes.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        A factor for the weight of each class's rows.
    n_hidden, activation, alpha, linear_term, n_particles, n_iter, inertia, c1, c2, v_max, bounds
        As for `PSOELMRegressor`, like the remaining parameters.

    Attributes
    ----------
    classes_, class_weight_, calibration_
        As for `ELMClassifier`, like the weights.
    history_, polish_history_, scores_, diagnostics_
        As for `PSOELMRegressor`. The errors are those of the ±1 targets.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from fastelm import PSOELMClassifier
    >>> X, y = make_moons(600, noise=0.1, random_state=0)
    >>> PSOELMClassifier(10, random_state=0).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.97
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        PSOELM._parameter_constraints | CLASS_WEIGHT_PARAMETER
    )

    def __init__(
        self,
        n_hidden: Any = 50,
        *,
        activation: Any = "sigmoid",
        alpha: float | str = "auto",
        linear_term: bool | str = "auto",
        n_particles: int = 20,
        n_iter: int = 30,
        inertia: float | tuple[float, float] = (0.9, 0.4),
        c1: float = 1.5,
        c2: float = 1.5,
        v_max: float = 0.3,
        bounds: tuple[float, float] = (-1, 1),
        metric: str = "rmse",
        cv: Any = 5,
        search: str = "pso",
        search_rows: int | str | None = "auto",
        precision: str = "auto",
        polish: bool = True,
        n_ensemble: int = 1,
        patience: int | None = None,
        max_time: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        callback: Callable[[Progress], object] | None = None,
        verbose: bool | str = "auto",
        class_weight: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        # scikit-learn reads parameters from the signature, so it can't be **kwargs.
        arguments = locals()
        super().__init__(**{name: arguments[name] for name in PSOELM._get_param_names()})
        self.class_weight = class_weight
