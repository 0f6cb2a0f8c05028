"""What a model's weights are: their size, their hash, their dtype, and how much of them is quantised."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from steelyard.errors import require


def _tensors(module: Any) -> Iterator[tuple[str, Any]]:
    """Yield a module's weights by name. Quantised layers keep theirs in tuples."""
    for name, value in module.state_dict().items():
        for item in value if isinstance(value, tuple) else (value,):
            if hasattr(item, "data_ptr"):
                yield name, item


def size_in_bytes(module: Any) -> int:
    """Return the memory that the weights take. Tied weights count once."""
    return sum({tensor.data_ptr(): tensor.nbytes for _, tensor in _tensors(module)}.values())


def hash_of(module: Any) -> str:
    """Return a hash of the weights, with their names and dtypes."""
    torch = require("torch", "text")
    digest = hashlib.sha256()
    for name, tensor in _tensors(module):
        plain = tensor.dequantize() if tensor.is_quantized else tensor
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


def shares_by_dtype(module: Any, spared: Any) -> dict[str, float]:
    """Return the share of the non-embedding parameters in each dtype, largest first, without the layer `spared`."""
    torch = require("torch", "text")
    tables = [child for child in module.modules() if child is spared or isinstance(child, torch.nn.Embedding)]
    left_out = {id(parameter) for table in tables for parameter in table.parameters()}
    counted = [parameter for parameter in module.parameters() if id(parameter) not in left_out]
    quantised = [tensor for _, tensor in _tensors(module) if tensor.is_quantized]
    counts: collections.Counter[str] = collections.Counter()
    for tensor in [*counted, *quantised] or module.parameters():
        counts[str(tensor.dtype).removeprefix("torch.").removeprefix("q")] += tensor.numel()
    return {name: count / max(counts.total(), 1) for name, count in counts.most_common()}


def changed_share(old: Any, new: Any) -> float:
    """Return the share of one module's parameters that another lacks, or holds with other values or another dtype."""
    torch = require("torch", "text")
    theirs, changed, total = dict(new.named_parameters(remove_duplicate=False)), 0, 0
    for name, ours in old.named_parameters():
        other = theirs.get(name)
        total += ours.numel()
        if other is None or (type(other), other.dtype) != (type(ours), ours.dtype) or not torch.equal(ours, other):
            changed += ours.numel()
    return changed / max(total, 1)
