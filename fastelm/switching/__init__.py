"""Switching regression: fuzzy c-regression, its gate, and the cascaded hidden space."""
