import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastelm
from fastelm import AutoELMClassifier, AutoELMRegressor
from fastelm.auto import configurations, members, problem
from fastelm.auto.selection import find_inferior

pd = pytest.importorskip("pandas")


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(configurations, "TYPICAL_MIN_STEP_COUNT", 200)
    monkeypatch.setattr(configurations, "MAX_SELECTION_FOLDS", 1)


def make_table(row_count=600, seed=0):
    """Return a frame with every column type, and a target that depends on each column."""
    rng = np.random.default_rng(seed)
    size, shop = rng.normal(size=row_count), rng.integers(40, size=row_count)
    color = rng.choice(np.array(["red", "green", "blue", None]), row_count)
    is_open, is_missing = rng.random((2, row_count)) < [[0.5], [0.2]]
    day = rng.integers(100, size=row_count)
    X = pd.DataFrame(
        {
            "size": np.where(is_missing, np.nan, size),
            "color": color,
            "shop": pd.Categorical(shop),
            "is_open": is_open,
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"),
        }
    )
    y = np.where(is_missing, 3, np.abs(size)) + 2 * (color == "red") * is_open + shop % 3 + day / 50
    return X, y + rng.normal(0, 0.1, row_count)


def list_expected_failures(model):
    reason = "a repeated row is in several minibatches, and a weighted row in one"
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


@parametrize_with_checks(
    [AutoELMRegressor(), AutoELMClassifier()], expected_failed_checks=list_expected_failures
)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setattr(configurations, "TYPICAL_MIN_STEP_COUNT", 40)
    check(estimator)


def test_regressor_learns_from_every_column_type():
    X_test, y_test = make_table(seed=1)
    model = AutoELMRegressor(random_state=0).fit(*make_table())
    assert root_mean_squared_error(y_test, model.predict(X_test)) < 0.2 * y_test.std()
    assert [levels and len(levels) for levels in model.categories_] == [None, 3, 40, None, None]


def test_classifier_probabilities_are_calibrated_and_agree_with_predict():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    probabilities = 1 / (1 + np.exp(-3 * np.sin(2 * X[:, 0]) - X[:, 1]))
    y = np.where(rng.random(4000) < probabilities, "yes", "no")
    model = AutoELMClassifier(random_state=0).fit(X[:2000], y[:2000])
    predicted = model.predict_proba(X[2000:])
    assert log_loss(y[2000:], predicted) < 1.05 * log_loss(y[2000:], probabilities[2000:])
    assert_array_equal(model.classes_[predicted.argmax(axis=1)], model.predict(X[2000:]))


def test_polars_pandas_and_object_arrays_give_the_same_model():
    pl = pytest.importorskip("polars")
    X, y = make_table()
    X = X[["size", "color", "is_open"]]
    rows = X.astype(object).where(X.notna(), None)
    forms = X, pl.DataFrame(rows.to_dict("list")), X.convert_dtypes(), rows.to_numpy()
    predictions = [AutoELMRegressor(random_state=0).fit(form, y).predict(form) for form in forms]
    for prediction in predictions[1:]:
        assert_array_equal(prediction, predictions[0])


def test_one_row_gets_the_same_prediction_as_in_a_batch():
    X, y = make_table()
    X = X.assign(local=X["date"].dt.tz_localize("UTC"), age=X["date"] - X["date"].min())
    model = AutoELMRegressor(random_state=0).fit(X, y)
    assert_array_equal([model.predict(X[i : i + 1])[0] for i in range(20)], model.predict(X)[:20])


def test_unseen_category_is_treated_as_missing():
    X, y = make_table()
    model = AutoELMRegressor(random_state=0).fit(X, y)
    unseen = model.predict(X.assign(color="purple", shop=999))
    assert_array_equal(unseen, model.predict(X.assign(color=None, shop=np.nan)))
    assert np.isfinite(model.predict(X.assign(is_open=np.nan, date=pd.NaT))).all()


def test_categorical_features_accepts_names_and_indices():
    X, y = make_table()
    expected = AutoELMRegressor(random_state=0).fit(X, y).predict(X)
    X = X.astype({"shop": float})
    for columns in (["shop"], [2]):
        model = AutoELMRegressor(categorical_features=columns, random_state=0).fit(X, y)
        assert_array_equal(model.predict(X), expected)


def test_identifiers_are_not_stored():
    X, y = make_table(100)
    model = AutoELMRegressor().fit(X.assign(name=[f"person{i}" for i in range(100)]), y)
    assert b"person" not in pickle.dumps(model)


