"""What a model's weights are: their size, their hash, their dtype, and how much of them is quantised."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steelyard.errors import require
from steelyard.models import number_formats
from steelyard.models.mapped_files import FileVersion, files_holding

TRAINING_ONLY = ("masked_spec_embed",)
"""The endings of weights that no evaluation reads. wav2vec 2.0's own checkpoints lack this one, so it is random."""


def _tensors(module: Any) -> Iterator[tuple[str, Any]]:
    """Yield a module's weights by name. Quantised layers keep theirs in tuples."""
    for name, value in module.state_dict().items():
        for item in value if isinstance(value, tuple) else (value,):
            if hasattr(item, "data_ptr") and not name.endswith(TRAINING_ONLY):
                yield name, item


def size_in_bytes(module: Any) -> int:
    """Return the memory that the weights take. Tied weights count once."""
    parts = (part for _, tensor in _tensors(module) for part in number_formats.parts(tensor))
    return sum({part.data_ptr(): part.nbytes for part in parts}.values())


def mapped_files(module: Any) -> tuple[FileVersion, ...]:
    """Return the files whose pages are the module's weights."""
    parts = (part for _, tensor in _tensors(module) for part in number_formats.parts(tensor))
    return files_holding(part.data_ptr() for part in parts if part.is_cpu)


def packed_size_in_bytes(module: Any) -> int:
    """Return the room that the weights take when integers of fewer than 8 bits are packed, as they are shipped."""
    return size_in_bytes(module) - sum(map(number_formats.unused_bytes, module.parameters()))


def hash_of(module: Any) -> str:
    """Return a hash of the weights, with their names and dtypes."""
    return _hash_of_tensors(_tensors(module))


