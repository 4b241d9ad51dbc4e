import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastelm import ELMClassifier, ELMRegressor, PSOELMClassifier, PSOELMRegressor
from tests.problems import make_nonlinear_data

SMALL_SWARM = {"n_particles": 3, "n_iter": 2}
REPEATED_ROWS = "a repeated row is in several folds, and a weighted row in one"


def get_expected_failures(model):
    if isinstance(model, ELMRegressor | ELMClassifier) and model.alpha != "auto":
        return {}
    formats = ("dense", "sparse")
    return {f"check_sample_weight_equivalence_on_{name}_data": REPEATED_ROWS for name in formats}


@parametrize_with_checks(
    [
        ELMRegressor(),
        ELMRegressor(alpha=0.01),
        ELMClassifier(),
        ELMRegressor(5, linear_term=True),
        PSOELMRegressor(10, **SMALL_SWARM),
        PSOELMClassifier(10, **SMALL_SWARM),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_data_frames_keep_their_column_names():
    pd = pytest.importorskip("pandas")
    X, y = make_nonlinear_data()
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = pickle.loads(pickle.dumps(ELMRegressor(random_state=0).fit(frame, pd.Series(y))))
    assert_array_equal(model.predict(frame), ELMRegressor(random_state=0).fit(X, y).predict(X))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("edcba")])


def test_grid_search_over_a_pipeline_in_joblib_workers():
    pipeline = make_pipeline(
        MinMaxScaler(), PSOELMRegressor(**SMALL_SWARM, polish=False, random_state=0)
    )
    search = GridSearchCV(pipeline, {"psoelmregressor__n_hidden": [2, 60]}, cv=2, n_jobs=2)
    assert search.fit(*make_nonlinear_data()).best_params_ == {"psoelmregressor__n_hidden": 60}


@pytest.mark.parametrize("model", [ELMRegressor(), PSOELMRegressor(5, **SMALL_SWARM)])
def test_fit_preserves_global_random_state_and_prints_nothing(model, capfd):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    model.fit(*make_nonlinear_data())
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("estimator_class", [ELMRegressor, PSOELMRegressor])
def test_results_are_bitwise_identical_on_any_thread_count(estimator_class):
    X, y = make_nonlinear_data(9000)
    settings = SMALL_SWARM if estimator_class is PSOELMRegressor else {}
    serial, parallel = (
        estimator_class(30, **settings, random_state=1, n_jobs=n).fit(X, y) for n in (1, None)
    )
    assert_array_equal(serial.predict(X), parallel.predict(X))