def test_rows_with_zero_weight_have_no_effect():
    X, y = make_table()
    is_kept = np.arange(600) % 3 > 0
    weighted = AutoELMRegressor(random_state=0).fit(X, np.where(is_kept, y, 1e6), is_kept * 1e-9)
    subset = AutoELMRegressor(random_state=0).fit(X[is_kept], y[is_kept])
    assert_array_equal(weighted.predict(X), subset.predict(X))


def test_weights_shift_the_prediction_to_the_weighted_mean():
    X, y = np.random.default_rng(0).normal(size=(1000, 2)), np.arange(1000) % 2
    regressor = AutoELMRegressor(random_state=0).fit(X, y, 1 + 2 * y)
    classifier = AutoELMClassifier(class_weight={0: 1, 1: 3}, random_state=0).fit(X, y)
    assert regressor.predict(X).mean() == pytest.approx(0.75, abs=0.03)
    assert classifier.predict_proba(X)[:, 1].mean() == pytest.approx(0.75, abs=0.03)


def test_groups_keep_validation_from_rewarding_memorization():
    rng = np.random.default_rng(0)
    groups = np.arange(600) % 60
    X = rng.normal(size=(60, 5))[groups] + rng.normal(0, 0.01, (600, 5))
    y, model = rng.normal(size=60)[groups], AutoELMRegressor(random_state=0)
    assert model.fit(X, y).validation_error_ < 0.5 * y.std()
    assert model.fit(X, y, groups=groups.astype(str)).validation_error_ > 0.9 * y.std()


def test_each_target_is_fitted_on_its_own_scale():
    X = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    y = np.column_stack([1e9 + 1e4 * X[:, 0] ** 2, 1e-6 * np.abs(X[:, 1]), np.full(500, 0.1)])
    model = AutoELMRegressor(random_state=0).fit(X, y)
    assert (np.abs(model.predict(X) - y).mean(axis=0) <= 0.1 * y.std(axis=0) + 1e-15).all()
    assert model.predict_interval(X).shape == (500, 3, 2)


def test_intervals_cover_and_follow_the_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (4000, 2))
    y = np.sin(6 * X[:, 0]) + (0.1 + X[:, 1]) * rng.normal(size=4000)
    model = AutoELMRegressor(random_state=0).fit(X[:2000], y[:2000])
    lower, upper = model.predict_interval(X[2000:], coverage=0.8).T
    assert np.mean((lower < y[2000:]) & (y[2000:] < upper)) == pytest.approx(0.8, abs=0.035)
    assert np.corrcoef(upper - lower, X[2000:, 1])[0, 1] > 0.9


def test_large_memory_map_is_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(problem, "MAX_SAMPLE_BYTES", 0)
    monkeypatch.setattr(problem, "MIN_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(problem, "MAX_EVALUATION_ROWS", 500)
    np.save(tmp_path / "X.npy", np.sort(np.random.default_rng(0).random((3000, 1), "f4"), axis=0))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = AutoELMRegressor(random_state=0).fit(X, np.sin(6 * X[:, 0]))
    assert model.diagnostics_["training_rows"] == 1000
    assert_allclose(model.predict(X), np.sin(6 * X[:, 0]), atol=0.05)


@pytest.mark.parametrize("estimator", [AutoELMRegressor, AutoELMClassifier])
def test_result_is_bitwise_identical_on_any_thread_count(estimator, monkeypatch):
    X, y = make_table()
    serial = estimator(random_state=0, n_jobs=1).fit(X, y.round())
    monkeypatch.setattr(members, "MAX_STATE_BYTES", 0)
    monkeypatch.setattr(members, "LAUNCH_FLOPS", 1e8)
    parallel = estimator(random_state=0, n_jobs=2).fit(X, y.round())
    assert_array_equal(serial.tables_, parallel.tables_)
    assert_array_equal(serial.predict(X), parallel.predict(X))


def test_only_significantly_higher_losses_are_inferior():
    losses = np.random.default_rng(0).exponential(size=(3, 400)) + np.array([[0.0], [0.02], [0.5]])
    assert find_inferior(losses, np.ones(400)).tolist() == [False, False, True]


def test_irrelevant_features_do_not_hide_an_interaction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 60))
    y = 2 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.5, 1600)
    model = AutoELMRegressor(random_state=0).fit(X[:800], y[:800])
    assert root_mean_squared_error(y[800:], model.predict(X[800:])) < 0.8


