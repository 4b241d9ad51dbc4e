"""Row sources, scaling, sampling and fold assignment."""
