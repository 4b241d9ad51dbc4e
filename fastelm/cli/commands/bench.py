"""Measure the kernels on this machine, or check for a slowdown against a saved baseline."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastelm.cli import options
from fastelm.cli.terminal import print_json, print_message, print_table, show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON object, which is also a baseline")
    add(
        "--compare",
        type=Path,
        metavar="BASELINE.json",
        help="exit with 1 if a case is slower than in this output of `fastelm bench --json`",
    )
    add(
        "--limit",
        type=options.build_float_parser(lambda ratio: ratio > 0, "a positive ratio, such as 1.25"),
        default=1.25,
        metavar="RATIO",
        help="the time ratio above which a case fails (default: 1.25)",
    )
    add("--only", default="", metavar="TEXT", help="time only the cases with this in their name")


def run_command(args: argparse.Namespace) -> int:
    from fastelm.cli.benchmark import gate, machine

    if args.compare:
        return _compare_with_baseline(args)
    show_progress("measuring; other running programs distort the results")
    if args.json:
        case_seconds = gate.measure_cases(lambda name: args.only in name)
        print_json(machine.measure_machine() | {"case_seconds": case_seconds})
    else:
        _print_measurements(machine.measure_machine())
    return 0


def _compare_with_baseline(args: argparse.Namespace) -> int:
    from fastelm.cli.benchmark import gate, machine

    baseline, description = _read_baseline(args.compare), machine.describe_machine()
    baseline_seconds = baseline["case_seconds"]
    for key, value in description.items():
        if baseline.get(key) != value:
            print_message(
                f"warning: {key} is {value} here, and {baseline.get(key)} in the baseline"
            )

    def measure_ratios(is_selected: Callable[[str], bool], attempt_index: int) -> dict[str, float]:
        show_progress("measuring the slower cases again" if attempt_index else "measuring")
        seconds = gate.measure_cases(
            lambda name: name in baseline_seconds and args.only in name and is_selected(name)
        )
        return {name: seconds[name] / baseline_seconds[name] for name in seconds}

    ratios, slower = gate.run_gate(measure_ratios, args.limit)
    if not ratios:
        suffix = f" and has {args.only!r} in its name" if args.only else ""
        raise ValueError(f"no case of {args.compare} exists in this version{suffix}")
    seconds = {name: ratio * baseline_seconds[name] for name, ratio in ratios.items()}
    if args.json:
        verdict = {"limit": args.limit, "ratios": ratios, "slower": slower}
        print_json(description | {"case_seconds": seconds} | verdict)
    else:
        rows = [["", "baseline ms", "ms", "ratio"]]
        for name, ratio in ratios.items():
            times = (f"{1e3 * entry[name]:,.3f}" for entry in (baseline_seconds, seconds))
            rows.append([name, *times, f"{ratio:.2f}"])
        print_table(rows)
        print()
        gate.print_verdict(ratios, slower)
    return 1 if slower else 0


def _read_baseline(path: Path) -> dict[str, Any]:
    try:
        baseline = json.loads(path.read_bytes())
        if all(0 < seconds < math.inf for seconds in baseline["case_seconds"].values()):
            return baseline
    except AttributeError, KeyError, TypeError, ValueError:
        pass
    raise ValueError(f"{path} has no valid case_seconds; write it with `fastelm bench --json`")


def _print_measurements(measurements: dict[str, Any]) -> None:
    print(f"{measurements['vectors']} vectors, {measurements['threads']} threads\n")
    gemm_rate = measurements["gemm_gflops"]
    rows = [["", "GFLOP/s", "of dgemm"], ["NumPy's dgemm", f"{gemm_rate:.0f}", ""]]
    for precision, rate in measurements["fitness_gflops"].items():
        rows.append([f"fitness, {precision}", f"{rate:.0f}", f"{rate / gemm_rate:.0%}"])
    print_table(rows)
    print()
    speedups = measurements["thread_speedups"].items()
    print_table([["threads", "speed-up"], *([str(n), f"{ratio:.2f}"] for n, ratio in speedups)])
    print(f"\n5-fold fitness is {measurements['speedup_over_numpy']:.0f}x as fast as naive NumPy.")
    print(
        "Estimate for the large job's swarm in float32 "
        "(500,000 x 20, 500 nodes, 30 particles, 50 iterations):"
    )
    for name, seconds in measurements["large_job_seconds"].items():
        print(f"  {name.replace('_', ' ')}: {seconds:,.0f} s")
