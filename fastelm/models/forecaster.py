"""Multi-step forecasts of one series with any regressor."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from fastelm.forecasting.backtest import run_backtest
from fastelm.forecasting.direct import DirectModel, compute_floors, fit_direct_model
from fastelm.forecasting.intervals import compute_half_widths, estimate_step_errors
from fastelm.forecasting.outliers import mask_outliers
from fastelm.forecasting.representation import Representation, interpolate_missing
from fastelm.forecasting.series import (
    convert_exogenous,
    get_date_index,
    read_series,
    read_update,
)
from fastelm.kernels.runtime.buffers import Floats, Integers
from fastelm.models.base import Estimator, build_integer_constraint
from fastelm.models.elm import ELMRegressor

MAX_HORIZON, MAX_LAG_COUNT = 5000, 5000
MIN_TRAINING_ORIGINS, MIN_VALIDATION_ORIGINS = 7, 4


class Forecaster(Estimator):
    """Forecast the next values of a series from its lags, trend and seasonality.

    Parameters
    ----------
    estimator : regressor, default=None
        The regressor to clone and fit. None is an `ELMRegressor` with a linear term.
    horizon : int
        Number of steps to forecast.
    lags : "auto", int or list of int, default="auto"
        The lagged values to use: the most recent `lags` of them, or those listed, where 1 is the
        last observation. "auto" chooses their number from the series given to `fit`.

    Attributes
    ----------
    lags_ : ndarray of int
        The lags in use.
    period_ : int
        The main seasonal period, in steps; 1 without seasonality.
    step_errors_ : ndarray of shape (horizon,)
        Validation RMSE of each step, relative to the level if the series is multiplicative.
    window_ : ndarray of shape (max(lags_),)
        The last observations. No other part of the series is stored.
    estimators_ : list
        The fitted regressors.

    Examples
    --------
    >>> import numpy as np
    >>> from fastelm import Forecaster
    >>> y = np.arange(80) + np.tile([0, 10, 20, 10], 20)
    >>> forecaster = Forecaster(horizon=4).fit(y)
    >>> forecaster.predict().round()
    array([ 80.,  91., 102.,  93.])
    >>> forecaster.update([80, 91]).predict().round()
    array([102.,  93.,  84.,  95.])
    """

    n_jobs = None  # the estimator has its own
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [HasMethods(["fit", "predict"]), None],
        "horizon": [Interval(Integral, 1, MAX_HORIZON, closed="both")],
        "lags": [StrOptions({"auto"}), build_integer_constraint(1), "array-like"],
    }

    def __init__(self, estimator: Any = None, *, horizon: int, lags: Any = "auto") -> None:
        self.estimator = estimator
        self.horizon = horizon
        self.lags = lags

    def fit(self, y: Any, X: Any = None) -> Self:
        """Fit on one series.

        Parameters
        ----------
        y : array-like of shape (n,)
            Evenly spaced observations, oldest first; or a pandas Series with a date index, in
            any order. Missing values and absent dates are interpolated, up to 20% of the series,
            and, without `X`, so are isolated values far outside the range of all others.
        X : array-like of shape (n, k), default=None
            Exogenous columns, whose future values `predict` will need.

        Returns
        -------
        self
        """
        with self._guard_fit():
            min_length = self.get_min_length()
            values, exogenous, self.calendar_ = read_series(y, X, min_length)
            values = mask_outliers(values, exogenous.size > 0)
            fit_model = self._build_fit_function(exogenous)
            model = fit_model(values, exogenous)
            self.lags_, self.period_, self.exogenous_weights_ = model[:3]
            self.representations_ = [item._asdict() for item in model.representations]
            self.step_groups_, self.estimators_ = model.step_groups, model.estimators
            self.exogenous_names_ = [str(name) for name in getattr(X, "columns", [])]

            start = max(2 * len(values) // 3, min_length - MIN_VALIDATION_ORIGINS)
            early_model = fit_model(values[:start], exogenous[:start])
            self.step_errors_ = estimate_step_errors(
                early_model, values, exogenous, start, self._is_multiplicative()
            )
            self.validation_count_, self.observation_count_ = len(values) - start, len(values)
            self._store_window(interpolate_missing(values), exogenous)
        return self

    def predict(self, X: Any = None) -> Any:
        """Forecast the `horizon` values after the last observation.

        Parameters
        ----------
        X : array-like of shape (horizon, k), default=None
            Future values of the exogenous columns, if `fit` had any.

        Returns
        -------
        ndarray or pandas.Series of shape (horizon,)
            A Series on the future dates if `y` had a date index.
        """
        check_is_fitted(self)
        rows = convert_exogenous(self._select_columns(X), self.step_groups_.size)
        if self.calendar_ is not None and (dates := get_date_index(X)) is not None:
            rows = rows[self._get_calendar().order_future_rows(dates)]
        origins, start = np.array([len(self.window_)]), self._get_window_start()
        model, exogenous = self._get_model(), self._extend_exogenous(rows)
        return self._attach_dates(model.forecast(self.window_, exogenous, origins, start)[0])

    def predict_interval(self, X: Any = None, coverage: float = 0.9) -> Any:
        """Return an interval around each forecast, from the errors on the last third of `y`.

        Parameters
        ----------
        X : array-like of shape (horizon, k), default=None
            As for `predict`.
        coverage : float in (0, 1), default=0.9
            Intended probability that a value lies in its interval.

        Returns
        -------
        ndarray or pandas.DataFrame of shape (horizon, 2)
            Lower and upper bounds.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must lie strictly between 0 and 1; got {coverage!r}")
        forecast = np.asarray(self.predict(X))
        half_widths = compute_half_widths(self.step_errors_, self.validation_count_, coverage)
        lagged = self.window_[-self.lags_]
        if self._is_multiplicative():
            half_widths *= np.abs(lagged).mean()
        lower = np.maximum(forecast - half_widths, compute_floors(lagged))
        return self._attach_dates(np.column_stack([lower, forecast + half_widths]))

    def update(self, y: Any, X: Any = None) -> Self:
        """Move the forecast origin past new observations. The regressors are not refitted.

        Parameters
        ----------
        y : float or array-like of shape (m,)
            The observations that directly follow the earlier ones. Missing values and absent
            dates before the last one are interpolated.
        X : array-like of shape (m, k), default=None
            Their exogenous columns, if `fit` had any.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        calendar = self.calendar_ and self._get_calendar()
        values, rows = read_update(y, self._select_columns(X), calendar)
        extended, exogenous = np.append(self.window_, values), self._extend_exogenous(rows)
        filled = self._get_model().fill_missing(extended, exogenous, self._get_window_start())
        self.calendar_ = calendar and calendar.advance(len(values))._asdict()
        self.observation_count_ += len(values)
        self._store_window(filled, exogenous)
        return self

    def backtest(self, y: Any, X: Any = None, *, n_origins: int = 5) -> dict[str, Any]:
        """Evaluate from rolling origins, `horizon` steps apart, beside two baselines.

        At each origin a new model is fitted on the earlier rows alone. `self` is not modified.

        Parameters
        ----------
        y, X
            As for `fit`.
        n_origins : int, default=5
            Maximum number of origins. Each has at least half of the series before it.

        Returns
        -------
        dict
            ``origins``: the index of each first forecast. ``actual``: shape (origins, horizon).
            ``forecasts``, ``rmse`` and ``mae``: dicts with the keys ``"model"``, ``"naive"``
            and ``"seasonal_naive"``.
        """
        if not isinstance(n_origins, Integral) or n_origins < 1:
            raise ValueError(f"n_origins must be a positive integer; got {n_origins!r}")
        min_length = self.get_min_length() - MIN_VALIDATION_ORIGINS
        values, exogenous, _ = read_series(y, X, min_length + self.horizon)
        last = len(values) - self.horizon
        first = min(max(min_length, len(values) // 2), last)
        origins = np.arange(last, first - 1, -self.horizon)[:n_origins][::-1]
        fit_model = self._build_fit_function(exogenous)
        return run_backtest(values, exogenous, origins, fit_model)

    def get_min_length(self) -> int:
        """Get the smallest number of observations that `fit` accepts.

        Returns
        -------
        int
        """
        self._validate_params()
        lags = self._get_lags()
        max_lag = 1 if lags is None else int(lags[-1])
        return max_lag + self.horizon + MIN_TRAINING_ORIGINS + MIN_VALIDATION_ORIGINS

    def __sklearn_is_fitted__(self) -> bool:
        return "window_" in vars(self)

    def _get_lags(self) -> Integers | None:
        if isinstance(self.lags, str):
            return None
        lags = np.asarray(self.lags)
        lags = np.unique(lags) if lags.ndim else np.arange(1, min(self.lags, MAX_LAG_COUNT + 1) + 1)
        if lags.dtype.kind not in "iu" or not 0 < len(lags) <= MAX_LAG_COUNT or lags[0] < 1:
            raise ValueError(
                f"lags must give 1 to {MAX_LAG_COUNT} positive integers; got {self.lags!r}"
            )
        return lags.astype(np.int64)

    def _build_fit_function(self, X: Floats) -> Callable[[Floats, Floats], DirectModel]:
        """One regressor serves all steps, unless it has one output or exogenous features."""
        estimator = self.estimator
        if estimator is None:
            estimator = ELMRegressor(linear_term=True, random_state=0)
        is_shared = get_tags(estimator).target_tags.multi_output and not X.size
        return partial(
            fit_direct_model,
            step_groups=np.arange(self.horizon).reshape((1, -1) if is_shared else (-1, 1)),
            lags=self._get_lags(),
            fit_estimator=lambda features, targets: clone(estimator).fit(features, targets),
        )

    def _is_multiplicative(self) -> bool:
        return self.representations_[0]["log_floor"] is not None

    def _store_window(self, values: Floats, X: Floats) -> None:
        size = self.lags_.max()
        self.window_, self.exogenous_window_ = values[-size:].copy(), X[-size:].copy()

    def _get_window_start(self) -> int:
        return self.observation_count_ - len(self.window_)

    def _get_model(self) -> DirectModel:
        representations = [Representation(**fields) for fields in self.representations_]
        settings = self.lags_, self.period_, self.exogenous_weights_
        return DirectModel(*settings, representations, self.step_groups_, self.estimators_)

    def _select_columns(self, X: Any) -> Any:
        """Return the columns of a data frame by the names that `fit` saw."""
        if not (self.exogenous_names_ and hasattr(X, "columns")):
            return X
        columns = {str(name): name for name in X.columns}
        if absent := [name for name in self.exogenous_names_ if name not in columns]:
            raise ValueError(f"X lacks the exogenous columns {absent}")
        return X[[columns[name] for name in self.exogenous_names_]]

    def _extend_exogenous(self, rows: Floats) -> Floats:
        """Return the stored exogenous rows, followed by `rows`."""
        expected = len(self.exogenous_weights_)
        if rows.shape[1] != expected:
            raise ValueError(
                f"X must have the {expected} exogenous columns given to fit; got {rows.shape[1]}"
            )
        return np.vstack([self.exogenous_window_, rows])

    def _get_calendar(self) -> Any:
        from fastelm.forecasting.calendar import Calendar  # needs pandas

        return self.calendar_ and Calendar(**self.calendar_)

    def _attach_dates(self, values: Floats) -> Any:
        return values if self.calendar_ is None else self._get_calendar().attach_dates(values)
