from importlib.metadata import version

from fastelm.kernels.runtime.launch import get_thread_count
from fastelm.kernels.simd.target import TARGET

PACKAGES = ("numba", "llvmlite", "numpy", "scipy", "scikit-learn")


def pytest_benchmark_update_machine_info(config, machine_info):
    machine_info["fastelm"] = {
        "vectors": TARGET.name,
        "vector_bits": 8 * TARGET.vector_bytes,
        "threads": get_thread_count(),
        "versions": {name: version(name) for name in PACKAGES},
    }
