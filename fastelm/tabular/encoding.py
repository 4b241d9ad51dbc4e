"""Encoding of a table's columns as numeric inputs. A model file stores these fields by name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from fastelm.tabular.column_names import find_columns

if TYPE_CHECKING:
    from fastelm.tabular.cells import Batch

MAX_BATCH_VALUES = 1 << 21


@dataclass
class Feature:
    """The encoding of one column: one input for numbers, and one 0/1 input for each category.

    Attributes
    ----------
    name : str
    fill : list of float or None
        Each input's training mean, which replaces a missing cell or an unknown category. If None,
        a missing cell is an error.
    categories : list of str or None
        None for a numeric column.
    default_category : str or None
        Replaces a missing cell instead of `fill`. It is the only category, such as ``None``, that
        pandas reads as NaN, so that a DataFrame and its file give the same inputs.
    bounds : list of float or None
        A value outside ``[lower, upper]`` is far outside the training range.
    missing_codes : list of float or None
        Numbers, such as -999, that mean missing.
    ordinal : bool
        If true, the column gives one input, which is its number or its category's index, and NaN
        instead of `fill`.

    Examples
    --------
    >>> Feature("site", fill=[0.25, 0.75], categories=["east", "west"]).width
    2
    """

    name: str
    fill: list[float] | None = None
    categories: list[str] | None = None
    default_category: str | None = None
    bounds: list[float] | None = None
    missing_codes: list[float] | None = None
    ordinal: bool = False

    def __post_init__(self) -> None:
        _check_texts(self.categories or [])
        if self.fill is not None or (self.categories is not None and not self.ordinal):
            self._check_numbers("fill", self.fill, self.width)
        if self.bounds is not None:
            self._check_numbers("bounds", self.bounds, 2)
        if self.missing_codes is not None:
            self._check_numbers("missing_codes", self.missing_codes, len(self.missing_codes))
        if self.default_category not in (None, *(self.categories or ())):
            raise ValueError(f"feature {self.name!r} has no category {self.default_category!r}")

    def _check_numbers(self, field_name: str, numbers: list[float] | None, count: int) -> None:
        values = np.asarray(numbers, dtype=float)
        if values.shape != (count,) or not np.isfinite(values).all():
            raise ValueError(f"feature {self.name!r} needs {count} finite {field_name} values")

    @property
    def width(self) -> int:
        """The number of inputs."""
        return 1 if self.categories is None or self.ordinal else len(self.categories)

    def encode(self, batch: Batch, column: str, out: np.ndarray) -> np.ndarray:
        """Write the inputs of `column` to `out`, and return the indices of the imputed rows."""
        if self.categories is None:
            out[:, 0] = values = batch.get_numbers(column)
            is_imputed = np.isnan(values)
            if self.missing_codes:
                is_imputed |= np.isin(values, self.missing_codes)
        else:
            indices = batch.get_category_indices(column, self.categories)
            is_imputed = indices < 0
            if self.default_category is not None and is_imputed.any():
                is_default = is_imputed & batch.find_pandas_missing(column)
                indices = np.where(
                    is_default, self.categories.index(self.default_category), indices
                )
            out[:] = indices[:, None] if self.ordinal else indices[:, None] == np.arange(self.width)
        imputed_indices = np.flatnonzero(is_imputed)
        if len(imputed_indices) and self.fill is None and not self.ordinal:
            raise ValueError(
                f"row {batch.row_numbers[imputed_indices[0]]}, column {column!r} is empty, and "
                "this model was fitted in Python, so it holds no value to fill in"
            )
        out[imputed_indices if self.categories is None else indices < 0] = self.fill or np.nan
        return imputed_indices


@dataclass
class Encoding:
    """The features and targets of a training table.

    Attributes
    ----------
    features : list of Feature
    targets : list of str
    columns : list of str
        Every column of the training table, in order.
    named : bool
        Whether the training table had a header.
    missing : tuple of str
        The user's missing tokens.

    Examples
    --------
    >>> encoding = Encoding([Feature("flow", [1.0], bounds=[0, 2])], ["y"], ["flow", "y"])
    >>> encoding.match_columns(encoding.names, ["id", "Flow"], has_header=True)
    ['Flow']
    >>> encoding.find_out_of_range(np.array([[1.5], [40.0]])).tolist()
    [[False], [True]]
    """

    features: list[Feature]
    targets: list[str]
    columns: list[str]
    named: bool = True
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_texts(self.names, self.targets, self.columns, self.missing)

    @property
    def names(self) -> list[str]:
        """The names of the features."""
        return [feature.name for feature in self.features]

    @property
    def slices(self) -> dict[str, slice]:
        """The inputs of each feature."""
        stops = accumulate(feature.width for feature in self.features)
        return {
            feature.name: slice(stop - feature.width, stop)
            for feature, stop in zip(self.features, stops, strict=True)
        }

    @property
    def width(self) -> int:
        """The number of inputs."""
        return sum(feature.width for feature in self.features)

    @property
    def categorical_indices(self) -> list[int]:
        """The indices of the text features."""
        return [i for i, feature in enumerate(self.features) if feature.categories is not None]

    def match_columns(
        self, names: Sequence[str], columns: Sequence[str], has_header: bool
    ) -> list[str]:
        """Find the training columns `names` among another table's `columns`.

        Columns are matched by name if both tables have a header, and otherwise by position.
        """
        if has_header and (self.named or set(names) <= set(columns)):
            return find_columns(names, columns)
        input_columns = [name for name in self.columns if name not in self.targets]
        for layout in (self.columns, input_columns, self.names):
            if len(layout) == len(columns) and set(names) <= set(layout):
                column_by_name = dict(zip(layout, columns, strict=True))
                return [column_by_name[name] for name in names]
        raise ValueError(
            f"without names on both sides, columns are matched by position, but the table has "
            f"{len(columns)} and the model was fitted on {len(self.columns)} columns with "
            f"{len(self.features)} features"
        )

    def split_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Split each batch that would exceed `MAX_BATCH_VALUES` once it is encoded."""
        step = max(1024, MAX_BATCH_VALUES // self.width)
        for batch in batches:
            if len(batch) <= step:
                yield batch
            else:
                yield from (batch[start : start + step] for start in range(0, len(batch), step))

    def encode(self, batch: Batch, columns: Sequence[str]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the estimator's inputs and, for each feature, the indices of its imputed rows."""
        X = np.empty((len(batch), self.width), order="F")  # written column by column
        sources = zip(self.features, columns, self.slices.values(), strict=True)
        imputed_indices = [
            feature.encode(batch, column, X[:, inputs]) for feature, column, inputs in sources
        ]
        return np.ascontiguousarray(X), imputed_indices

    def find_out_of_range(self, X: np.ndarray) -> np.ndarray:
        """Return the (rows, features) mask of the inputs `X` that lie outside their `bounds`."""
        bounds = [feature.bounds or (-np.inf, np.inf) for feature in self.features]
        lower, upper = np.transpose(bounds)
        if self.width > len(self.features):
            X = X[:, [inputs.start for inputs in self.slices.values()]]
        fill = np.array([feature.fill[0] if feature.fill else np.nan for feature in self.features])
        return ((lower > X) | (upper < X)) & (fill != X)  # outliers can put the mean outside


def _check_texts(*sequences: Sequence[str]) -> None:
    for texts in sequences:
        if not isinstance(texts, list | tuple) or not all(isinstance(t, str) for t in texts):
            raise ValueError("names, categories and missing tokens must be lists of text")
