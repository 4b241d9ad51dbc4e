"""Selection of a module's benchmarks by name, from the command line."""

import sys
import warnings


def run_benchmarks(benchmarks):
    """Run the functions of a `{name: function}` dict that `sys.argv` names, or all of them."""
    warnings.simplefilter("ignore")  # the baseline libraries emit convergence warnings
    if unknown := set(sys.argv[1:]) - set(benchmarks):
        raise SystemExit(f"unknown benchmark {unknown.pop()}; choose from {', '.join(benchmarks)}")
    for name in sys.argv[1:] or benchmarks:
        print(f"\n{name}: {benchmarks[name].__doc__ or ''}", flush=True)
        benchmarks[name]()
