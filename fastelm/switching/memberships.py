"""Memberships and outlier scores from squared errors of shape (row, model)."""

import numpy as np

from fastelm.kernels.fcr.memberships import memberships
from fastelm.kernels.runtime.buffers import Floats
from fastelm.switching.alternation import Objective


def append_noise_errors(errors: Floats, objective: Objective) -> Floats:
    level = objective._replace(robust="noise").level
    return np.column_stack([errors, np.full(len(errors), level)])


def compute_model_memberships(errors: Floats, objective: Objective) -> Floats:
    """Return the memberships of the linear models, excluding the noise cluster."""
    if objective.robust != "noise":
        return memberships(errors, objective.m)
    return memberships(append_noise_errors(errors, objective), objective.m)[:, :-1]


def compute_noise_memberships(errors: Floats, objective: Objective) -> Floats:
    """Return the memberships of a noise cluster, whether or not the objective has one."""
    return memberships(append_noise_errors(errors, objective), objective.m)[:, -1]


def compute_outlier_scores(errors: Floats, objective: Objective) -> Floats:
    if objective.robust != "weights":
        return compute_noise_memberships(errors, objective)
    losses = (memberships(errors, objective.m) ** objective.m * errors).sum(axis=1)
    return np.sqrt(losses + objective.level) / objective.sigma
