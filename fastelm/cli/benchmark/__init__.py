"""The benchmarks of `fastelm bench`, which the repository's bench/ directory also uses.

`python -m bench.gate` copies this package into an older revision of fastelm. So `worker` and the
modules that it imports use only documented names from the rest of the package.
"""
