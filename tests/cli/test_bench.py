import json
from pathlib import Path

import pytest

import fastelm
from fastelm import reference
from fastelm.cli.benchmark import gate, machine
from fastelm.kernels.runtime.launch import get_thread_count, limit_threads


@pytest.fixture
def simulate_machine(monkeypatch):
    """Replace the timer: a float64 particle takes 1 s on one thread, and scales perfectly."""

    def get_simulated_seconds(call):
        call()
        if not call.keywords:
            return 1e-5  # the matrix product
        if call.func is reference.swarm_fitness:
            return 12.0
        positions, X = call.keywords["positions"], call.keywords["X"]
        return len(positions) * X.itemsize / 8 / get_thread_count()

    monkeypatch.setattr(machine, "measure_warm_seconds", get_simulated_seconds)
    for name, value in {"SAMPLE_ROW_COUNT": 500, "NODE_COUNT": 10, "GEMM_SIZE": 50}.items():
        monkeypatch.setattr(machine, name, value)


@pytest.fixture
def set_case_seconds(monkeypatch):
    """Replace the worker process: each attempt returns the next of the given dicts."""

    def set_case_seconds(*attempts):
        remaining = list(attempts)
        monkeypatch.setattr(
            gate,
            "measure_cases",
            lambda is_selected: {k: v for k, v in remaining.pop(0).items() if is_selected(k)},
        )
        return remaining

    return set_case_seconds


def write_baseline(case_seconds):
    baseline = machine.describe_machine() | {"case_seconds": case_seconds}
    Path("baseline.json").write_text(json.dumps(baseline))


def test_rates_follow_from_simulated_times(cli, simulate_machine, set_case_seconds):
    set_case_seconds({"a": 0.5})
    result = cli.json("bench")
    threads = result["threads"]
    assert (result["version"], result["case_seconds"]) == (fastelm.__version__, {"a": 0.5})
    assert result["gemm_gflops"] == pytest.approx(25)  # 250,000 flops in 10 µs
    # A row takes 210 multiply-adds to project, and 78 for the triangle of a 12 x 12 matrix.
    gflops = 288e-6 * threads
    assert result["fitness_gflops"] == pytest.approx({"float64": gflops, "float32": 2 * gflops})
    assert all(speedup == pytest.approx(int(n)) for n, speedup in result["thread_speedups"].items())
    assert result["speedup_over_numpy"] == pytest.approx(12 * threads)


def test_text_output(cli, simulate_machine):
    with limit_threads(1):
        out = cli("bench").out
    assert all(text in out for text in ("12x as fast", "sample: 765 s", "every row: 765,000 s"))


def test_only_a_case_that_is_slower_in_every_attempt_fails(cli, set_case_seconds):
    write_baseline({"stable": 1, "noisy": 1, "slow": 1, "removed": 1})
    remaining = set_case_seconds(
        {"stable": 1.2, "noisy": 3, "slow": 2, "added": 9},
        {"stable": 9, "noisy": 1, "slow": 1.5},
        {"noisy": 9, "slow": 2},
    )
    result = cli.run("bench", "--compare", "baseline.json", "--json")
    verdict = json.loads(result.out)
    assert (result.code, verdict["slower"], remaining) == (1, ["slow"], [])
    assert verdict["ratios"] == {"stable": 1.2, "noisy": 1, "slow": 1.5}


def test_worker_process_times_a_case(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(fastelm.__file__).parents[1]))
    monkeypatch.setattr(gate, "ATTEMPT_COUNT", 1)
    write_baseline({"ridge_solve(500)": 1e3, "hidden(5000, 20, 100)": 1e-9})
    result = cli.run("bench", "--compare", "baseline.json")
    assert (result.code, result.err) == (1, "")
    assert "%: hidden(5000, 20, 100)\n1 of 2 cases are slower" in result.out


@pytest.mark.parametrize("text", ["", "[]", '{"threads": 2}', '{"case_seconds": {"a": 0}}'])
def test_invalid_baseline_is_rejected(text, cli):
    Path("baseline.json").write_text(text)
    assert "fastelm bench --json" in cli.error("bench", "--compare", "baseline.json")


def test_baseline_without_a_current_case_is_rejected(cli, set_case_seconds):
    write_baseline({"removed": 1})
    set_case_seconds({"added": 1})
    assert "no case" in cli.error("bench", "--compare", "baseline.json")
