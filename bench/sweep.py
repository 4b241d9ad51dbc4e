"""Speedups over tuned NumPy on odd shapes and options: `python -m bench.sweep [PATTERN]`."""

import argparse
import re
import time
from functools import partial

from bench.harness.jobs import (
    build_classifier_fit_job,
    build_classifier_predict_job,
    build_elm_fit_job,
    build_elm_predict_job,
    build_fitness_job,
    build_forward_search_job,
    build_hidden_job,
    build_ridge_solve_job,
)
from bench.harness.timing import compute_geometric_mean, measure_interleaved
from fastelm.cli.benchmark.cases import format_case_name
from fastelm.kernels.elm.activations import ACTIVATIONS

SHAPES = [
    (50, 3, 3),
    (50, 4, 37),
    (333, 1, 11),
    (2_500, 13, 77),
    (5_000, 2_000, 61),
    (30_011, 1, 3),
    (30_011, 37, 257),
    (9_001, 501, 19),
    (12_000, 9, 1_001),
]
TYPICAL_SHAPE = (25_013, 11, 93)
OPTIONS = [
    *({"activation": name} for name in [*ACTIVATIONS][1:]),
    {"targets": 7},
    {"targets": 50},
    {"form": "F"},
    {"form": "float32"},
]
INT8_SHAPES = [
    (25_013, 11, 128),
    (30_011, 37, 257),
    (20_000, 20, 500),
    (9_001, 201, 200),
    (24_000, 9, 1_001),
]

CASES = [
    *(partial(build_fitness_job, *shape, particles=6) for shape in SHAPES),
    *(
        partial(job, *shape)
        for job in (build_elm_fit_job, build_elm_predict_job)
        for shape in SHAPES
    ),
    *(partial(build_elm_fit_job, *shape, alpha=1e-3) for shape in SHAPES[1::2]),
    *(
        partial(job, *TYPICAL_SHAPE, **option)
        for job in (build_fitness_job, build_elm_fit_job, build_elm_predict_job)
        for option in OPTIONS
    ),
    *(
        partial(job, *TYPICAL_SHAPE, form="frame")
        for job in (build_elm_fit_job, build_elm_predict_job)
    ),
    *(
        partial(job, *TYPICAL_SHAPE, weighted=True)
        for job in (build_fitness_job, build_elm_fit_job)
    ),
    *(partial(build_fitness_job, *TYPICAL_SHAPE, particles=count) for count in (1, 3, 200)),
    *(partial(build_fitness_job, *TYPICAL_SHAPE, folds=count) for count in (1, 10)),
    *(partial(build_fitness_job, *TYPICAL_SHAPE, metric="mae", targets=count) for count in (1, 50)),
    *(partial(build_fitness_job, *shape, particles=1) for shape in SHAPES[1:4]),
    *(
        partial(build_fitness_job, *shape, particles=4, form="float32", precision="int8")
        for shape in INT8_SHAPES
    ),
    partial(build_fitness_job, 3_000, 10, 50, particles=4, targets=1_500),
    *(
        partial(job, 3_000, 10, 50, targets=count)
        for job in (build_elm_fit_job, build_elm_predict_job)
        for count in (150, 1_500)
    ),
    *(
        partial(job, *shape, linear_term=True)
        for job in (build_elm_fit_job, build_elm_predict_job)
        for shape in (TYPICAL_SHAPE, SHAPES[3], SHAPES[7])
    ),
    *(
        partial(job, *TYPICAL_SHAPE, classes=count)
        for job in (build_classifier_fit_job, build_classifier_predict_job)
        for count in (2, 7, 200)
    ),
    *(partial(build_hidden_job, *shape) for shape in SHAPES[1::2]),
    *(partial(build_ridge_solve_job, size) for size in (7, 101, 777, 4_000)),
    partial(build_forward_search_job, *TYPICAL_SHAPE),
    partial(build_forward_search_job, 700, 6, 23, n_iter=30),
    partial(build_fitness_job, 5_000_000, 6, 21, particles=2),
    partial(build_fitness_job, 6_000, 15, 4_000, particles=2, folds=1),
    *(partial(job, 5_000_000, 6, 21) for job in (build_elm_fit_job, build_elm_predict_job)),
    partial(build_elm_fit_job, 6_000, 15, 4_000, alpha=1e-3),
    partial(build_elm_predict_job, 6_000, 15, 4_000),
]


def plot_ratios(ratios, seconds, path):
    from matplotlib.figure import Figure

    ax = Figure(figsize=(7.5, 4), layout="constrained").subplots()
    for job in dict.fromkeys(name.partition("(")[0] for name in ratios):
        names = [name for name in ratios if name.startswith(f"{job}(")]
        ax.loglog([*map(seconds.get, names)], [*map(ratios.get, names)], "o", label=job)
    ax.axhline(1, color="grey", linewidth=1)
    ax.set(xlabel="fastelm's time, seconds", ylabel="speedup over tuned NumPy")
    ax.set_yticks(ticks := [0.25, 0.5, 1, 2, 4, 8, 16], map(str, ticks))
    ax.legend(loc="lower right", ncols=3, frameon=False)
    ax.figure.savefig(path, dpi=100)


def print_summary(ratios):
    groups = {"all cases": list(ratios)}
    for name in ratios:
        precision = "int8" if "int8" in name else "float32" if "float32" in name else "float64"
        job = name.partition("(")[0]
        groups.setdefault(f"{precision} fitness" if job == "fitness" else job, []).append(name)
    print(f"\n{'':<20}{'cases':>6}{'geometric mean':>16}{'minimum':>9}")
    for group, names in groups.items():
        values = [ratios[name] for name in names]
        mean = compute_geometric_mean(values)
        print(f"{group:<20}{len(names):>6}{mean:>15.2f}x{min(values):>8.2f}x")
    print("\nLowest speedups:")
    for name in sorted(ratios, key=ratios.get)[4::-1]:
        print(f"{name:<85}{ratios[name]:>7.2f}x")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="regular expression for case names")
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the speedups")
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="measure CPU time, for a busy machine; pin the process to one core with taskset",
    )
    args, ratios, seconds = parser.parse_args(), {}, {}
    clock = time.process_time if args.cpu_time else time.perf_counter
    for case in CASES:
        if re.search(args.pattern, name := format_case_name(case)):
            job = case()
            job.run()
            seconds[name], baseline = measure_interleaved(*job, rounds=2, budget=0.1, clock=clock)
            ratios[name] = baseline / seconds[name]
            print(f"{name:<72}{seconds[name] * 1e3:>10.3f} ms{ratios[name]:>7.2f}x", flush=True)
    if not ratios:
        parser.error(f"no case name matches {args.pattern!r}")
    print_summary(ratios)
    if args.plot:
        plot_ratios(ratios, seconds, args.plot)


if __name__ == "__main__":
    main()
