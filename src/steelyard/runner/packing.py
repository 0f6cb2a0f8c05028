"""A JSON header and named arrays as one run of bytes, for the wire and the disk. Reading it runs no code."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from steelyard.arrays.frameworks import Array

FORMAT = 1


def pack(header: Mapping[str, Any], arrays: Mapping[str, Array] | None = None) -> bytes:
    """One line of JSON, then safetensors."""
    contiguous = {name: np.ascontiguousarray(array) for name, array in (arrays or {}).items()}
    return json.dumps(header).encode() + b"\n" + bytes(safetensors.numpy.save(contiguous))


def unpack(data: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    """What `pack` was given."""
    header, _, arrays = data.partition(b"\n")
    return json.loads(header), safetensors.numpy.load(arrays)


def seal(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    """As `pack`, after a line with the format's version and a checksum."""
    body = pack(header, arrays)
    return _first_line(body) + b"\n" + body


def unseal(data: bytes) -> tuple[dict[str, Any], dict[str, Array]] | None:
    """What `seal` was given; None if the bytes are damaged or of another format."""
    first, _, body = data.partition(b"\n")
    return unpack(body) if first == _first_line(body) else None


def _first_line(body: bytes) -> bytes:
    return f"steelyard outputs, format {FORMAT}, sha256 {hashlib.sha256(body).hexdigest()}".encode()
