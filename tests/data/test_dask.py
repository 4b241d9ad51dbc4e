import os
import signal
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit

from fastelm import ELMClassifier, ELMRegressor, PSOELMRegressor
from tests.problems import compute_rmse, make_nonlinear_data

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
build_dask_source = pytest.importorskip("fastelm.data.dask_input").build_dask_source

X, y = make_nonlinear_data(3000)
CHUNKS = ((1, 0, 1299, 700, 0, 1000), (2, 3))
SWARM = {"n_hidden": 12, "n_particles": 4, "n_iter": 3, "polish": False, "random_state": 0}


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options
    ) as instance:
        yield instance


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as instance:
        instance.wait_for_workers(2)
        yield instance


def assert_same_predictions(model, local):
    assert_allclose(model.predict(X), local.predict(X), atol=1e-6)


def test_fitting_needs_a_client():
    with pytest.raises(ValueError, match=r"distributed\.Client"):
        ELMRegressor().fit(da.from_array(X), da.from_array(y))


def test_elm_on_uneven_and_empty_partitions(client):
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    model = ELMRegressor(random_state=0)
    model.fit(da.from_array(X, CHUNKS), da.from_array(y, 450), da.from_array(weights, 2000))
    assert_same_predictions(model, ELMRegressor(random_state=0).fit(X, y, weights))
    lazy = model.predict(da.from_array(X, CHUNKS))
    expected = model.predict(X)
    model.fit(X, -y)
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy.compute(), expected)


def test_linear_term_and_bounds_match_the_local_fit(client):
    features, model = X.repeat(2, axis=0)[:3000], ELMRegressor(linear_term=True, random_state=0)
    targets = y.repeat(2)[:3000] + 5 * features[:, 1]
    features[7, 0] = 999_999
    local = clone(model).fit(features, targets)
    model.fit(da.from_array(features, CHUNKS), da.from_array(targets, 450))
    assert_allclose(model.feature_bounds_, local.feature_bounds_)
    assert_same_predictions(model, local)


def test_frames_of_unknown_size_with_two_targets(client):
    names, table = list("abcde"), pd.DataFrame(X, columns=list("abcde")).assign(y=y, z=2 * y)
    frame = dd.from_pandas(table, npartitions=5)
    frame, table = frame[(frame.a > 0) & (frame.index >= 700)], table[table.a > 0].loc[700:]
    model = ELMRegressor(random_state=0).fit(frame[names], frame[["y", "z"]])
    local = ELMRegressor(random_state=0).fit(table[names], table[["y", "z"]])
    predicted = model.predict(frame[names]).compute()
    assert predicted.index.equals(table.index)
    assert_allclose(predicted, local.predict(table[names]), atol=1e-6)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[names[::-1]])


@pytest.mark.parametrize(
    "settings",
    [
        {"cv": PredefinedSplit(np.arange(len(y)) % 4 - 1), "metric": "mae"},
        {"cv": KFold(3), "search_rows": 300},
        {"cv": KFold(3), "precision": "int16"},
    ],
)
def test_swarm_matches_the_local_fit(client, settings):
    model = PSOELMRegressor(**SWARM, **settings).fit(da.from_array(X, CHUNKS), da.from_array(y))
    local = PSOELMRegressor(**SWARM, **settings).fit(X, y)
    assert_allclose(model.history_, local.history_, atol=1e-6)
    assert_same_predictions(model, local)


def test_polish_with_validation_rows(client):
    rows, targets = da.from_array(X, (500, 5)), da.from_array(y, 500)
    model = PSOELMRegressor(**SWARM | {"polish": True}, callback=lambda state: state.step > 6)
    model.fit(rows[:2000], targets[:2000], X_val=rows[2000:], y_val=targets[2000:])
    assert model.scores_["polish"] < model.scores_["swarm"]
    assert compute_rmse(model, X[2000:], y[2000:]) == pytest.approx(model.scores_["polish"])


def shuffle_rows(rows):
    return (
        rows.sample(frac=1) if hasattr(rows, "iloc") else np.random.default_rng().permutation(rows)
    )


def test_collections_that_share_a_random_step_stay_aligned(client):
    table = pd.DataFrame(X, columns=list("abcde")).assign(y=X[:, 0], w=1.0 * (X[:, 1] > 0))
    table.loc[table.w == 0, "y"] = 100.0
    frame = dd.from_pandas(table, npartitions=4).map_partitions(shuffle_rows)
    array = da.from_array(table.to_numpy(), (700, -1)).map_blocks(shuffle_rows)
    for data in [
        (frame[list("abcde")], frame.y, frame.w),
        (array[:, :5], array[:, 5], array[:, 6]),
    ]:
        model = ELMRegressor(random_state=0).fit(*data)
        rows = table.iloc[:, :5] if hasattr(model, "feature_names_in_") else X
        assert model.score(rows, table.y, table.w) > 0.99


@pytest.mark.parametrize("index", range(3), ids=["X", "y", "sample_weight"])
def test_masked_cells_are_rejected(client, index):
    data = [da.from_array(array, 1000) for array in (X, y, np.abs(y))]
    expected = ELMRegressor(random_state=0).fit(*data)
    data[index] = da.ma.masked_greater(data[index], 1e9)
    assert_same_predictions(ELMRegressor(random_state=0).fit(*data), expected)
    data[index] = da.ma.masked_greater(data[index], 0.9)
    with pytest.raises(ValueError, match="has masked values"):
        ELMRegressor().fit(*data)


def test_reduction_runs_on_the_workers_in_a_fixed_order(client):
    source = build_dask_source(da.from_array(X), y, None, None)
    workers = list(client.nthreads())
    terms = [source.submit(workers[i % 2], partial(list, [i])) for i in range(7)]
    order, process = source.reduce_shards(terms, lambda total: (total, os.getpid()))
    assert order == list(range(7))
    assert process != os.getpid()


def test_invalid_input_is_rejected_with_its_row(client):
    invalid = X.copy()
    invalid[2500, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN \(row 2500, column 1\)"):
        ELMRegressor().fit(da.from_array(invalid, CHUNKS), da.from_array(y))
    with pytest.raises(ValueError, match="inconsistent"):
        ELMRegressor().fit(da.from_array(X), da.from_array(y[1:]))
    with pytest.raises(TypeError, match="Dask"):
        ELMClassifier().fit(da.from_array(X), y > 0)
    with pytest.raises(TypeError, match="Dask"):
        ELMRegressor().partial_fit(da.from_array(X), y)


@pytest.mark.parametrize("search_rows", [None, 300])
def test_a_killed_worker_changes_nothing(client, search_rows):
    def kill_one(progress):
        if progress.step == 1:
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGTERM)

    settings = SWARM | {"search_rows": search_rows}
    model = PSOELMRegressor(**settings, callback=kill_one)
    model.fit(da.from_array(X, CHUNKS), da.from_array(y, 1000))
    assert_same_predictions(model, PSOELMRegressor(**settings).fit(X, y))


def test_racing_and_minibatch_polish_match_local_accuracy(client):
    (X, y), test = make_nonlinear_data(10_000), make_nonlinear_data(1000, seed=1)
    settings = SWARM | {"search": "de", "polish": True, "callback": lambda state: state.step > 9}
    model = PSOELMRegressor(**settings).fit(da.from_array(X, (3000, 5)), da.from_array(y, 3000))
    local = PSOELMRegressor(**settings).fit(X, y)
    assert_allclose(model.history_, local.history_, atol=1e-6)
    assert compute_rmse(model, *test) == pytest.approx(compute_rmse(local, *test), rel=0.05)
