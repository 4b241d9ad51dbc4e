"""MATLAB .mat files up to version 7, read by SciPy."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from fastelm.tabular.readers.arrays import ArrayTable
from fastelm.tabular.readers.base import ReadOptions

type Matrices = dict[str, Any]  # 2-D arrays or sparse matrices, by variable name

MAX_SPARSE_CELLS = 200_000_000
INPUT_NAME = re.compile(r"(?i)x|p|in|inputs?|fea|features?|data|.+inputs")
TARGET_NAME = re.compile(r"(?i)y|t|out|outputs?|gnd|targets?|labels?|.+targets")


class MatlabTable(ArrayTable):
    """One matrix, or several variables with the same samples, of which the last is the targets."""

    has_header = False  # the names are generated, so other tables match by position

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        available = _load_matrices(path)
        requested = options.variables or self._select_variables(available)
        matrices = {}
        for expression in requested:
            name = expression.removesuffix("'")
            if name not in available:
                raise self._build_error(f"has no matrix {name!r}", available)
            matrix = _convert_to_dense(available[name])
            matrices[name] = matrix if name == expression else matrix.T
        if not any(expression.endswith("'") for expression in requested):
            matrices = self._orient_matrices(matrices, len(options.expected_names))
        if len({len(matrix) for matrix in matrices.values()}) > 1:
            raise self._build_error("has variables with different numbers of samples", matrices)

        names = [
            name if matrix.shape[1] == 1 else f"{name}{position}"
            for name, matrix in matrices.items()
            for position in range(1, matrix.shape[1] + 1)
        ]
        self.set_columns(names, [column for matrix in matrices.values() for column in matrix.T])
        if len(matrices) > 1:
            self.target_columns = self.columns[-list(matrices.values())[-1].shape[1] :]
        self.format_description = f"MATLAB {_format_shapes(matrices)}"
        if unused_names := [name for name in available if name not in matrices]:
            self.add_note(f"other variables, not read (see `variables`): {unused_names}")

    def _select_variables(self, matrices: Matrices) -> list[str]:
        names = [name for name, matrix in matrices.items() if max(matrix.shape) > 1]
        if len(names) == 1:
            return names
        inputs = [name for name in names if INPUT_NAME.fullmatch(name.rpartition(".")[2])]
        targets = [name for name in names if TARGET_NAME.fullmatch(name.rpartition(".")[2])]
        if len(inputs) == len(targets) == 1:
            return inputs + targets
        names.sort(key=lambda name: 1 in matrices[name].shape)
        if [1 in matrices[name].shape for name in names] == [False, True]:
            return names  # a matrix and a vector, under any names
        cause = "has several variables" if names else "has no matrix of numbers or text"
        raise self._build_error(cause, matrices)

    def _orient_matrices(self, matrices: Matrices, feature_count: int) -> Matrices:
        """Transpose the matrices that have one column for each sample."""
        if len(matrices) == 1:
            [(name, matrix)] = matrices.items()
            row_count, column_count = matrix.shape
            if feature_count:
                expected_counts = (feature_count, feature_count + 1)
                is_transposed = row_count in expected_counts and column_count not in expected_counts
            else:
                is_transposed = row_count == 1
                if 1 < row_count < column_count:
                    self.add_note(f"if each column is a sample, set `variables={name}'`")
            return {name: matrix.T if is_transposed else matrix}
        sample_count = max(set.intersection(*(set(m.shape) for m in matrices.values())), default=0)
        has_square = any(matrix.shape == (sample_count,) * 2 for matrix in matrices.values())
        if has_square and any(len(matrix) != sample_count for matrix in matrices.values()):
            raise self._build_error("has a square matrix of unknown orientation", matrices)
        return {
            name: matrix.T if len(matrix) != sample_count == matrix.shape[1] else matrix
            for name, matrix in matrices.items()
        }

    def _build_error(self, cause: str, matrices: Matrices) -> ValueError:
        return ValueError(
            f"{self.path} {cause}: {_format_shapes(matrices) or 'none'}; name the inputs and then "
            "the targets with `variables`, and write X' for a transpose"
        )


def _load_matrices(path: Path) -> Matrices:
    with path.open("rb") as file:
        try:
            variables = scipy.io.loadmat(file, spmatrix=False)
        except NotImplementedError as error:
            raise ValueError(
                f"{path} is a MATLAB v7.3 (HDF5) file; in MATLAB, save it with save(name, '-v7')"
            ) from error
        except MemoryError:
            raise
        except Exception as error:  # SciPy has many ways to fail on foreign bytes
            raise ValueError(
                f"{path} is not a complete MATLAB file of version 4 to 7: {error}"
            ) from error
    matrices = dict(_iterate_matrices(list(variables.items())))
    has_objects = any(isinstance(v, scipy.io.matlab.MatlabOpaque) for v in variables.values())
    if has_objects and not matrices:
        raise ValueError(
            f"{path} holds a MATLAB object, such as a table; convert it with table2array, or "
            "write it with writetable"
        )
    return matrices


def _iterate_matrices(variables: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield the real and text matrices, with the fields of a struct as ``name.field``."""
    for name, value in variables:
        if name.startswith("__") or isinstance(value, scipy.io.matlab.MatlabOpaque):
            continue
        if not hasattr(value, "dtype") or 0 in value.shape or value.ndim > 2:
            continue
        if value.dtype.names and value.size == 1:
            fields = [(f"{name}.{field}", value[field].item()) for field in value.dtype.names]
            yield from _iterate_matrices(fields)
        elif value.dtype.kind in "biuf":
            yield name, value
        elif value.dtype.kind == "U":  # a char matrix, with one string in each row
            yield name, value.reshape(-1, 1)
        elif value.dtype == object and all(np.size(cell) <= 1 for cell in value.flat):
            texts = [str(cell.item()) if np.size(cell) else "" for cell in value.flat]
            yield name, np.reshape(texts, value.shape)


def _convert_to_dense(matrix: Any) -> np.ndarray:
    if not scipy.sparse.issparse(matrix):
        return matrix
    if matrix.shape[0] * matrix.shape[1] > MAX_SPARSE_CELLS:
        raise ValueError(
            f"a sparse matrix of shape {matrix.shape} has more than {MAX_SPARSE_CELLS:,} cells; "
            "pass it to an estimator in Python, which keeps it sparse"
        )
    return matrix.toarray()


def _format_shapes(matrices: Matrices) -> str:
    return ", ".join(f"{name} ({m.shape[0]} x {m.shape[1]})" for name, m in matrices.items())
