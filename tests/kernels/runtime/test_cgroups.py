import math

import numpy as np
import pytest

from fastelm import ELMRegressor
from fastelm.kernels.runtime import cgroups, memory


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "MOUNT_POINT", tmp_path)

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    memory.get_memory_limit.cache_clear()
    yield write_files
    memory.get_memory_limit.cache_clear()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, math.inf),
        ({"cgroup": "0::/", "memory.max": 500}, 500),
        ({"cgroup": "0::/a/b", "a/memory.max": 300, "a/b/memory.max": "max"}, 300),
        ({"cgroup": "0::/a/b", "a/memory.max": 300, "a/b/memory.max": 200, "c/memory.max": 1}, 200),
        ({"cgroup": "4:memory:/slurm/job\n0::/", "memory/slurm/memory.limit_in_bytes": 100}, 100),
        ({"cgroup": "4:memory:/docker/hidden", "memory/memory.limit_in_bytes": 400}, 400),
    ],
)
def test_memory_limit_is_the_minimum_over_ancestors(write_cgroups, files, expected):
    write_cgroups(files)
    assert cgroups.read_memory_limit() == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cgroup": "0::/", "cpu.max": "max 100000"}, math.inf),
        ({"cgroup": "0::/a/b", "a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"cgroup": "1:cpu:/", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 9}, math.inf),
        (
            {
                "cgroup": "1:cpu,cpuacct:/job",
                "cpu,cpuacct/job/cpu.cfs_quota_us": 50_000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100_000,
            },
            1,
        ),
    ],
)
def test_cpu_limit_is_the_quota_in_whole_cores(write_cgroups, files, expected):
    write_cgroups(files)
    assert cgroups.read_cpu_limit() == expected


def test_fit_above_a_nested_memory_limit_raises_memory_error(write_cgroups):
    write_cgroups({"cgroup": "0::/slice/unit", "slice/memory.max": 100_000_000})
    with pytest.raises(MemoryError, match=r"n_hidden=5000 needs .* may use 0\.1 GB"):
        ELMRegressor(5000).fit(np.eye(20), np.arange(20.0))
