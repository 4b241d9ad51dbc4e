"""Fuzzy c-regression: c linear models that together explain the rows."""

from typing import Any, Self

import numpy as np

from fastelm.models.base import draw_seed
from fastelm.models.switching import SwitchingModel, restore_units


class FCRegressor(SwitchingModel):
    """Fuzzy c-regression (FCR), with a gate that predicts from x alone.

    Parameters
    ----------
    n_models : int or "auto", default=2
        The number of models, c, at most 100. "auto" selects up to 20 by penalized likelihood.
    m : float, default=2.0
        The fuzzifier, in (1, 100]. Near 1, each row belongs to one model.
    robust : {None, "noise", "weights"}, default=None
        The protection from outliers: a noise cluster, or a dynamic weight for each row.
    gate : {"learned", "centres"}, default="learned"
        How `predict` mixes the models. "learned" trains a softmax gate with copies of the models,
        and shrinks the result toward a global linear fit. "centres" uses the fuzzy c-means
        memberships of x in the models' centers, as published.
    alpha : float, default=0.0
        The ridge penalty on the models' standardized slopes.
    n_init : int or "auto", default="auto"
        The number of starts. "auto" is from 8 to a few hundred, within a fixed work budget.
    tol : float, default=1e-8
        The fit stops when two iterations decrease the objective by less than this fraction.
    max_iter : int, default=1000
        The maximum number of iterations on all rows.
    verbose : bool or "auto", default="auto"
        Whether to show a progress bar; "auto" shows it in terminals and notebooks.
    random_state : int, Generator, RandomState or None, default=None
        The seed.
    n_jobs : int or None, default=None
        The thread count; None uses every available core. It changes no result.

    Attributes
    ----------
    coef_ : ndarray of shape (n_models_, n_features)
        The models' slopes, in the units of X and y.
    intercept_ : ndarray of shape (n_models_,)
        The models' intercepts. The models are sorted by their prediction at the mean row.
    n_models_ : int
        The number of models.
    objective_ : float
        The final objective J, in squared units of y.
    history_ : ndarray of shape (n_iter_,)
        J after each iteration.
    n_iter_ : int
        The number of iterations on all rows.
    sigma_ : float
        The standard deviation of the inliers' residuals.
    shrinkage_ : float or None
        The weight of the mixture against the global linear fit: 0 is the linear fit alone. None
        with ``gate="centres"``.
    experts_, gate_ : ndarray of shape (n_models_, n_features + 1) or None
        With a = [1, x], the prediction is ``softmax(gate_ @ a) @ (experts_ @ a)``. The experts
        are already shrunk. None with ``gate="centres"``.
    feature_bounds_ : ndarray of shape (2, n_features) or None
        If a few training cells were extreme, the bounds to which X is clipped first.
    centres_ : ndarray of shape (n_models_, n_features)
        Each model's center.
    centre_scale_ : ndarray of shape (n_features,)
        Each feature's unit in the distance to a center.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(0, 10, 400)
    >>> y = np.where(rng.random(400) < 0.5, 2 * x, 8 - x) + rng.normal(0, 0.1, 400)
    >>> model = FCRegressor("auto", random_state=0).fit(x[:, np.newaxis], y)
    >>> model.n_models_, model.coef_.ravel().round(1)
    (2, array([-1.,  2.]))
    """

    _weights_attribute = "coef_"

    def __init__(
        self,
        n_models: int | str = 2,
        *,
        m: float = 2.0,
        robust: str | None = None,
        gate: str = "learned",
        alpha: float = 0.0,
        n_init: int | str = "auto",
        tol: float = 1e-8,
        max_iter: int = 1000,
        verbose: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_models = n_models
        self.m = m
        self.robust = robust
        self.gate = gate
        self.alpha = alpha
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the models, then the gate.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The features. A memory map is read in blocks.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative row weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        with self._guard_fit():
            rows = self._read_rows(X, y, sample_weight)
            result = self._fit_models(rows, rows, self.alpha, draw_seed(self.random_state))
            if (predictor := result.predictor) is not None:
                # The gates sum to 1, so shrinking every expert shrinks the mixture.
                linear = restore_units(predictor.linear_coefficients[np.newaxis], rows.scaling)
                shrinkage = predictor.shrinkage
                self.experts_ = (1 - shrinkage) * linear + shrinkage * self.experts_
        return self
