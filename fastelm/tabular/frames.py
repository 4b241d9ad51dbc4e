"""Conversion of a DataFrame or an array to the cells that a file would give."""

import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from narwhals.dependencies import is_pandas_like_dataframe

from fastelm.tabular.cells import Batch
from fastelm.tabular.column_names import deduplicate_names
from fastelm.tabular.encoding import Encoding, Feature
from fastelm.tabular.notation import PANDAS_MISSING_TOKENS, Notation, has_numeric_type
from fastelm.tabular.readers.layout import MAX_HEAD_ROWS, find_decimal_mark

UNNAMED_COLUMN = re.compile(r"Unnamed: \d+")  # pandas' name for an empty header cell


def read_frame(X: Any, encoding: Encoding) -> tuple[Batch, list[str]]:
    """Extract the feature columns of `encoding` from `X`.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_samples, n_columns)
    encoding : Encoding

    Returns
    -------
    batch : Batch
    columns : list of str
        The name in `batch` of each feature.
    """
    labels, get_column = _list_columns(X)
    known_names = set(encoding.columns)
    header = [
        "" if UNNAMED_COLUMN.fullmatch(name) and name not in known_names else name
        for name in map(str, labels)
    ]
    has_header = any(isinstance(label, str) for label in labels) or (
        labels != list(range(len(labels))) and not known_names.isdisjoint(header)
    )
    index_by_name = {name: index for index, name in enumerate(deduplicate_names(header))}
    columns = encoding.match_columns(encoding.names, list(index_by_name), has_header)
    cells = {name: _convert_column(get_column(index_by_name[name])) for name in columns}

    number_texts = []
    for feature, name in zip(encoding.features, columns, strict=True):
        if feature.categories is None and not has_numeric_type(cells[name]):
            texts = cells[name][:MAX_HEAD_ROWS].cast(pa.string()).fill_null("").to_pylist()
            number_texts += [(number, [text]) for number, text in enumerate(texts, 1)]
        elif is_pandas_like_dataframe(X) and cells[name].null_count:
            _check_unambiguous_nan(feature)
    notation = Notation(find_decimal_mark(number_texts, ","), tuple(encoding.missing))
    return Batch(cells, range(1, len(cells[columns[0]]) + 1), notation), columns


def _list_columns(X: Any) -> tuple[list[Any], Any]:
    """Return the column labels, and a function from a column's index to its values."""
    if is_pandas_like_dataframe(X):  # narwhals rejects the duplicate labels that pandas allows
        return list(X.columns), lambda index: X.iloc[:, index]
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        return frame.columns, lambda index: frame[:, index].to_arrow()
    array = np.asanyarray(X, dtype=None if hasattr(X, "dtype") else object)
    if array.ndim != 2:
        raise ValueError(f"X must be a DataFrame or a 2-D array; got shape {array.shape}")
    return list(range(array.shape[1])), lambda index: array[:, index]


def _convert_column(values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        cells = values
    elif values.dtype == object:  # may mix numbers and text
        is_null = [value is None or str(value) in ("nan", "<NA>", "NaT") for value in values]
        cells = pa.array(
            [str(value) for value in values], pa.string(), mask=np.array(is_null, bool)
        )
    else:
        cells = pa.array(values)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _check_unambiguous_nan(feature: Feature) -> None:
    labels = sorted(PANDAS_MISSING_TOKENS.intersection(feature.categories or ()))
    if len(labels) > 1:
        raise ValueError(
            f"column {feature.name!r} holds NaN, which pandas reads for each of its categories "
            f"{labels}; read the file with keep_default_na=False"
        )
