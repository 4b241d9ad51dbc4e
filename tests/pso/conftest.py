import pytest

from fastelm import PSOELMRegressor


@pytest.fixture
def build_model():
    """Build a small, seeded search without the polish."""

    def build(n_hidden=20, **settings):
        defaults = {"n_particles": 6, "n_iter": 5, "polish": False, "random_state": 0}
        return PSOELMRegressor(n_hidden, **defaults | settings)

    return build
