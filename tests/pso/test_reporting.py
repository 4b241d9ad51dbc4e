"""The convergence diagnostic and the log."""

import logging

import numpy as np
import pytest

from fastelm.pso.convergence import classify_convergence
from tests.problems import make_nonlinear_data

X, y = make_nonlinear_data()


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (np.linspace(2, 1, 31), "still falling"),
        ([2] + [1] * 30, "stalled early"),
        (np.linspace(2, 0, 31).clip(1), "converged"),
    ],
)
def test_convergence_classification(history, expected):
    assert classify_convergence(history) == expected


def test_convergence_describes_final_model(build_model):
    def get_convergence(**settings):
        return build_model(8, n_particles=20, **settings).fit(X, y).diagnostics_["convergence"]

    assert get_convergence(polish=False) == "still falling"
    assert get_convergence(polish=True) == "converged"
    assert get_convergence(polish=True, callback=lambda p: p.stage == "polish") == "still falling"


def test_stages_are_logged_only_on_request(build_model, caplog, capsys):
    build_model(polish=True).fit(X, y)
    assert not caplog.records
    with caplog.at_level(logging.INFO, logger="fastelm"):
        build_model(polish=True, search="de").fit(X, y)
    stages = [message.split(":")[0] for message in caplog.messages]
    assert {"de on 600 rows", "polish", "final solve on 600 rows"} <= set(stages)
    assert all(message.endswith(" s") for message in caplog.messages)
    assert capsys.readouterr() == ("", "")