def test_frame_and_array_of_numbers_get_the_same_prediction():
    X = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
    X[::7, 1] = np.nan
    model = AutoELMRegressor(random_state=0).fit(X, X[:, 0] + np.sin(3 * X[:, 2]))
    for frame in (pd.DataFrame(X), pd.DataFrame(X).astype({0: float, 1: "Float64"})):
        assert_array_equal(model.predict(frame), model.predict(X))


def test_small_classifier_takes_one_member_for_each_fold_from_its_trials(capsys):
    X, y = make_table(300)
    model = AutoELMClassifier(verbose=True, random_state=0).fit(X, y > 3)
    assert "training" not in capsys.readouterr().err
    assert model.n_hidden_ == 8 * 64
    assert model.validation_error_ < 0.6 * np.log(2)


def test_expired_max_time_still_gives_a_useful_model():
    X, y = make_table()
    model = AutoELMRegressor(max_time=1e-9, random_state=0).fit(X, y)
    complete = AutoELMRegressor(random_state=0).fit(X, y)
    assert complete.validation_error_ < model.validation_error_ < 0.6 * y.std()


def test_interrupt_leaves_the_previous_model(monkeypatch):
    X, y = make_table(100)
    model = AutoELMRegressor().fit(X, y)
    expected = model.predict(X)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(members, "run_trainer", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[["color"]], y)
    assert_array_equal(model.predict(X), expected)


def test_progress_bar_shows_both_stages(capsys):
    AutoELMRegressor(verbose=True).fit(*make_table(50))
    error_output = capsys.readouterr().err
    assert "selection" in error_output
    assert "training" in error_output


def test_invalid_input_names_the_cause():
    X, y = make_table(50)
    model = AutoELMRegressor().fit(X, y)
    infinite = X.assign(size=np.where(np.arange(50) == 7, np.inf, 1.0))
    for method in (model.predict, lambda X: model.fit(X, y)):
        with pytest.raises(ValueError, match=r"infinity \(row 7, column 'size'\)"):
            method(infinite)
    with pytest.raises(ValueError, match="text in column 'size'"):
        model.predict(X.assign(size="large"))
    with pytest.raises(TypeError, match="unsupported values in column 'date'"):
        model.fit(X.assign(date=X["date"].dt.to_period("M")), y)
    with pytest.raises(ValueError, match=r"y contains NaN \(row 3\)"):
        model.fit(X, np.where(np.arange(50) == 3, np.nan, y))
    with pytest.raises(ValueError, match="groups must contain at least 2"):
        model.fit(X, y, groups=np.zeros(50))
    with pytest.raises(ValueError, match=r"categorical_features .* got 'colour'"):
        AutoELMRegressor(categorical_features=["colour"]).fit(X, y)


def test_dask_input_is_rejected():
    da = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="Dask"):
        AutoELMRegressor().fit(da.ones((10, 2)), np.ones(10))


@pytest.mark.parametrize(
    ("estimator", "method"),
    [(AutoELMRegressor, "predict_interval"), (AutoELMClassifier, "predict_proba")],
)
def test_saved_model_predicts_the_same(estimator, method, tmp_path):
    X, y = make_table(300)
    model = estimator().fit(X, y > 3)
    fastelm.save(model, tmp_path / "model.fastelm")
    loaded = fastelm.load(tmp_path / "model.fastelm")
    assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    loaded.knots_["starts"][1] += 1000
    with pytest.raises(ValueError, match="knots_"):
        fastelm.save(loaded, tmp_path / "model.fastelm")


@pytest.mark.parametrize("target_count", [1, 2])
def test_onnx_graph_matches_predict(target_count):
    runtime = pytest.importorskip("onnxruntime")
    X, y = make_table()
    X = X.drop(columns="date").assign(constant=1.0, name=np.arange(600).astype(str))
    y = y if target_count == 1 else np.column_stack([y, y**2])
    model = AutoELMRegressor(random_state=0).fit(X, y)
    X = X.assign(shop=X["shop"].astype(float) + 2, size=3 * X["size"])
    color_codes = {color: code for code, color in enumerate(model.categories_[1])}
    matrix = X.assign(color=X["color"].map(color_codes), name=np.nan).to_numpy(float)
    session = runtime.InferenceSession(fastelm.to_onnx(model).SerializeToString())
    assert_allclose(session.run(None, {"X": matrix})[0], model.predict(X), atol=1e-4)
