"""Selection of the precision that a search starts in, and escalation to the next one."""

from fastelm.data.source import Source
from fastelm.kernels.elm.quantization import PRECISION_DTYPES, is_quantizable
from fastelm.kernels.simd.target import TARGET

PRECISIONS = tuple(PRECISION_DTYPES)
MIN_FLOAT32_FLOPS = 2e7  # for one particle; below it, the checks cost what float32 would save
MIN_INT16_WIDTH = 64  # below it, quantizing a tile costs what its integer products save
MIN_INT8_WIDTH = 128  # below it, int8 saves too little to offset its frequent escalation


def select_initial_precision(
    requested: str, source: Source, n_hidden: int, activations: list[str]
) -> str:
    """Return `requested` or, for "auto", the lowest precision that is faster on this CPU."""
    if requested != "auto":
        return requested
    if source.row_count * n_hidden * (source.feature_count + 1 + n_hidden) < MIN_FLOAT32_FLOPS:
        return "float64"
    if not any(map(is_quantizable, activations)):
        return "float32"
    if TARGET.has_int8_dot and n_hidden >= MIN_INT8_WIDTH:
        return "int8"
    return "int16" if TARGET.has_int16_dot and n_hidden >= MIN_INT16_WIDTH else "float32"


def get_next_precision(precision: str) -> str:
    return PRECISIONS[PRECISIONS.index(precision) + 1]
