"""ARFF, the text format of Weka and OpenML, dense or sparse."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fastelm.tabular.cells import Batch
from fastelm.tabular.column_names import deduplicate_names
from fastelm.tabular.notation import Notation
from fastelm.tabular.readers.base import ReadOptions
from fastelm.tabular.readers.grid import RowTable
from fastelm.tabular.readers.layout import Row
from fastelm.tabular.readers.text_file import detect_encoding, open_text

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w+)\s*(.*)")
# A quoted value, a brace, a separator, a comment or an unquoted value; else an unclosed quote.
TOKEN = re.compile(rf"""{_QUOTED}|[{{}},]|%.*|[^\s,{{}}%'"][^\s,{{}}%]*|['"]""")
SPECIAL_CHARACTER = re.compile(r"""[\s'"{}%]""")
ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
DATE_FIELDS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S", "'": ""}


class ArffTable(RowTable):
    """An ARFF file with numeric, nominal, string and date attributes."""

    format_description = "ARFF"
    has_header = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.notation = Notation(missing=options.missing)
        self._encoding = options.encoding or detect_encoding(path)
        attributes = self._read_attributes()
        self.columns = deduplicate_names(_unquote(attribute[1]) for attribute in attributes)
        self._sparse_defaults: list[str] = []
        self._date_formats: dict[str, str] = {}
        for name, attribute in zip(self.columns, attributes, strict=True):
            arguments = [_unquote(token) for token in TOKEN.findall(attribute[3])]
            default = "0"
            match attribute[2].lower():
                case "{":
                    self.declared_types[name], default = "text", next(iter(arguments), "")
                case "date":
                    self.declared_types[name] = "date"
                    self._date_formats[name] = next(iter(arguments), "")
                case "numeric" | "real" | "integer" | "string":
                    pass
                case other:
                    raise ValueError(f"attribute {name!r} has the unsupported type {other!r}")
            self._sparse_defaults.append(default)

    def _read_attributes(self) -> list[re.Match[str]]:
        attributes: list[re.Match[str]] = []
        with open_text(self.path, self._encoding) as file:
            for line_number, line in enumerate(map(str.strip, file), 1):
                if line.lower().startswith("@data") and attributes:
                    self._header_line_count = line_number
                    return attributes
                if attribute := ATTRIBUTE.match(line):
                    attributes.append(attribute)
                elif line and not line.lower().startswith(("%", "@relation", "@end")):
                    raise ValueError(
                        f"{self.path}, line {line_number} is not an ARFF declaration: {line[:60]!r}"
                    )
        raise ValueError(f"{self.path} is not a complete ARFF file: it has no @data line")

    def parse_batches(self) -> Iterator[Batch]:
        for batch in self.build_batches(self._iterate_rows()):
            for name, java_format in self._date_formats.items():
                batch.columns[name] = _convert_to_iso_dates(batch.columns[name], java_format)
            yield batch

    def _iterate_rows(self) -> Iterator[Row]:
        with open_text(self.path, self._encoding) as file:
            lines = enumerate(map(str.strip, file), 1)
            for line_number, line in islice(lines, self._header_line_count, None):
                if line and not line.startswith("%"):
                    is_plain = not SPECIAL_CHARACTER.search(line)
                    cells = line.split(",") if is_plain else self._split_row(line, line_number)
                    yield line_number, cells

    def _split_row(self, line: str, line_number: int) -> list[str]:
        tokens = [token for token in TOKEN.findall(line) if token != "," and token[0] != "%"]
        if "'" in tokens or '"' in tokens:
            raise ValueError(f"row {line_number} has an unclosed quote")
        if "{" in tokens[1:]:
            raise ValueError(f"row {line_number} has an instance weight, which is not supported")
        if tokens[:1] != ["{"]:
            return [_unquote(token) for token in tokens]
        cells = self._sparse_defaults.copy()
        indices, values = tokens[1:-1:2], tokens[2:-1:2]
        are_valid = all(index.isdecimal() and int(index) < len(cells) for index in indices)
        if tokens[-1] != "}" or len(indices) != len(values) or not are_valid:
            raise ValueError(f"row {line_number} is not a valid sparse row: {line[:60]!r}")
        for index, value in zip(indices, values, strict=True):
            cells[int(index)] = _unquote(value)
        return cells


def _unquote(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1], match[1]), token[1:-1])


def _convert_to_iso_dates(texts: pa.Array, java_format: str) -> pa.Array:
    """Rewrite dates as ISO 8601. In a format with other fields than `DATE_FIELDS`, they stay."""
    date_format = re.sub("|".join(DATE_FIELDS), lambda match: DATE_FIELDS[match[0]], java_format)
    with suppress(pa.ArrowInvalid):
        dates = pc.strptime(pc.if_else(pc.equal(texts, "?"), None, texts), date_format, "s")
        return dates.cast(pa.string())
    return texts
