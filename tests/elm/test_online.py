import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge

import fastelm
from fastelm import ELMClassifier, ELMRegressor, PSOELMClassifier, PSOELMRegressor
from tests.export.make_samples import SAMPLE_DIRECTORY, make_rows
from tests.problems import compute_rmse, make_nonlinear_data

X, y = make_nonlinear_data(12_000)
TEST = make_nonlinear_data(2000, seed=1)


def feed_chunks(model, X, y, size):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


@pytest.mark.parametrize("settings", [{"alpha": 1e-3}, {"alpha": 1e-3, "forgetting": 0.998}])
@pytest.mark.parametrize(("size", "row_count"), [(1, 600), (7, 2500), (500, 12_000)])
def test_chunks_give_the_ridge_solution_of_all_rows(size, row_count, settings):
    model = ELMRegressor(30, **settings, random_state=0).fit(X[:300], y[:300])
    feed_chunks(model, X[300:row_count], y[300:row_count], size)
    Z = (X - model.feature_mean_) / model.feature_scale_
    H = fastelm.reference.hidden(Z, model.input_weights_, model.biases_)
    weights = settings.get("forgetting", 1.0) ** np.arange(row_count)[::-1]
    expected = Ridge(1e-3).fit(H[:row_count], y[:row_count], weights).predict(H)
    assert_allclose(model.predict(X), expected, atol=1e-7)


@pytest.mark.parametrize("size", [1, 37])
def test_short_stream_is_as_accurate_as_the_batch_fit(size):
    targets = np.column_stack([1e9 + y, 1e-6 * X[:, 0]])
    model = feed_chunks(ELMRegressor(random_state=0), X[:400], targets[:400], size)
    batch = ELMRegressor(random_state=0).fit(X[:400], targets[:400])
    errors = [np.std(m.predict(X[400:]) - targets[400:], axis=0) for m in (model, batch)]
    assert (errors[0] < [1.1, 2] * errors[1]).all()


@pytest.mark.parametrize("forgetting", [1, 0.998])
@pytest.mark.parametrize("size", [10, 250])
@pytest.mark.parametrize("drift", ["jump", "ramp"])
@pytest.mark.parametrize("start", ["fit", "partial_fit", "from_hidden_layer"])
def test_drifting_feature_is_rescaled(start, drift, size, forgetting):
    rows, times = X[:5000].copy(), np.arange(5000)
    rows[:, 0] += 30 * (times >= 3000) if drift == "jump" else (times - 3000).clip(0) / 50
    targets = 0.3 * rows[:, 0] + rows[:, 1] * rows[:, 2] + rows[:, 0] * rows[:, 3] / 10
    model = ELMRegressor(forgetting=forgetting, random_state=0)
    batch = clone(model).fit(rows[:4900], targets[:4900])
    getattr(model, "fit" if start == "fit" else "partial_fit")(rows[:3000], targets[:3000])
    if start == "from_hidden_layer":
        model = ELMRegressor.from_hidden_layer(model, forgetting=forgetting)
    feed_chunks(model, rows[3000:4900], targets[3000:4900], size)
    errors = [compute_rmse(m, rows[4900:], targets[4900:]) for m in (model, batch)]
    assert errors[0] < 1.5 * errors[1] + 0.05


@pytest.mark.parametrize("feature_count", [3, 100, 200])
def test_rescaling_preserves_the_fit_of_earlier_rows(feature_count):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, feature_count))
    rows[2000:, 0] += 20
    targets = rows[:, 1] + rows[:, 2]
    model = ELMRegressor(random_state=0).fit(rows[:2000], targets[:2000])
    feed_chunks(model, rows[2000:], targets[2000:], 50)
    assert model.feature_mean_[0] > 5
    batch = ELMRegressor(random_state=0).fit(rows, targets)
    scores = [m.score(rows[:2000], targets[:2000]) for m in (model, batch)]
    assert scores[0] > scores[1] - 0.03


def test_scale_narrows_again_when_the_earlier_range_is_forgotten():
    rows = X + 1000.0 * (np.arange(len(X)) >= 500)[:, np.newaxis]
    model = feed_chunks(ELMRegressor(forgetting=0.995, random_state=0), rows, y, 100)
    assert compute_rmse(model, TEST[0] + 1000, TEST[1]) < 0.45


