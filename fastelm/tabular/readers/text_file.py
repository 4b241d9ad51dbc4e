"""Decompression and decoding of a text file."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import chardet

# With so few letters among the digits, a wider choice is detected wrongly far more often.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252"]
SAMPLE_BYTES = 1 << 23


def detect_encoding(path: Path) -> str:
    """Detect the encoding of a text file, which may be gzipped."""
    with _open_bytes(path) as file:
        sample = file.read(SAMPLE_BYTES + 1)
    encoding = chardet.detect(
        sample,
        max_bytes=SAMPLE_BYTES,
        include_encodings=ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise ValueError(f"{path} is not text in a known encoding; if it is text, set `encoding`")
    return "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Open a text file, which may be gzipped. Undecodable content raises `ValueError`."""
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    try:
        with _open_bytes(path) as file, io.TextIOWrapper(file, codec) as text:
            yield text
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text throughout; set `encoding`") from error


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rb") as file:
            yield file  # type: ignore[misc]
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a complete gzip file: {error}") from error
