"""The workloads of `fastelm bench`, each paired with a tuned NumPy baseline."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from sklearn.model_selection import TimeSeriesSplit

import fastelm
from bench.baselines import tuned_numpy
from fastelm.cli.benchmark import workloads


class Job(NamedTuple):
    run: Callable
    baseline: Callable


def build_fitness_job(*shape, **options):
    call = workloads.build_fitness_call(*shape, **options)
    arguments = {name: value for name, value in call.keywords.items() if name != "precision"}
    return Job(call, partial(tuned_numpy.swarm_fitness, **arguments))


def build_hidden_job(*shape, **options):
    call = workloads.build_hidden_call(*shape, **options)
    X, weights, biases, activation = call.args
    layer = np.vstack([weights, biases])
    return Job(call, lambda: tuned_numpy.build_projection(layer, activation)(X))


def build_ridge_solve_job(size, targets=1):
    call = workloads.build_ridge_solve_call(size, targets)
    gram, rhs, alpha = call.args

    def solve_with_scipy():
        factor = scipy.linalg.cho_factor(gram + alpha * np.eye(size), overwrite_a=True)
        return scipy.linalg.cho_solve(factor, rhs)

    return Job(call, solve_with_scipy)


def build_elm_fit_job(n, d, width, targets=1, form="C", weighted=False, **parameters):
    call = workloads.build_elm_fit_call(n, d, width, targets, form, weighted, **parameters)
    return Job(call, partial(tuned_numpy.TunedELM(width, **parameters).fit, *call.args))


def build_elm_predict_job(n, d, width, targets=1, form="C", **parameters):
    call = workloads.build_elm_predict_call(n, d, width, targets, form, **parameters)
    model = build_elm_fit_job(200, d, width, targets, form, alpha=1.0, **parameters).baseline()
    return Job(call, partial(model.predict, *call.args))


def build_classifier_fit_job(n, d, width, classes=2):
    X, y = workloads.make_synthetic(n, d)
    labels = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    models = fastelm.ELMClassifier(width, random_state=0), tuned_numpy.TunedELMClassifier(width)
    return Job(*(partial(model.fit, X, labels) for model in models))


def build_classifier_predict_job(n, d, width, classes=2):
    X, _ = workloads.make_synthetic(n, d)
    fits = build_classifier_fit_job(20 * classes, d, width, classes)
    return Job(*(partial(fit().predict, X) for fit in fits))


def build_forward_search_job(n, d, width, splits=5, n_iter=4):
    """A whole search on time-series splits. The baseline consists of its fitness calls only."""
    arguments = workloads.build_fitness_call(n, d, width).keywords
    arguments |= {"folds": np.arange(n) * (splits + 1) // n - 1, "is_forward": True}
    parameters = {"n_iter": n_iter, "cv": TimeSeriesSplit(splits), "search_rows": None}
    model = fastelm.PSOELMRegressor(width, **parameters, polish=False, random_state=0)
    return Job(
        partial(model.fit, arguments["X"], arguments["y"]),
        lambda: [tuned_numpy.swarm_fitness(**arguments) for _ in range(n_iter + 1)],
    )
