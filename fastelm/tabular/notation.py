"""How a table spells numbers, text labels and missing values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Missing in any column. `NA`, `None` and `-` are not among them: in text they are labels.
MISSING_TOKENS = ("", "?", "#N/A", "<NA>", "NaN", "nan")
# What pandas.read_csv turns into NaN, in text columns too.
PANDAS_MISSING_TOKENS = frozenset(
    {"", "#N/A", "#N/A N/A", "#NA", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan"}
    | {"null", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
# Missing among numbers, in any letter case.
MISSING_NUMBER_TOKENS = frozenset(
    {token.lower() for token in PANDAS_MISSING_TOKENS}
    | {"?", "-", "--", "---", "–", "—", "−", ".", "..", "n.a.", "\\n"}
)
UNIT_SYMBOLS = "%$€£¥₹₩₽"
INFINITY_PATTERN = r"(?i)^[-+]?inf(inity)?$"
THOUSANDS_MARKS = {None: "[ '’]", ".": "[, '’]", ",": "[. '’]"}


class ParsedNumbers(NamedTuple):
    """A column as float64, NaN where missing, and the indices of cells that are not numbers."""

    values: np.ndarray
    invalid_indices: np.ndarray


def build_number_pattern(decimal: str | None) -> str:
    """Build the regular expression of a number, valid for both `re` and Arrow.

    A negative number is ``-1``, ``1-`` or ``(1)``. A point or a comma counts as a thousands mark
    only if the other is the given `decimal` mark.
    """
    integer = rf"\d+|[1-9]\d{{0,2}}(?:{THOUSANDS_MARKS[decimal]}\d{{3}})+"
    mark = f"[{decimal or '.'}]"
    magnitude = rf"(?:(?:{integer})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+−]?\d+)?"
    return rf"^(?:[-+−]?{magnitude}|{magnitude}-|\({magnitude}\))$"


def has_numeric_type(cells: pa.Array) -> bool:
    """Return whether the file itself types `cells` as numbers."""
    predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(predicate(cells.type) for predicate in predicates)


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return the mask of `texts` that match the regular expression; false where null."""
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def match_tokens(texts: pa.Array, tokens: Sequence[str] | frozenset[str]) -> pa.Array:
    """Return the mask of `texts` that equal one of `tokens`."""
    return pc.is_in(texts, pa.array(list(tokens), pa.string()))


