"""What a GGUF file says of itself: its architecture, its vocabulary, and the formats of its weights."""

from __future__ import annotations

import collections
import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steelyard.errors import InputError, require
from steelyard.models.mapped_files import FileVersion
from steelyard.models.weights import Formats

_FLOATS = ("F64", "F32", "F16", "BF16")
_EMBEDDINGS = ("token_embd.weight", "position_embd.weight", "per_layer_token_embd.weight", "output.weight")
_SCALING_NAMES = {
    "type": "rope_type",
    "factor": "factor",
    "original_context_length": "original_max_position_embeddings",
}


@dataclass(frozen=True, eq=False)
class Header:
    """The parts of a GGUF file that transformers does not report, or does not read.

    Attributes:
        ordinary_tokens: each token by its id, without special tokens and padding, which converters spell anew.
        formats: the weights in each format, without the embeddings and the output layer.
        tensor_bytes: the room that all tensors take in the file.
        rotary_scaling: how rotary positions are stretched, as entries of transformers' `rope_parameters`.
        rotary_divisors: what each rotary frequency is divided by, as in Llama 3, or None.
    """

    architecture: str
    ordinary_tokens: dict[int, str]
    formats: Formats
    tensor_bytes: int
    rotary_scaling: dict[str, Any]
    rotary_divisors: list[float] | None


def read(source: str) -> Header:
    """Return a file's header. A file that is missing, damaged or only a part of a model is refused."""
    path = Path(source)
    if not path.is_file():
        raise InputError(f"there is no file {source!r}; check the path, or download the file first")
    return _read_version(source, FileVersion.of(path))


@functools.lru_cache(maxsize=2)
def _read_version(source: str, _version: FileVersion) -> Header:
    """Read a file once for as long as it stays the same, since a large vocabulary takes seconds."""
    gguf = require("gguf", "llm")
    try:
        reader = gguf.GGUFReader(source)
        fields = {name: field.contents() for name, field in reader.fields.items() if not name.endswith(".merges")}
        architecture = fields["general.architecture"]
    except (ValueError, IndexError, KeyError, OverflowError) as error:
        raise InputError(
            f"{source!r} is not a whole GGUF file ({str(error)[:200]}); download or convert it again"
        ) from error
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    _check_whole(source, fields, tensors)
    scaling = _rotary_scaling(source, fields, tensors)
    tokens, divisors = fields.get("tokenizer.ggml.tokens", []), tensors.pop("rope_freqs.weight", None)
    kinds = fields.get("tokenizer.ggml.token_type") or [gguf.TokenType.NORMAL] * len(tokens)
    return Header(
        architecture,
        {
            at: token
            for at, (token, kind) in enumerate(zip(tokens, kinds, strict=False))
            if kind == gguf.TokenType.NORMAL
        },
        _count_formats(tensor for name, tensor in tensors.items() if name not in _EMBEDDINGS),
        sum(int(tensor.n_bytes) for tensor in tensors.values()),
        scaling,
        None if divisors is None else divisors.data.tolist(),
    )


def _check_whole(source: str, fields: Mapping[str, Any], tensors: Collection[str]) -> None:
    """Refuse a part of a model, and a count of blocks that the tensors do not bear out."""
    if (parts := fields.get("split.count", 0)) > 1:
        raise InputError(f"{source!r} is one of {parts} parts; join them with `llama-gguf-split --merge`")
    architecture = fields["general.architecture"]
    found = len({name.split(".")[1] for name in tensors if name.startswith("blk.")})
    stated = fields.get(f"{architecture}.block_count", found)
    optional = fields.get(f"{architecture}.nextn_predict_layers", 0)  # They only draft tokens.
    if found and not found <= stated <= found + optional:
        raise InputError(f"{source!r} states {stated} blocks, and holds {found}; download or convert it again")


def _rotary_scaling(source: str, fields: Mapping[str, Any], tensors: Collection[str]) -> dict[str, Any]:
    prefix = f"{fields['general.architecture']}.rope.scaling"
    scaling = {ours: fields[key] for name, ours in _SCALING_NAMES.items() if (key := f"{prefix}.{name}") in fields}
    kind = scaling.get("rope_type", "none")
    if "rope_factors_long.weight" in tensors or kind not in ("none", "linear", "yarn"):
        raise InputError(
            f"{source!r} scales its rotary positions in a way that transformers does not read from a GGUF file, so "
            "it would run as another model; serve it with llama-server, and give the server's address"
        )
    return {} if kind == "none" else scaling


def _count_formats(tensors: Iterable[Any]) -> Formats:
    formats = Formats(collections.Counter(), collections.Counter())
    for tensor in tensors:
        counts = formats.plain if tensor.tensor_type.name in _FLOATS else formats.quantised
        counts[tensor.tensor_type.name] += int(tensor.n_elements)
    return formats
