"""Plain data in a ZIP file: one JSON document, and one .npy member for each array."""

import io
import json
import math
import zipfile
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

DOCUMENT_NAME = "model.json"
DTYPE_KINDS = "biufU"  # booleans, integers, floats and text: nothing that needs pickle


def write_archive(file: BinaryIO, document: dict[str, Any]) -> None:
    """Write `document` to `file`. Raise `TypeError` if it holds anything but plain data."""
    arrays: dict[str, np.ndarray] = {}

    def pack(value: Any) -> Any:
        match value.item() if isinstance(value, np.generic) else value:
            case float(number) if not math.isfinite(number):
                return {"$float": repr(number)}
            case (None | bool() | int() | float() | str()) as scalar:
                return scalar
            case list():
                return [pack(item) for item in value]
            case tuple():
                return {"$tuple": pack(list(value))}
            case dict() if all(isinstance(key, str) and key[:1] != "$" for key in value):
                return {key: pack(item) for key, item in value.items()}
            case dict():
                return {"$dict": [pack(list(pair)) for pair in value.items()]}
            case np.ndarray() if value.dtype.kind in DTYPE_KINDS:
                arrays[name := f"{len(arrays)}.npy"] = value
                return {"$array": name}
            case np.ndarray() if value.dtype == object and value.ndim == 1:
                return {"$objects": pack(value.tolist())}
        raise TypeError(f"a model file can't hold a {type(value).__name__}")

    text = json.dumps(pack(document), indent=1, allow_nan=False)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT_NAME), text)  # no timestamp: reproducible
        for name, array in arrays.items():
            buffer = io.BytesIO()
            npy.write_array(buffer, array, version=(1, 0), allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(name), buffer.getbuffer())


class Archive:
    """A reader for `write_archive`'s output. Its memory use is bounded by the file size."""

    def __init__(self, file: BinaryIO) -> None:
        self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("its members are compressed")
        if sum(member.compress_size for member in members) > file.seek(0, io.SEEK_END):
            raise ValueError("its members are larger than the file")
        self._unread = set(self._zip.namelist())
        self.document = json.loads(self._read_member(DOCUMENT_NAME))

    def unpack(self, value: Any) -> Any:
        """Convert a node of `document` back to the value that `write_archive` received."""
        match value:
            case {"$float": str(number)}:
                return float(number)
            case {"$tuple": list(items)}:
                return tuple(self.unpack(items))
            case {"$dict": list(pairs)}:
                return dict(self.unpack(pairs))
            case {"$array": str(name)}:
                return self._read_array(name)
            case {"$objects": list(items)}:
                return np.fromiter(self.unpack(items), dtype=object)
            case dict():
                return {key: self.unpack(item) for key, item in value.items()}
            case list():
                return [self.unpack(item) for item in value]
        return value

    def _read_member(self, name: str) -> bytes:
        if name not in self._unread:
            raise ValueError(f"{name} is missing, or is used twice")
        self._unread.remove(name)
        return self._zip.read(name)

    def _read_array(self, name: str) -> np.ndarray:
        content = self._read_member(name)
        member = io.BytesIO(content)
        npy.read_magic(member)
        shape, is_fortran_order, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in DTYPE_KINDS:
            raise ValueError(f"{name} holds {dtype}, not numbers or text")
        array = np.frombuffer(content, dtype, offset=member.tell())
        array = array.reshape(shape, order="F" if is_fortran_order else "C")
        return array.astype(dtype.newbyteorder("="))