def _hash_of_tensors(tensors: Iterable[tuple[str, Any]]) -> str:
    torch = require("torch", "text")
    digest = hashlib.sha256()
    for name, tensor in tensors:
        if number_formats.is_wrapper(tensor):
            digest.update(number_formats.name_of(tensor).encode())
        for part in number_formats.parts(tensor):
            plain = part.dequantize() if part.is_quantized else part
            digest.update(f"{name} {tuple(plain.shape)} {plain.dtype}".encode())
            digest.update(plain.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return f"sha256:{digest.hexdigest()}"


def hash_of_files(files: Iterable[Path]) -> str:
    """Return a hash of the weights that are stored in these files."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def vocabulary_layer(module: Any, vocabulary: int) -> Any:
    """Return the layer that makes logits over a vocabulary of this size, or None if the module has no such layer.

    In a model that does not name it, that is the narrowest linear layer with enough outputs.
    """
    torch = require("torch", "text")
    for child in module.modules():
        if hasattr(child, "get_output_embeddings") and (head := child.get_output_embeddings()) is not None:
            return head
    tables = [child.num_embeddings for child in module.modules() if isinstance(child, torch.nn.Embedding)]
    least = min(vocabulary, max(tables, default=vocabulary))
    wide = [child for child in module.modules() if isinstance(child, torch.nn.Linear) and child.out_features >= least]
    return min(reversed(wide), key=lambda layer: layer.out_features, default=None)


@dataclass(frozen=True)
class Formats:
    """How many of a model's weights are in each number format, for plain floats and for quantised formats."""

    plain: collections.Counter[str]
    quantised: collections.Counter[str]

    @property
    def quantised_share(self) -> float:
        """The share of the weights that are quantised."""
        return self.quantised.total() / max(self.plain.total() + self.quantised.total(), 1)

    @property
    def low_precision(self) -> bool:
        """Whether any weight has fewer bits than float32."""
        return bool(self.quantised) or not self.plain.keys() <= {"float32", "float64"}

    @property
    def name(self) -> str:
        """The main format, such as `float32`, `int4-weights in bfloat16` or `float32, partly int8`."""
        floats = max(self.plain, key=self.plain.__getitem__, default="float32")
        if not self.quantised:
            return floats
        quantised = " and ".join(name for name, _ in self.quantised.most_common())
        if self.quantised_share < 0.5:
            return f"{floats}, partly {quantised}"
        return quantised if floats == "float32" else f"{quantised} in {floats}"


def count_formats(module: Any, spared: Any) -> Formats:
    """Count a module's weights by their format, without its embeddings and the layer `spared`."""
    torch = require("torch", "text")
    tables = [child for child in module.modules() if child is spared or isinstance(child, torch.nn.Embedding)]
    seen = {id(parameter) for table in tables for parameter in table.parameters()}
    formats = Formats(collections.Counter(), collections.Counter())
    for layer in module.modules():
        if layer is not spared and (packed := _packed_matrix(layer)) is not None:
            name = _quantiser_name(module) or number_formats.name_of(packed)
            formats.quantised[name] += layer.in_features * layer.out_features
            continue
        for parameter in layer.parameters(recurse=False):
            if id(parameter) not in seen:
                seen.add(id(parameter))
                counts = formats.quantised if number_formats.is_quantised(parameter) else formats.plain
                counts[number_formats.name_of(parameter)] += parameter.numel()
    for _, tensor in _tensors(module):
        if tensor.is_quantized:  # The weights that torch itself quantised are not among the parameters.
            formats.quantised[number_formats.name_of(tensor)] += tensor.numel()
    if not formats.plain and not formats.quantised:  # The embeddings are all that there is.
        formats.plain.update({number_formats.name_of(each): each.numel() for each in module.parameters()})
    return formats


def _quantiser_name(module: Any) -> str | None:
    """Return the name of the method with which transformers quantised a model, such as `gptq`, if it did."""
    method = getattr(module, "quantization_method", None)
    return getattr(method, "value", method)


def skipped_by_torchao(module: Any) -> bool:
    """Return whether a model was loaded with a `TorchAoConfig` that quantised none of its weights."""
    return _quantiser_name(module) == "torchao" and not any(map(number_formats.is_quantised, module.parameters()))


def _packed_matrix(layer: Any) -> Any:
    """Return the integers of a linear layer that packs its weights into them, as bitsandbytes and GPTQ do, or None.

    The size of that tensor does not say how many weights it holds.
    """
    if not (hasattr(layer, "in_features") and hasattr(layer, "out_features")):
        return None
    own = [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    # Integers beside a whole matrix of floats, such as a mask for pruning, are not its weights.
    floats = [each for each in own if each.is_floating_point()]
    if any(each.numel() == layer.in_features * layer.out_features for each in floats):
        return None
    return next((each for each in own if not each.is_floating_point() and each.ndim > 1), None)


def changed_share(old: Any, new: Any) -> float:
    """Return the share of one module's parameters that another lacks, or holds with other values or format."""
    ours, theirs = dict(old.named_parameters()), dict(new.named_parameters(remove_duplicate=False))
    changed: int = sum(each.numel() for name, each in ours.items() if not _same(each, theirs.get(name)))
    total: int = sum(each.numel() for each in ours.values())
    return changed / max(total, 1)


def parameter_hashes(module: Any) -> dict[str, tuple[int, str]]:
    """Return each parameter's size and hash, for comparing modules that are never in memory together.

    A parameter that is shared has its size under its first name only.
    """
    first = {name for name, _ in module.named_parameters()}
    named = module.named_parameters(remove_duplicate=False)
    return {name: (each.numel() if name in first else 0, _hash_of_tensors([(name, each)])) for name, each in named}


def changed_share_of_hashes(old: Mapping[str, tuple[int, str]], new: Mapping[str, tuple[int, str]]) -> float:
    """Return the `changed_share` of two modules, from their `parameter_hashes`."""
    changed = sum(size for name, (size, digest) in old.items() if name not in new or new[name][1] != digest)
    return changed / max(sum(size for size, _ in old.values()), 1)


def _same(ours: Any, theirs: Any) -> bool:
    if theirs is None or number_formats.name_of(ours) != number_formats.name_of(theirs):
        return False
    first, second = list(number_formats.parts(ours)), list(number_formats.parts(theirs))
    return len(first) == len(second) and all(a.equal(b.to(a.device)) for a, b in zip(first, second, strict=True))
