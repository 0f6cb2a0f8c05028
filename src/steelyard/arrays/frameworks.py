"""Arrays of any framework to NumPy and back, with every bit kept.

A framework is recognised by the module of the value's class, so none is imported before the caller has done so.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from steelyard.errors import InputError

Array: TypeAlias = npt.NDArray[Any]

# Floats that NumPy lacks. torch, Paddle and ml_dtypes give them the same names.
_NARROW = frozenset({"bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"})


def dtype_named(name: str) -> np.dtype[Any]:
    """Return the dtype whose `str` this is. ml_dtypes, which is slow to load, is loaded only for a narrow float."""
    dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name) if name in _NARROW else name)
    return dtype


def _narrow_dtype(dtype: object) -> np.dtype[Any] | None:
    name = str(dtype).rpartition(".")[2].lower()
    return dtype_named(name) if name in _NARROW else None


def plain_tensor(tensor: Any) -> Any:
    """Return the ordinary torch tensor behind a replicated DTensor, or behind the result of a collective.

    Any other DTensor is refused. Making it whole takes a collective, and that would hang a rank with fewer batches.
    """
    if hasattr(tensor, "placements"):
        for placement, ranks in zip(tensor.placements, tensor.device_mesh.shape, strict=True):
            if ranks > 1 and not placement.is_replicate():
                by_example = ", or pass its to_local() with this rank's own targets and ids"
                raise InputError(
                    f"a DTensor of shape {tuple(tensor.shape)} is {placement!r}, so this rank has only a part of it; "
                    f"call its full_tensor() on every rank, and pass that{by_example if placement.is_shard(0) else ''}"
                )
        tensor = tensor.detach().to_local()
    return tensor.wait() if hasattr(tensor, "trigger_wait") else tensor  # torch's AsyncCollectiveTensor


def _from_torch(tensor: Any) -> Array:
    try:
        array: Array = (tensor.detach() if tensor.requires_grad else tensor).numpy()
    except (TypeError, RuntimeError):  # it lives on a device or a mesh, or has a dtype that NumPy lacks
        tensor = plain_tensor(tensor)
        narrow = _narrow_dtype(tensor.dtype)
        if narrow is not None:
            tensor = tensor.detach().view(getattr(importlib.import_module("torch"), f"int{8 * narrow.itemsize}"))
        array = tensor.numpy(force=True).view(narrow) if narrow is not None else tensor.numpy(force=True)
    return array


def _to_torch(array: Array) -> Any:
    torch = importlib.import_module("torch")
    array = np.require(array, requirements=["C", "W"])
    if array.dtype.name in _NARROW:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def _from_paddle(tensor: Any) -> Array:
    array: Array = tensor.numpy()  # narrow floats come out as integers that hold their bits
    narrow = _narrow_dtype(tensor.dtype)
    return array if narrow is None else array.view(narrow)


def _to_paddle(array: Array) -> Any:
    paddle = importlib.import_module("paddle")
    if array.dtype.name in _NARROW:
        return paddle.to_tensor(array.astype(np.float32)).astype(array.dtype.name)
    if array.dtype == np.uint16:  # Paddle would read these as the bits of bfloat16
        array = array.astype(np.int32)
    return paddle.to_tensor(array)


def _to_jax(array: Array) -> Any:
    jax = importlib.import_module("jax")
    with jax.enable_x64(True):  # or JAX narrows 64-bit values without a word
        return jax.numpy.asarray(array)


def _with_gaps(present: Array, missing: Array) -> Array:
    """Return an object array with None where `missing`, and elsewhere the values of `present` in their dtype."""
    values = iter(present.tolist() if present.dtype.kind in "US" else present)
    cells = (None if gap else next(values) for gap in missing.flat)
    return np.fromiter(cells, object, missing.size).reshape(missing.shape)


def _from_masked(array: Any) -> Array:
    return _with_gaps(array.compressed(), array.mask) if np.ma.is_masked(array) else np.asarray(array)


def _from_pandas(column: Any) -> Array:
    # NumPy-backed floats keep their NaN. Nullable columns would turn integers into floats, and text gaps into NaN.
    if column.ndim == 1 and (not isinstance(column.dtype, np.dtype) or column.dtype == object):
        missing = np.asarray(column.isna())
        if missing.any():
            return _with_gaps(np.asarray(column[~missing]), missing)
    array = np.asarray(column)
    if array.ndim == 2 and array.dtype == object:  # a table of such columns
        return np.where(column.isna(), np.array(None), array)
    return array


def _from_arrow(column: Any) -> Array:
    if hasattr(column, "combine_chunks"):
        column = column.combine_chunks()
    if hasattr(column, "dictionary_decode"):
        column = column.dictionary_decode()
    if column.null_count:
        return _with_gaps(_from_arrow(column.drop_null()), _from_arrow(column.is_null()))
    if hasattr(column, "to_numpy_ndarray"):  # a column of tensors
        return np.asarray(column.to_numpy_ndarray())
    if hasattr(column.type, "list_size"):
        inner = _from_arrow(column.flatten())
        return inner.reshape(len(column), column.type.list_size, *inner.shape[1:])
    if hasattr(column, "value_lengths") and not hasattr(column, "keys"):
        inner, ends = _from_arrow(column.flatten()), np.cumsum(column.value_lengths())
        return np.fromiter(np.split(inner, ends)[:-1], object, len(column))
    array: Array = column.to_numpy(zero_copy_only=False)
    return array


@dataclass(frozen=True)
class _Framework:
    name: str
    classes: frozenset[tuple[str, str]]  # (top-level package, class name)
    read: Callable[[Any], Array]
    write: Callable[[Array], Any] = np.asarray
    place: Callable[[Any, Any], Any] = lambda tensor, template: tensor  # moves a tensor to the device of another


_FRAMEWORKS = (
    _Framework("numpy", frozenset({("numpy", "MaskedArray")}), _from_masked),
    _Framework("numpy", frozenset({("numpy", "ndarray"), ("numpy", "generic")}), np.asarray),
    _Framework("torch", frozenset({("torch", "Tensor")}), _from_torch, _to_torch, lambda new, old: new.to(old.device)),
    _Framework(
        "paddle", frozenset({("paddle", "Tensor")}), _from_paddle, _to_paddle, lambda new, old: new.to(old.place)
    ),
    _Framework("jax", frozenset({("jax", "Array"), ("jaxlib", "ArrayImpl")}), np.asarray, _to_jax),
    _Framework("pandas", frozenset(("pandas", name) for name in ("NDFrame", "Index", "ExtensionArray")), _from_pandas),
    _Framework("arrow", frozenset({("pyarrow", "Array"), ("pyarrow", "ChunkedArray")}), _from_arrow),
    _Framework("polars", frozenset({("polars", "Series")}), lambda column: _from_arrow(column.to_arrow())),
)
_BY_NAME = {framework.name: framework for framework in _FRAMEWORKS}


def _lineage(kind: type) -> set[tuple[str, str]]:
    return {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}


@functools.cache
def _find(kind: type) -> _Framework | None:
    return next((framework for framework in _FRAMEWORKS if framework.classes & _lineage(kind)), None)


def framework_of(value: object) -> str | None:
    """Return the name of an array's framework, such as `numpy`, `torch` or `arrow`, or None for any other value."""
    kind: type = type(value)
    framework = _find(kind)
    return None if framework is None else framework.name


