import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import recall_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

from fastelm import ELMClassifier, PSOELMClassifier, reference
from tests.problems import standardize_features


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 5.0}])
def test_is_a_ridge_classifier_on_its_hidden_layer(class_count, class_weight):
    X, y = make_classification(300, 6, n_informative=4, n_classes=class_count, random_state=0)
    labels = np.array(["b", "a", "c"])[y]
    model = ELMClassifier(20, alpha=0.1, class_weight=class_weight).fit(X, labels)
    H = reference.hidden(standardize_features(model, X), model.input_weights_, model.biases_)
    oracle = RidgeClassifier(0.1, class_weight=class_weight).fit(H, labels)
    assert_allclose(model.decision_function(X), oracle.decision_function(H), atol=1e-8)
    assert_array_equal(model.predict(X), oracle.predict(H))


def test_balanced_weights_raise_minority_recall():
    X, y = make_classification(2000, 6, weights=[0.95], class_sep=0.2, random_state=0)
    plain, balanced = (
        recall_score(
            y, PSOELMClassifier(10, n_iter=2, class_weight=w, random_state=0).fit(X, y).predict(X)
        )
        for w in (None, "balanced")
    )
    assert balanced > plain + 0.15


def test_accuracy_on_digits():
    cv = StratifiedKFold(4, shuffle=True, random_state=0)
    model = PSOELMClassifier(random_state=0)
    assert cross_val_score(model, *load_digits(return_X_y=True), cv=cv).mean() >= 0.96


def test_stream_is_as_accurate_as_the_batch_fit():
    X, y = load_digits(return_X_y=True)
    model = ELMClassifier(random_state=0)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X[:1], y[:1])
    for rows in np.split(np.arange(len(y)), [1, 2, 9, 500]):
        model.partial_fit(X[rows], y[rows], classes=range(10))
    with pytest.raises(ValueError, match="label 11"):
        model.partial_fit(X[:1], [11])
    batch = ELMClassifier(random_state=0).fit(X, y)
    assert model.score(X, y) > batch.score(X, y) - 0.02