@dataclass(frozen=True)
class Notation:
    """The decimal mark and the missing values of one table.

    Attributes
    ----------
    decimal : {".", ","} or None
        None if no number in the table shows it.
    missing : tuple of str
        The user's missing tokens, besides the standard ones.
    missing_codes : mapping of str to list of float
        Detected codes such as -999, by column.

    Examples
    --------
    >>> Notation(",").parse_numbers(pa.array(["1.250,5", "NA", "(2)"])).values.tolist()
    [1250.5, nan, -2.0]
    >>> Notation().normalize_texts(pa.array([" NA", "?", "7.0"])).to_pylist()
    ['NA', None, '7']
    """

    decimal: str | None = None
    missing: tuple[str, ...] = ()
    missing_codes: Mapping[str, list[float]] = field(default_factory=dict)

    @property
    def missing_number_tokens(self) -> frozenset[str]:
        """The lower-case tokens that mean missing in a numeric column."""
        return MISSING_NUMBER_TOKENS | {token.strip().lower() for token in self.missing}

    def normalize_texts(self, cells: pa.Array) -> pa.Array:
        """Return `cells` as trimmed text, null where missing, with one spelling for each value."""
        encoded = cells.cast(pa.string()).dictionary_encode()  # normalize each spelling once
        texts = pc.utf8_normalize(pc.replace_substring(encoded.dictionary, "\0", ""), "NFKC")
        texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), r"^(-?\d+)\.0+$", r"\1")
        lower_case = pc.utf8_lower(texts)
        texts = pc.if_else(match_tokens(lower_case, ["true", "false"]), lower_case, texts)
        is_missing = match_tokens(texts, [*MISSING_TOKENS, *map(str.strip, self.missing)])
        return pc.if_else(is_missing, None, texts).take(encoded.indices)

    def parse_numbers(self, cells: pa.Array) -> ParsedNumbers:
        """Convert `cells` to float64. A cell that is neither finite nor missing is invalid."""
        values, is_invalid = (
            (_cast_to_float(cells), False) if has_numeric_type(cells) else self._parse_texts(cells)
        )
        for token in self.missing:
            with suppress(ValueError):  # a word, which `_parse_texts` has handled
                code = float(token.replace(",", "."))
                if pa.types.is_float32(cells.type):
                    code = pa.scalar(code, pa.float32()).as_py()
                is_code = np.isinf(values) if code == np.inf else values == code
                values = np.where(is_code, np.nan, values)
        return ParsedNumbers(values, np.flatnonzero(np.isinf(values) | is_invalid))

    def _parse_texts(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray | bool]:
        cells = cells.cast(pa.string())
        # Plain numbers, the usual case, convert ten times faster without regular expressions.
        with suppress(pa.ArrowInvalid):
            self._parse_plain_numbers(cells[:16])  # a failing cast is slow, so try a few first
            return self._parse_plain_numbers(cells), False
        encoded = cells.fill_null("").dictionary_encode()
        values, is_invalid = self._parse_formatted_numbers(encoded.dictionary)
        indices = encoded.indices.to_numpy()
        return values[indices], is_invalid[indices]

    def _parse_plain_numbers(self, texts: pa.Array) -> np.ndarray:
        """Cast with Arrow, which raises `ArrowInvalid` on a thousands mark or a word."""
        if self.decimal == ",":
            texts = pc.replace_substring(pc.replace_substring(texts, ".", "'"), ",", ".")
        is_missing = match_tokens(texts, ["", "?", "NA", "N/A", "#N/A", "NULL"])
        if is_missing.true_count:
            texts = pc.if_else(is_missing, None, texts)
        return _cast_to_float(texts)

    def _parse_formatted_numbers(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        if pc.string_is_ascii(texts).false_count:
            # NFKC converts full-width digits and no-break spaces, but would turn 10² into 102.
            texts = pc.utf8_normalize(pc.replace_substring_regex(texts, r"\p{No}", "x"), "NFKC")
        texts = pc.utf8_trim_whitespace(texts)
        is_missing = np.array(match_tokens(pc.utf8_lower(texts), self.missing_number_tokens))
        unit = _find_common_unit(texts.filter(~is_missing))
        if unit:
            texts = pc.replace_substring_regex(texts, f" *[{unit}] *", "", max_replacements=1)
        pattern = f"{build_number_pattern(self.decimal)}|{INFINITY_PATTERN}"
        is_valid = match_pattern(texts, pattern) & ~is_missing
        if unit == "%":
            is_valid &= ~match_pattern(texts, "(?i)[en]")
        digits = pc.replace_substring(pc.if_else(is_valid, texts, None), "−", "-")
        digits = pc.replace_substring_regex(digits, r"^(?:\((.*)\)|(.*)-)$", r"-\1\2")
        digits = pc.replace_substring_regex(digits, THOUSANDS_MARKS[self.decimal], "")
        digits = pc.replace_substring(digits, ",", ".")
        # An exponent rounds exactly as the number in a workbook; a division does not.
        if unit == "%":
            digits = pc.binary_join_element_wise(digits, "e-2", "")
        return _cast_to_float(digits), ~is_valid & ~is_missing


def _find_common_unit(texts: pa.Array) -> str | None:
    """Return the percent or currency symbol that all `texts` have, as a cell format gives."""
    first_text = texts[0].as_py() if len(texts) else ""
    unit = next((symbol for symbol in UNIT_SYMBOLS if symbol in first_text), None)
    pattern = rf"^[-+−(]?[{unit}]|[{unit}][-)]?$"
    return unit if unit and match_pattern(texts, pattern).all() else None


def _cast_to_float(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