def is_array(value: object) -> bool:
    """Return whether the value is an array, a tensor or a column of any framework."""
    return framework_of(value) is not None


def has_rows(value: object) -> bool:
    """Return whether the value is an array with at least one axis."""
    return is_array(value) and getattr(value, "ndim", 1) > 0


def to_numpy(value: object) -> Array:
    """Return the value on the host, in its own dtype (ml_dtypes for narrow floats), without its graph.

    A column with missing values comes as an object array that holds None for them.
    The result may share memory with the value: never write to it, and copy what you keep.
    """
    return reader_of(value)(value)


def reader_of(value: object) -> Callable[[Any], Array]:
    """Return the function by which `to_numpy` converts every value of this one's type."""
    kind: type = type(value)
    framework = _find(kind)
    return np.asarray if framework is None else framework.read


def from_numpy(array: Array, framework: str) -> Any:
    """Return the array as a tensor of the framework named. Column libraries get NumPy, as do text and times."""
    return array if array.dtype.kind in "OUSTmM" else _BY_NAME[framework].write(array)


def like(array: Array, template: object) -> Any:
    """Return the array in the framework of `template`, and on its device."""
    framework = framework_of(template) or "numpy"
    result = from_numpy(array, framework)
    return result if result is array else _BY_NAME[framework].place(result, template)


def table_columns(value: Any) -> dict[Any, Any] | None:
    """Return the columns of a pandas, Polars or Arrow table, by name; None for anything else."""
    kind: type = type(value)
    if not _is_table(kind):
        return None
    return {name: value[name] for name in (value.schema.names if hasattr(value, "num_rows") else value.columns)}


def axis_labels(value: Any) -> tuple[Any, list[Any] | None]:
    """Return the pandas index of the value's rows and a table's column names. Labels that only count are None."""
    index = getattr(value, "index", None) if framework_of(value) == "pandas" else None
    counts = index is None or index.equals(importlib.import_module("pandas").RangeIndex(len(index)))
    kind: type = type(value)
    names = list(value.schema.names if hasattr(value, "num_rows") else value.columns) if _is_table(kind) else []
    return None if counts else index, None if names == list(range(len(names))) else names


@functools.cache
def _is_table(kind: type) -> bool:
    tables = {("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")}
    return bool(tables & _lineage(kind))


def is_float(dtype: np.dtype[Any]) -> bool:
    """Return whether the dtype is a real float, the narrow ones included."""
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name in _NARROW)


def widen(array: Array) -> Array:
    """Return floats of under 32 bits as float32, which holds each of them exactly; anything else as it is."""
    return array.astype(np.float32) if array.itemsize < 4 and is_float(array.dtype) else array
