"""Parquet: one file, or a directory of parts as Dask and Spark write it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from fastelm.tabular.cells import Batch
from fastelm.tabular.column_names import deduplicate_names
from fastelm.tabular.readers.base import ReadOptions, TableReader

BATCH_CELLS = 1 << 20
MAX_CACHED_BYTES = 1 << 27
UNNAMED_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetTable(TableReader):
    """A Parquet table. A subdirectory named ``key=value`` adds the column ``key``."""

    format_description = "Parquet"
    has_header = True
    _cached_batches: list[Batch] | None = None

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._part_paths = _list_parts(path) if path.is_dir() else [path]
        self._row_count = 0
        for part_path in reversed(self._part_paths):  # the first part gives the schema
            with _open_part(part_path) as file:
                schema = file.schema_arrow
                self._row_count += file.metadata.num_rows
        names = [name for name in schema.names if not UNNAMED_INDEX.fullmatch(name)]
        index_names = (schema.pandas_metadata or {}).get("index_columns", [])
        names.sort(key=lambda name: name not in index_names)  # stored last, but never the target
        if len(set(names)) < len(names):
            raise ValueError(f"{path} has two columns of the same name")
        names[:0] = [key for key in self._parse_keys(self._part_paths[0]) if key not in names]
        self.columns = deduplicate_names(names)
        self._stored_names = dict(zip(self.columns, names, strict=True))

    def cache_batches(self) -> None:
        """Keep a small table in memory. A large one is read again in each pass."""
        batches, byte_count = [], 0
        for batch in self.iterate_batches(self.columns):
            byte_count += sum(cells.nbytes for cells in batch.columns.values())
            if byte_count * self._row_count > MAX_CACHED_BYTES * batch.row_numbers[-1]:
                return
            batches.append(batch)
        self._cached_batches = batches

    def iterate_batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if self._cached_batches is not None:
            yield from (replace(batch, notation=self.notation) for batch in self._cached_batches)
            return
        row_number = 1
        for part_path in self._part_paths:
            for cells, row_count in self._iterate_part(part_path, columns):
                yield Batch(cells, range(row_number, row_number + row_count), self.notation)
                row_number += row_count

    def _iterate_part(
        self, path: Path, columns: Sequence[str]
    ) -> Iterator[tuple[dict[str, pa.Array], int]]:
        keys = self._parse_keys(path)
        stored_names = {name: self._stored_names[name] for name in columns}
        with _open_part(path) as file:
            available_names = set(file.schema_arrow.names)
            if absent_names := set(stored_names.values()) - available_names - keys.keys():
                raise ValueError(f"{path} has no column {min(absent_names)!r}")
            selection = [name for name in stored_names.values() if name in available_names]
            for part in file.iter_batches(self.get_batch_row_count(BATCH_CELLS), columns=selection):
                cells = {
                    name: _decode_dictionary(part[stored_name])
                    if stored_name in available_names
                    else pa.repeat(keys[stored_name], len(part))
                    for name, stored_name in stored_names.items()
                }
                if len(part):
                    yield cells, len(part)

    def _parse_keys(self, part_path: Path) -> dict[str, str]:
        pairs = (name.split("=", 1) for name in part_path.relative_to(self.path).parent.parts)
        return {
            unquote(pair[0]): unquote(pair[1]).replace(NULL_PARTITION, "")
            for pair in pairs
            if len(pair) == 2
        }


def _list_parts(directory: Path) -> list[Path]:
    """List the data files, with ``part.2`` before ``part.10``."""
    paths = []
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [name for name in directory_names if name[0] not in "._"]
        paths += [parent / name for name in file_names if name[0] not in "._"]
        if any(path.suffix.lower() not in (".parquet", ".pq") for path in paths):
            paths = []
            break
    if not paths:
        raise ValueError(f"{directory} is not a file, nor a directory of Parquet files")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))


def _open_part(path: Path) -> pq.ParquetFile:
    try:
        # Without a read buffer, a whole row group is loaded, however large.
        return pq.ParquetFile(path, buffer_size=1 << 18, pre_buffer=False)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a Parquet file, or is truncated") from error


def _decode_dictionary(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
