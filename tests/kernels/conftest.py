import pytest
from hypothesis import HealthCheck, settings

from fastelm.kernels.runtime import launch
from tests.kernels.buffer_guards import guard_buffers

settings.register_profile(
    "kernels",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("kernels")


@pytest.fixture(autouse=True)
def buffer_guards(monkeypatch):
    """Fail any test in which a kernel writes outside a buffer."""
    monkeypatch.setattr(launch, "MAX_SHORT_CALL_FLOPS", -1.0)  # only interpreted code has guards
    with guard_buffers():
        yield
