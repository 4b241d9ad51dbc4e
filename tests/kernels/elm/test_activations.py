import numpy as np
import pytest

from fastelm import reference
from fastelm.kernels.elm.activations import ACTIVATIONS


def test_every_activation_has_reference():
    assert ACTIVATIONS.keys() == reference.activations.ACTIVATIONS.keys()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_record_describes_reference_function(name):
    record, (function, derivative) = ACTIVATIONS[name], reference.activations.ACTIVATIONS[name]
    z = np.linspace(-50, 0 if record.is_radial else 50, 10_001)
    values, slopes = function(z), np.abs(1.0 * derivative(z))
    max_abs = np.abs(values - record.offset).max()
    assert record.max_abs == (np.inf if max_abs == 50 else pytest.approx(max_abs, rel=1e-4))
    low, high = record.unsaturated_range
    assert (slopes[(values <= low) | (values >= high)] < slopes.max() / 5).all()
