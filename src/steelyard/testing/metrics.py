"""The invariance suite: what every metric must satisfy, ours and yours."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.analysis.report import Report
from steelyard.analysis.resample_scores import resample
from steelyard.analysis.scoring import condensed_rows, report_of
from steelyard.analysis.values import values_of
from steelyard.arrays import Array, framework_of, from_numpy, is_float, to_numpy
from steelyard.arrays.tree import map_leaves
from steelyard.errors import InputError
from steelyard.evaluator import Evaluator
from steelyard.inputs.keywords import OPTIONS, Inputs
from steelyard.metrics.protocol import Metric
from steelyard.metrics.registry import resolve
from steelyard.record import codec
from steelyard.record.folding import fold_record
from steelyard.record.merging import merge
from steelyard.record.record import Record

_Inputs = dict[str, Any]


def _each_array(function: Callable[[Any], Any], inputs: Mapping[str, Any]) -> _Inputs:
    """Return the inputs with the function applied to each array or list, in dicts too. Options stay as they are."""
    arrays = {name: value for name, value in inputs.items() if name not in OPTIONS}
    return {**inputs, **map_leaves(function, arrays, is_leaf=lambda _, node: not isinstance(node, Mapping))}


def _through_numpy(function: Callable[[Array], Array], value: Any) -> Any:
    return from_numpy(function(to_numpy(value)), framework_of(value) or "numpy")


def _take(inputs: _Inputs, indices: Array) -> _Inputs:
    def take(value: Any) -> Any:
        return (
            [value[at] for at in indices]
            if isinstance(value, list | tuple)
            else _through_numpy(lambda a: a[indices], value)
        )

    return _each_array(take, inputs)


def _with_filler_examples(inputs: _Inputs, random: np.random.Generator) -> _Inputs:
    """Add examples that a mask of one flag an example leaves out, with an id that no real example has."""
    size = len(inputs["ids"])
    order = random.permutation(size + 3)
    padded = _take(inputs, order % size)
    real = order < size
    mask = real & to_numpy(padded["mask"]).astype(bool) if "mask" in padded else real
    return {**padded, "mask": mask, "ids": np.where(real, padded["ids"], -1)}


def _with_filler_positions(inputs: _Inputs, random: np.random.Generator) -> _Inputs:
    """Add masked positions before and after each sequence, which hold NaN where they can."""
    shape, widths = to_numpy(inputs["mask"]).shape, tuple(random.integers(0, 4, 2))

    def widen(array: Array) -> Array:
        if array.shape[: len(shape)] != shape:
            return array
        filler = np.nan if is_float(array.dtype) else 0
        return np.pad(array, [(0, 0), widths] + [(0, 0)] * (array.ndim - 2), constant_values=filler)

    padded = _each_array(lambda value: value if isinstance(value, list) else _through_numpy(widen, value), inputs)
    return {**padded, "mask": np.nan_to_num(to_numpy(padded["mask"])).astype(bool)}


@dataclasses.dataclass(frozen=True)
class _Suite:
    metrics: Mapping[str, Metric]
    inputs: _Inputs
    options: Mapping[str, Any]
    random: np.random.Generator

    def record(self, batches: Sequence[_Inputs]) -> Record:
        evaluator = Evaluator(self.metrics, **self.options)
        for batch in batches:
            evaluator.update(**batch)
        return evaluator.record()

    def cut(self, indices: Array) -> list[_Inputs]:
        cuts = np.sort(self.random.integers(0, len(indices) + 1, self.random.integers(1, 6)))
        return [_take(self.inputs, part) for part in np.split(indices, cuts) if len(part)]

    def variants(self) -> Iterator[tuple[str, Record]]:
        size, random = len(self.inputs["ids"]), self.random
        yield "batches of other sizes", self.record(self.cut(np.arange(size)))
        yield "one example a batch", self.record([_take(self.inputs, np.array([at])) for at in range(size)])
        yield "another order", self.record(self.cut(random.permutation(size)))
        sampled, ranks = np.append(random.permutation(size), random.integers(0, size, 3)), int(random.integers(2, 5))
        shards = [self.record(self.cut(sampled[rank::ranks])) for rank in range(ranks)]
        yield "ranks with repeats, and an empty one", merge(self.record([]), *shards)
        yield "the wire format", merge(*(Record.from_bytes(shard.to_bytes()) for shard in reversed(shards)))
        with tempfile.TemporaryDirectory() as folder:
            for rank, shard in enumerate(shards):
                shard.save(Path(folder, f"{rank}.parquet"))
            yield "saving and loading", merge(*map(Record.load, sorted(Path(folder).iterdir())))
        if not any("mask" in metric.statistic.fields for metric in self.metrics.values()):
            by_position = "mask" in self.inputs and to_numpy(self.inputs["mask"]).ndim > 1
            outputs = any(getattr(metric.statistic, "stated", False) for metric in self.metrics.values())
            if not (by_position and (outputs or self.inputs.get("multilabel") or "class_axis" in self.inputs)):
                pad = _with_filler_positions if by_position else _with_filler_examples
                yield "masked padding", self.record([pad(batch, random) for batch in self.cut(np.arange(size))])

    def folded(self, record: Record) -> Record:
        """Return the record with half of its examples folded into totals, as a long stream leaves it."""
        gone, kept = map(record.take, np.array_split(self.random.permutation(len(record)), 2))
        return Record.from_bytes(dataclasses.replace(kept, folded=fold_record(gone, self.metrics.values())).to_bytes())


def _as_text(inputs: _Inputs) -> str:
    return repr(_each_array(lambda value: value if isinstance(value, list) else to_numpy(value).tolist(), inputs))


def _bits(report: Report) -> dict[str, bytes]:
    slices = {group: {value: _bits(part) for value, part in parts.items()} for group, parts in report.slices.items()}
    parts = {
        "values": report.scores,
        "intervals": report.intervals,
        "examples": report.examples,
        "digest": report.digest,
    }
    return {name: codec.encode(part) for name, part in {**parts, "slices": repr(slices)}.items()}


def _require_same(first: Report, other: Report, variant: str) -> None:
    for (part, a), b in zip(_bits(first).items(), _bits(other).values(), strict=True):
        if a != b:
            raise AssertionError(f"{part} changed with {variant}: {a.decode()[:300]} became {b.decode()[:300]}")


def _require_close(found: Any, expected: Any, tolerance: float, name: str) -> None:
    if isinstance(expected, Mapping):
        for key in expected:
            _require_close(found[key], expected[key], tolerance, f"{name}[{key!r}]")
    else:
        np.testing.assert_allclose(
            found, expected, rtol=tolerance, atol=tolerance * 1e-2, err_msg=f"{name} is not as expected"
        )


def _require_weights_honoured(name: str, metric: Metric, record: Record) -> None:
    """Check that a whole weight counts as that many copies, since a bootstrap passes its draws as weights."""
    rows = condensed_rows(record, {name: metric})[name]
    if rows is None or not metric.takes_weights:
        return
    examples = np.arange(len(rows))
    draws = (resample(rows, examples, 1 + examples % 3, as_weights=way) for way in (True, False))
    weighted, repeated = (values_of(name, metric, draw)[0] for draw in draws)
    try:
        _require_close(weighted, repeated, 1e-6, name)
    except AssertionError as error:
        raise AssertionError(
            f"{name} does not count a weight of 2 as two copies; use rows.weight, or set takes_weights = False"
        ) from error


def check_metric(
    metric: Metric | str,
    *,
    expected: Any = None,
    tolerance: float = 1e-12,
    seed: int = 0,
    interval: float | None = None,
    ignore_index: int | str | None = -100,
    **inputs: Any,
) -> Report:
    """Check a metric on some examples, given as to `update`, and return their report. Raises AssertionError.

    Its value must be within `tolerance` (relative) of `expected`, if that is given. Its values, slices, digest and
    `interval` must then keep every bit under other batch sizes and orders, ranks with repeats, masked padding, the
    wire format, saving and loading, and totals if it folds. If it takes weights, whole ones must count as
    copies. The inputs must be left as they were.
    """
    metrics = resolve([metric])
    name = next(iter(metrics))
    inputs = {keyword: value for keyword, value in inputs.items() if value is not None}
    if not (size := Inputs.read(inputs, frozenset(inputs) - OPTIONS).size if inputs else 0):
        raise InputError("check_metric needs a few examples; pass them as to update, such as preds= and target=")
    if "ids" in inputs:
        raise InputError("check_metric numbers the examples itself; leave out ids=")
    inputs["ids"] = np.arange(size)
    before = _as_text(inputs)
    suite = _Suite(metrics, inputs, {"ignore_index": ignore_index}, np.random.default_rng(seed))
    record = suite.record([inputs])
    report = report_of(record, metrics, interval=interval)
    if expected is not None:
        several = isinstance(expected, Mapping) and not isinstance(report.get(name), Mapping)
        _require_close(report if several else report[name], expected, tolerance, name)
    for variant, other in suite.variants():
        _require_same(report, report_of(other, metrics, interval=interval), variant)
    if metrics[name].folds and len(record) > 1:
        _require_same(report_of(record, metrics), report_of(suite.folded(record), metrics), "totals in place of rows")
    _require_weights_honoured(name, metrics[name], record)
    if _as_text(inputs) != before:
        raise AssertionError("the metric changed its inputs")
    return report