@pytest.mark.parametrize("start", ["one row", "narrow", "constant column"])
def test_stream_recovers_from_unrepresentative_first_rows(start):
    rows = X.copy()
    if start == "narrow":
        rows[:3000] *= 0.01
    elif start == "constant column":
        rows[:3000, 0] = 0.0
    target = y if start == "one row" else np.sin(2 * rows[:, 0]) + rows[:, -1] ** 2
    expected = TEST[1] if start == "one row" else np.sin(2 * TEST[0][:, 0]) + TEST[0][:, -1] ** 2
    model = ELMRegressor(random_state=0).partial_fit(rows[:1], target[:1])
    error = compute_rmse(feed_chunks(model, rows[1:], target[1:], 250), TEST[0], expected)
    batch = compute_rmse(ELMRegressor(random_state=0).fit(rows, target), TEST[0], expected)
    assert error < (1.05 if start == "one row" else 1.5) * batch


def test_one_extreme_row_does_not_change_the_scaling():
    model = feed_chunks(ELMRegressor(random_state=0), X[:5000], y[:5000], 500)
    scale = model.feature_scale_.copy()
    assert_array_equal(model.partial_fit(X[:1] * 1e6, y[:1]).feature_scale_, scale)


def test_forgetting_follows_a_drifting_target():
    drifting = np.where(np.arange(len(y)) < 9000, -y, y)
    unforgetting, forgetting = (ELMRegressor(forgetting=f, random_state=0) for f in (1, 0.998))
    assert compute_rmse(feed_chunks(forgetting, X, drifting, 200), *TEST) < 0.35
    assert compute_rmse(feed_chunks(unforgetting, X, drifting, 200), *TEST) > 1


@pytest.mark.parametrize("slope", [0, 0.01])
def test_forgetting_stays_finite_on_constant_rows_and_a_ramp(slope):
    model = ELMRegressor(20, forgetting=0.99, random_state=0).partial_fit(X[:100], y[:100])
    rows = 1 + slope * np.arange(100_000.0)[:, np.newaxis] * np.ones(5)
    feed_chunks(model, rows, 2 * rows[:, 0], 500)
    assert model.predict(rows[-1:])[0] == pytest.approx(2 * rows[-1, 0], rel=1e-3)
    assert compute_rmse(feed_chunks(model, X[:4000], y[:4000], 500), *TEST) < 0.6


@pytest.mark.parametrize(
    "chunk",
    [
        (X[:3] * np.nan, y[:3]),
        (X[:3, :2], y[:3]),
        (X[:3], X[:3]),
        (X[:3], y[:2]),
        (X[:3], y[:3] * 1e300),
    ],
)
@pytest.mark.parametrize("seen_count", [10, 3000])
def test_rejected_chunk_changes_nothing(chunk, seen_count):
    model = ELMRegressor(10).partial_fit(X[:seen_count], y[:seen_count])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"NaN|features|targets|inconsistent|too large"):
        model.partial_fit(*chunk)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("seen_count", [100, 3000])
def test_loaded_stream_continues_bitwise_identically(tmp_path, seen_count):
    model = ELMRegressor(random_state=0).partial_fit(X[:seen_count], y[:seen_count])
    fastelm.save(model, tmp_path / "model")
    loaded = fastelm.load(tmp_path / "model")
    assert_array_equal(loaded.partial_fit(*TEST).predict(X), model.partial_fit(*TEST).predict(X))


