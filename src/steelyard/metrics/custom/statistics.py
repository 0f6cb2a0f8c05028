"""The fields that users' own functions ask for, kept whole or given to a function one example at a time."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from steelyard.arrays import Array, from_numpy, is_array, is_float, to_numpy, widen
from steelyard.errors import InputError
from steelyard.inputs.batch import BadValue, Batch
from steelyard.inputs.keywords import OUTPUTS, path_of
from steelyard.metrics.means import TOTAL_WEIGHT, total_weight
from steelyard.metrics.protocol import Statistic
from steelyard.record import codec
from steelyard.record.rows import Rows, Totals

ONLY = "value"  # the column of a function that returns one number; those of a dict are "values.KEY"


def fields_of(function: Callable[..., Any], fields: Sequence[str] | None) -> tuple[str, ...]:
    """Return the fields given, or else the function's parameters without a default, or else preds and target."""
    if fields is not None:
        return (fields,) if isinstance(fields, str) else tuple(fields)
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ("preds", "target")
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return tuple(p.name for p in parameters if p.kind in positional and p.default is p.empty) or ("preds", "target")


def name_of(function: object) -> str:
    """Return a function's name, for a report."""
    name: str = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return name.strip("<>")


def _code_of(code: object) -> object:
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, code.co_varnames, [_code_of(constant) for constant in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _contents(value: object) -> object:
    """Return what tells a variable's value from another, alike in every process; None for a module or a model."""
    if callable(value):
        return (name_of(value), _code_of(value.__code__)) if hasattr(value, "__code__") else None
    try:
        return codec.encode(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value, strict=True)
    except (TypeError, ValueError, RecursionError):
        return None


def _captured(function: Any) -> list[object]:
    """Return the contents of a function's defaults, enclosed variables and the global data that it reads."""
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable has no value yet
            values.append(cell.cell_contents)
    read = (function.__globals__[name] for name in sorted(_names_in(function.__code__) & function.__globals__.keys()))
    values += [value for value in read if not callable(value)]
    return [contents for value in values if (contents := _contents(value)) is not None]


def fingerprint(function: object) -> str:
    """Return a short hash of a function's code and captured data, alike in every process of one Python version."""
    inner = getattr(function, "func", function)
    described = _code_of(getattr(inner, "__code__", None))
    captured = _captured(inner) if inspect.isfunction(inner) else []
    if isinstance(function, functools.partial):
        captured += map(_contents, (*function.args, *sorted(function.keywords.items())))
    return hashlib.sha256(repr((described, captured) if captured else described).encode()).hexdigest()[:8]


def arrays_of(batch: Batch, fields: Sequence[str]) -> dict[str, Array]:
    """Return the batch's arrays for these fields; those of a dict stand under `field.key`."""
    if batch.mask is not None and "mask" not in fields:
        raise InputError("cannot apply a mask of positions for a function; give the function a parameter named mask")
    arrays = {**batch.arrays, "mask": np.ones(batch.size, bool) if batch.mask is None else batch.mask}
    found = {}
    for keyword in fields:
        own = {name: array for name, array in arrays.items() if name.partition(".")[0] == keyword}
        if not own:
            given = ", ".join(f"{name}=" for name in batch.arrays)
            raise InputError(
                f"needs {keyword}=, and was given {given}; pass it, or say with fields=[...] which keywords "
                "the function's parameters stand for"
            )
        found.update(own)
    return found


def as_arguments(values: Mapping[str, Any], fields: Sequence[str]) -> list[Any]:
    """Return one argument a field, with the dicts put together again."""
    nested: dict[str, Any] = {}
    for path, value in values.items():
        *parents, last = path_of(path)
        node = nested
        for key in parents:
            node = node.setdefault(key, {})
        node[last] = value
    return [nested[keyword] for keyword in fields]


def as_result(value: Any) -> Any:
    """Return what a function returned, with tensors as numbers or NumPy arrays."""
    if isinstance(value, Mapping):
        return {key: as_result(item) for key, item in value.items()}
    if is_array(value) or isinstance(value, list | tuple):
        array = widen(to_numpy(value))
        if array.dtype.kind in "biuf":
            return float(array.item()) if array.size == 1 and array.ndim < 2 else array.copy()
    elif hasattr(value, "__float__"):
        return float(value)
    raise InputError(f"the function returned {value!r}; return a number, or a dict of numbers")


@dataclass(frozen=True)
class Applied(Statistic):
    """What a function returns for each example."""

    name: str
    function: Callable[..., Any] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    eager = True
    continuous = True

    @property
    def fields(self) -> tuple[str, ...]:
        return self.names

    def measure(self, batch: Batch) -> Rows:
        arrays = arrays_of(batch, self.names)
        items = {name: batch.examples(name) if name in batch else list(array) for name, array in arrays.items()}
        results = []
        for at in range(batch.size):
            own = {name: _deliver(item[at], batch.inputs.frameworks.get(name, "numpy")) for name, item in items.items()}
            result = as_result(self.function(*as_arguments(own, self.names)))
            results.append(
                {f"values.{k}": v for k, v in result.items()} if isinstance(result, dict) else {ONLY: result}
            )
            if results[-1].keys() != results[0].keys() or not results[0]:
                raise InputError("the function must return the same keys, one or more, for every example")
            if not all(isinstance(value, float) and value == value for value in results[-1].values()):
                raise BadValue(f"the function returned {result!r} for {batch.who(at)}; return numbers, and not NaN")
        return Rows({name: np.array([result[name] for result in results]) for name in results[0]})


def _deliver(item: Any, framework: str) -> Any:
    """Return a copy of the item in this framework, since the function may write to it."""
    if not isinstance(item, np.ndarray):
        return copy.deepcopy(item)
    return item.tolist() if item.dtype.kind == "O" else from_numpy(item.copy(), framework)


def example_mass(rows: Rows) -> Totals:
    """Return the total weight of the examples. Records store its totals under this function's name."""
    return {TOTAL_WEIGHT: total_weight(len(rows), rows.weight)}


@dataclass(frozen=True)
class Kept(Statistic):
    """Fields as they came. Those that are not arrays of one shape are kept as JSON, one document an example."""

    continuous = True
    names: tuple[str, ...]
    checks: bool = True
    dtypes: bool = False
    folds = False
    eager = True

    @property
    def fields(self) -> tuple[str, ...]:
        return self.names

    def measure(self, batch: Batch) -> Rows:
        columns = {}
        for name, array in arrays_of(batch, self.names).items():
            if (framework := batch.inputs.frameworks.get(name)) in ("torch", "paddle", "jax"):
                batch.note(f"the framework of {name}", framework)
            if self.dtypes and is_float(array.dtype):
                batch.note(f"the dtype of {name}", array.dtype.name)
            if self.checks and array.dtype.kind != "O":
                self._check(batch, name, array)
                columns[name] = array
            else:
                items = batch.examples(name) if name in batch else list(array)
                columns[name] = np.array([_pack(name, item) for item in items], object)
        return Rows(columns)

    @staticmethod
    def _check(batch: Batch, name: str, array: Array) -> None:
        if name in batch.present:
            lengths = batch.present[name].sum(axis=1)
            shapes = " and ".join(str((int(n), *array.shape[2:])) for n in (lengths.min(), lengths.max()))
            raise InputError(f"examples in {name} have shapes {shapes}; pass do_checks=False to get them as a list")
        if array.dtype.kind not in "biu" and not is_float(array.dtype):
            raise InputError(f"{name} has dtype {array.dtype}; pass real numbers or text")
        batch.note(f"the shape of an example in {name} (do_checks=False allows any)", array.shape[1:])
        if name in ("target", "preds", "values", *OUTPUTS) and is_float(array.dtype):
            batch.flag(
                np.isnan(array).reshape(len(array), -1).max(axis=1, initial=False),
                lambda _, who: f"{name} of {who} is NaN; mend it, or pass do_checks=False",
            )


def _pack(name: str, item: Any) -> bytes:
    try:
        return codec.encode(widen(item) if isinstance(item, np.ndarray) else item, strict=True)
    except TypeError as error:
        raise InputError(f"{name} can hold arrays, numbers, text, lists and dicts: {error}") from None
