"""Tensors kept on disk as they come, so that a model's outputs need not fit in memory."""

from __future__ import annotations

import json
import os
import shutil
import struct
import tempfile
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.parity.formats import SAFETENSORS_DTYPES
from steelyard.parity.tensor_files import map_array
from steelyard.utils.atomic import atomic_write

_CODES = {name: code for code, name in SAFETENSORS_DTYPES.items()}


class TensorSpool:
    """A temporary file of named tensors. It is gone once closed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        self._places: dict[str, tuple[np.dtype[Any], tuple[int, ...], int, int]] = {}

    def add(self, name: str, array: Array) -> None:
        """Append a tensor."""
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._places[name] = array.dtype, array.shape, start, start + array.nbytes

    def get(self, name: str) -> Array | None:
        """Return the tensor of this name, mapped into memory, or None."""
        if name not in self._places:
            return None
        dtype, shape, start, _ = self._places[name]
        self._file.flush()
        return map_array(self._file, dtype, start, shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all as safetensors, in order. The library's writer would need them in memory, and sorts them."""
        header: dict[str, Any] = {"__metadata__": {"steelyard_layers": "1"}}
        for name, (dtype, shape, *offsets) in self._places.items():
            if dtype.name not in _CODES:
                raise InputError(f"cannot dump {name}: safetensors has no {dtype.name}; run without a dump")
            header[name] = {"dtype": _CODES[dtype.name], "shape": shape, "data_offsets": offsets}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with atomic_write(path) as scratch, scratch.open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            self._file.seek(0)
            shutil.copyfileobj(self._file, file)

    def close(self) -> None:
        """Delete the file."""
        self._file.close()