@pytest.mark.parametrize("seen_count", [5, 100, 3000])
def test_saved_and_pickled_streams_hold_no_rows(tmp_path, seen_count):
    model = feed_chunks(ELMRegressor(8), X[:seen_count], y[:seen_count], seen_count // 5)
    fastelm.save(model, tmp_path / "model")
    content = (tmp_path / "model").read_bytes() + pickle.dumps(model)
    cells = np.column_stack([X[:100], y[:100]])[1:seen_count]  # one row is its own mean
    assert not any(cell.tobytes() in content for cell in cells.ravel())


def test_version_1_stream_continues_without_its_row_sample():
    model = fastelm.load(SAMPLE_DIRECTORY.parent / "v1" / "stream.fastelm")
    rows, targets = make_rows(400)
    assert rows[5, 0].tobytes() not in pickle.dumps(model)
    Z = (rows - model.feature_mean_) / model.feature_scale_
    H = fastelm.reference.hidden(Z, model.input_weights_, model.biases_)
    model.set_params(alpha=0.1).partial_fit(rows[60:], targets[60:])
    assert_allclose(model.predict(rows), Ridge(0.1).fit(H, targets).predict(H), atol=1e-8)


def test_stream_from_a_searched_model_starts_at_its_solution():
    searched = PSOELMRegressor(15, n_iter=2, random_state=0).fit(X[:1000], y[:1000])
    model, initial_error = ELMRegressor.from_hidden_layer(searched), compute_rmse(searched, *TEST)
    assert_array_equal(model.predict(X), searched.predict(X))
    assert_allclose(
        model.partial_fit(X[:1], searched.predict(X[:1])).predict(X), searched.predict(X), atol=1e-6
    )
    narrow = np.argsort(X[:, 0])[:30]
    assert compute_rmse(model.partial_fit(X[narrow], y[narrow]), *TEST) < 1.05 * initial_error
    assert compute_rmse(feed_chunks(model, X[1000:], y[1000:], 1000), *TEST) < initial_error
    assert_array_equal(model.input_weights_, searched.input_weights_)


def test_classifier_streams_start_from_a_classifier_or_a_regressor():
    labels = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    classifier = PSOELMClassifier(15, n_iter=2, random_state=0).fit(X[:1000], labels[:1000])
    regressor = PSOELMRegressor(15, n_iter=2, random_state=0).fit(X[:1000], y[:1000])
    for source, margin in [(classifier, 0.04), (regressor, 0.2)]:
        model = ELMClassifier.from_hidden_layer(source).partial_fit(
            X[1000:1300], labels[1000:1300], [0, 1, 2]
        )
        assert_array_equal(model.feature_scale_, source.feature_scale_)
        assert model.score(X, labels) > classifier.score(X, labels) - margin


def test_from_weights_keeps_the_layer_through_clone_and_save(tmp_path):
    source = ELMRegressor(9, activation="tanh", random_state=0).fit(X[:500], y[:500])
    model = ELMRegressor.from_weights(source.input_weights_, source.biases_, activation="tanh")
    fastelm.save(clone(model).fit(X[:500], y[:500]), tmp_path / "model")
    assert_array_equal(fastelm.load(tmp_path / "model").predict(X), source.predict(X))
    with pytest.raises(ValueError, match="hidden_weights has input weights for 5 features"):
        model.fit(X[:, :3], y)
    with pytest.raises(ValueError, match="biases has shape"):
        ELMRegressor.from_weights(source.input_weights_, [0.0])


def test_repeated_chunks_do_not_lower_alpha():
    noisy = y[:60] + np.random.default_rng(0).normal(0, 0.5, 60)
    model = ELMRegressor(random_state=0)
    for _ in range(4):
        model.partial_fit(X[:60], noisy)
    batch = ELMRegressor(random_state=0).fit(X[:60], noisy)
    assert compute_rmse(model, *TEST) < 1.2 * compute_rmse(batch, *TEST)


def test_feature_bounds_apply_until_the_feature_drifts():
    rows = X[:6000].copy()
    rows[3000:, 0] += 50
    targets = rows[:, 0] + rows[:, 1] ** 2
    rows[[7, 2500], 0] = 999_999
    model = ELMRegressor(linear_term=True, random_state=0).fit(rows[:2000], targets[:2000])
    assert (
        model.partial_fit(rows[2000:3000], targets[2000:3000]).score(rows[8:2000], targets[8:2000])
        > 0.95
    )
    feed_chunks(model, rows[3000:], targets[3000:], 200)
    assert model.score(rows[3000:], targets[3000:]) > 0.9


def test_from_hidden_layer_rejects_a_model_without_one():
    with pytest.raises(TypeError, match="ELM or PSO-ELM, not a Ridge"):
        ELMRegressor.from_hidden_layer(Ridge().fit(X, y))
