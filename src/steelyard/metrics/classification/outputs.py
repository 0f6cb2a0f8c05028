"""A classifier's targets and outputs, read from a batch: the layout, and the checks on every value."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Array, is_float, widen
from steelyard.errors import InputError, on_command_line, option
from steelyard.inputs.batch import Batch, Positions, same_layout, spell
from steelyard.metrics.classification.classes import CLASS_COUNT, MISSING, how_to_ignore, read_labels
from steelyard.metrics.classification.layouts import LAYOUT, note_evidence, read_as_multilabel
from steelyard.metrics.classification.reductions import REDUCTIONS, pick, winners
from steelyard.metrics.evidence import CLASS_NAMES
from steelyard.record.rows import Rows, offsets_of

_BLOCK = 1 << 18  # class scores worked on at a time, so that they stay in the cache and no large copy is made
_PLANE = 1 << 14  # rows at a time where nothing is copied


@dataclass(frozen=True, eq=False)
class ClassOutputs:
    """One kind of output beside the targets.

    Attributes:
        kind: `preds`, `scores`, `probs` or `logits`.
        target: the label at each position that counts.
        width: the length of the class axis, or 0 if there is one value a position.
        multilabel: whether the positions of an example are its labels.
    """

    positions: Positions
    kind: str
    target: Array
    width: int
    multilabel: bool

    @classmethod
    def read(cls, batch: Batch, *kinds: str) -> ClassOutputs:
        """Read the first of these kinds of output that the batch has."""
        kind = batch.choose(*kinds)
        if kind not in batch.shared:
            batch.shared[kind] = cls._read(batch.flattened(), kind)
        outputs: ClassOutputs = batch.shared[kind]
        return outputs

    @classmethod
    def without_target(cls, batch: Batch, *kinds: str) -> ClassOutputs:
        """Read the first of these kinds, with classes on its last axis, from a batch that has no targets."""
        kind = batch.choose(*kinds)
        *shape, width = batch[kind].shape if batch[kind].ndim > 1 else (batch.size, 1)
        keep = batch.present.get(kind) if batch.mask is None else batch.mask
        if not width or (keep is not None and keep.shape != tuple(shape)):
            raise InputError(
                f"{kind} has shape {batch[kind].shape}; without {option('target')}, it is the mask's and then classes"
            )
        batch.note(CLASS_COUNT, width)
        if batch.inputs.classes is not None:
            batch.note(CLASS_NAMES, batch.inputs.classes)
        count = int(np.prod(shape) if keep is None else keep.sum())
        return cls(Positions(batch, tuple(shape), keep), kind, np.zeros(count, np.int8), width, False)

    @classmethod
    def _read(cls, batch: Batch, kind: str) -> ClassOutputs:
        shape, given = batch["target"].shape, batch[kind].shape
        if kind in batch.inputs.reduced:
            given = (*given, batch.inputs.reduced[kind])
        if same_layout(given, shape):
            width = 0
        elif kind != "preds" and len(given) > 1 and given[-1] and same_layout(given[:-1], shape):
            width = given[-1]
            batch.note(CLASS_COUNT, width)
        else:
            batch.check_lengths("target", kind)
            advice = (
                "preds takes one label for each target; pass class scores as "
                f"{option('logits')}, {option('probs')} or {option('scores')}"
                if kind == "preds"
                else "expected the target's shape, or that with the classes after it (class_axis= says where they are)"
            )
            raise InputError(f"{kind} has shape {given} and target has {shape}; {advice}")
        multilabel = read_as_multilabel(batch, kind)
        batch.note(LAYOUT, f"multilabel with {shape[1]} labels" if multilabel else "one label a position")
        if (classes := batch.inputs.classes) is not None:
            batch.note(CLASS_NAMES, classes)
            if len(classes) != (expected := shape[1] if multilabel else width or len(classes)):
                raise InputError(
                    f"{option('classes')} has {len(classes)} names, and {kind} has {expected} classes; name each one"
                )
        positions = batch.positions("target", kind, ignore=True)
        outputs = cls(positions, kind, read_labels(positions, "target", named=not multilabel), width, multilabel)
        if not width:
            note_evidence(positions, kind, outputs.target, multilabel)
        return outputs.with_class_ids() if width or multilabel else outputs

    def with_class_ids(self) -> ClassOutputs:
        """Return these outputs, once it is checked that each target is one of their classes."""
        target, count = self.target, self.width or 2
        if target.dtype.kind == "O" and len(target):
            raise InputError(
                f"target holds text; pass {option('classes')} with the names in the order of the classes of {self.kind}"
            )
        self.positions.flag(
            (target < 0) | (target >= count),
            lambda at, who: (
                f"target {target[at]} of {who} is not one of the {count} classes in {self.kind}; "
                f"{how_to_ignore(target[at])} to leave it out, "
                f"or {option('classes')} if they are not numbered from 0"
            ),
        )
        return self if len(target) else dataclasses.replace(self, target=target.astype(np.int8))

    def single(self) -> Array:
        """Return the one value at each position, checked."""
        values = self.positions.numbers(self.kind)
        if self.kind == "probs":
            self._check_range(values[:, None], 0)
        return values

    def of_class_one(self) -> Array:
        """Return for two classes one value a position that rises with class 1: its own, or the gap of two logits."""
        if not self.width:
            return self.single()
        against = self.kind == "logits"
        return self.reduce(lambda block, *_: pick(block, 1) - (pick(block, 0) if against else 0))

    def summary(self, *names: str) -> list[Array]:
        """Return these `REDUCTIONS` of the class scores at each position, in one pass; or as the device made them."""
        if self.kind not in self.positions.batch.inputs.reduced:
            blocks = [[REDUCTIONS[name](*block) for name in names] for block in self._blocks(names == ("top",))]
            return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

        def made(name: str) -> Array:
            values = self.positions.take(self.kind if name == "largest" else f"{self.kind}.{name}")
            return values if values.dtype.kind == "i" else values.astype(np.float64)

        self._check_largest(made("largest"), 0)
        if self.kind == "probs":
            self._check_range(np.stack([made("smallest"), made("largest")], axis=1), 0)
        return [made(name) for name in names]

    def reduce(self, function: Callable[[Array, Array, Array], Array]) -> Array:
        """Return `function(scores, target, top)` over the positions, for what `summary` cannot give."""
        return np.concatenate([function(*block) for block in self._blocks()])

    def _blocks(self, in_place: bool = False) -> Iterator[tuple[Array, Array, Array]]:
        """Yield checked rows of class scores, with their targets and the index of their largest.

        They are contiguous, unless they may stay `in_place`.
        """
        values, keep = self.positions.batch[self.kind], self.positions.keep
        if not (is_float(values.dtype) or values.dtype.kind in "biuO"):
            raise InputError(f"{self.kind} must hold real numbers, not {values.dtype}")
        try:
            flat = values.reshape(-1, self.width, copy=False)[None]
        except ValueError:  # shifted logits, or classes on another axis: each example is still likely to be one piece
            flat = values.reshape(len(values), -1, self.width)
        by_class = flat.strides[1] == flat.itemsize and flat.dtype in (np.float32, np.float64)
        uncopied = by_class and in_place and keep is None
        step, done = max(1, _BLOCK // self.width, _PLANE * uncopied), 0
        keeps = None if keep is None else keep.reshape(flat.shape[:2])
        together = max(1, step // max(flat.shape[1], 1))
        for first, start in itertools.product(range(0, len(flat), together), range(0, max(flat.shape[1], 1), step)):
            span = np.s_[first : first + together, start : start + step]
            block = flat[span] if keeps is None or keeps[span].all() else flat[span][keeps[span]]
            block = self._as_floats(block).reshape(-1, self.width)
            top, largest = winners(block)
            self._check_largest(largest, done)
            if self.kind == "probs":
                self._check_range(block, done)
            yield block if in_place else np.ascontiguousarray(block), self.target[done : done + len(block)], top
            done += len(block)

    def _as_floats(self, block: Array) -> Array:
        block = widen(block)
        try:
            return np.asarray(block, np.float32 if block.dtype == np.float32 else np.float64)
        except (TypeError, ValueError):
            raise InputError(
                f"{self.kind} must hold real numbers, with the same number of classes throughout"
            ) from None

    def _flag(self, bad: Array, start: int, problem: Callable[[int], str]) -> None:
        if bad.any():
            everywhere = np.append(np.zeros(start, bool), bad)
            self.positions.flag(everywhere, lambda at, who: f"{self.kind} of {who} {problem(at - start)}")

    def _check_largest(self, largest: Array, start: int) -> None:
        advice = "mend them" if on_command_line() else "mend them, or leave the example out with mask="
        bad = ~np.isfinite(largest) if self.kind == "logits" else np.isnan(largest)
        self._flag(bad, start, lambda at: f"hold {spell(largest[at])}; {advice}")

    def _check_range(self, block: Array, start: int) -> None:
        if block.min(initial=0) < 0 or block.max(initial=0) > 1:
            outside = (block < 0) | (block > 1)
            self._flag(
                outside.max(axis=1),
                start,
                lambda at: (
                    f"hold {block[at][outside[at]][0]}, outside 0 to 1; "
                    f"pass {option('logits')} or {option('scores')} for other values"
                ),
            )

    def check_sums(self) -> None:
        """Flag rows of probabilities that are further from summing to 1 than any rounding would put them."""
        if self.kind == "probs" and self.width:
            (sums,) = self.summary("sum")
            self._flag(np.abs(sums - 1) > 0.1, 0, lambda at: f"sum to {sums[at]:.3g}, not 1; normalise them")

    def by_label(self, name: str, values: Array, filler: int) -> Rows:
        """Return a multilabel batch's `target` and these flat values, as one row of labels an example.

        Where a position does not count they hold `MISSING` and `filler`. An example in which none counts has no entry.
        """
        shape, keep = self.positions.shape, self.positions.keep
        if keep is None:
            return Rows({"target": self.target.reshape(shape), name: values.reshape(shape)})
        some = np.asarray(keep.any(axis=1))
        keep, columns = keep[some], {}
        for column, flat, gap in (("target", self.target, MISSING), (name, values, filler)):
            columns[column] = np.full(keep.shape, gap, flat.dtype if len(flat) else np.int8)
            columns[column][keep] = flat
        return Rows(columns, None if some.all() else offsets_of(some))
