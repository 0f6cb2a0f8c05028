"""A batch as a statistic sees it: fields by name, and the positions in them that count."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from steelyard.arrays import Array, is_float, widen
from steelyard.errors import InputError, option
from steelyard.inputs.keywords import Inputs, is_uneven
from steelyard.inputs.missing import is_missing
from steelyard.record.rows import Rows, offsets_of

MEND = "mend it, or leave it out with mask="
_IF_MISSING = ". If NaN or None stands for an unknown class or number, pass missing=math.nan"


class BadValue(InputError):
    """A bad value in a well-formed batch. It is held back until `compute`, where every rank can be told."""


def _is_number(item: object) -> bool:
    return abs(item) <= sys.float_info.max if isinstance(item, int) else isinstance(item, Real)


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:1] + tuple(length for length in shape[1:] if length != 1)


def same_layout(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Return whether two shapes are equal but for axes of length one."""
    return a == b or _without_ones(a) == _without_ones(b)


def class_ids(labels: Array, classes: tuple[Any, ...]) -> Array:
    """Return each label's place in `classes`, or -1. Numbers are ids already, unless the classes too are numbers."""
    if labels.dtype.kind != "O" and any(isinstance(name, str) for name in classes):
        return labels
    places = {name: at for at, name in enumerate(classes)}
    return np.array([places.get(label, -1) for label in labels.tolist()], np.int64)


class Batch:
    """The examples of one or more updates, less those that a mask of one flag an example leaves out.

    Attributes:
        size: the number of examples.
        facts: what the statistics found, for `note`.
        hashes: what they have hashed, for `note_hashes`.
        assumed_columns: whether a statistic has called `assume_columns`.
    """

    def __init__(self, inputs: Inputs, *, ignore_index: Any, first: int) -> None:
        self.inputs, self.ignore_index = inputs, ignore_index
        self.arrays, self.present = dict(inputs.arrays), dict(inputs.present)
        self.size = inputs.size
        self.facts: dict[str, Any] = {}
        self.hashes: dict[str, dict[str, Array]] = {}
        self.shared: dict[Any, Any] = {}  # for work that several statistics need
        self.assumed_columns = False
        self._first, self._kept = first, None
        self.mask = self._read_mask()
        if self.mask is not None and self._masks_examples(self.mask):
            kept, self.mask = np.flatnonzero(self.mask), None
            if len(kept) < self.size:
                self.arrays = {name: array[kept] for name, array in self.arrays.items()}
                self.present = {name: array[kept] for name, array in self.present.items()}
                self.size, self._kept = len(kept), kept

    def _masks_examples(self, mask: Array) -> bool:
        """Return whether the mask has one flag an example. One of shape (n, 1) does, unless the targets do too."""
        anchor = self.arrays.get("target", self.arrays.get("values"))
        if mask.dtype.kind == "O":  # a mask for each image
            return False
        sequences = "mask" in self.present or (anchor is not None and anchor.shape[1:2] == (1,))
        return mask.ndim == 1 or (mask.size == self.size and not sequences)

    def _read_mask(self) -> Array | None:
        mask = self.arrays.pop("mask", None)
        if mask is None or mask.dtype == bool or is_uneven(mask):
            return mask
        flags: Array = mask == 1
        odd = ~(flags | (mask == 0)).reshape(self.size, -1).all(axis=1)
        self.flag(odd, lambda _, who: f"mask of {who} is neither 0 nor 1; to weigh examples, pass weight=")
        return flags

    def flattened(self) -> Batch:
        """Return the batch with each example's positions in one row, if the examples are images of different sizes."""
        anchor = self.arrays.get("target", self.arrays.get("values"))
        if all(array is None or array.dtype.kind != "O" for array in (anchor, self.mask)):
            return self
        if Inputs.flattened not in self.shared:
            given = Inputs(self.arrays if self.mask is None else {**self.arrays, "mask": self.mask})
            given.present = self.present
            inputs, flat = given.flattened(), None
            if inputs is not given:
                flat = copy.copy(self)  # it notes its facts in the same place
                flat.arrays, flat.present, flat.shared = inputs.arrays, inputs.present, {}
                flat.mask = flat._read_mask()
            self.shared[Inputs.flattened] = flat
        found: Batch = self.shared[Inputs.flattened] or self
        return found

    def close(self) -> None:
        """Drop the shared work. It refers to the batch, and that cycle would keep the logits in memory for long."""
        self.shared.clear()

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def __getitem__(self, name: str) -> Array:
        return self.arrays[self.choose(name)]

    def choose(self, *names: str) -> str:
        """Return the first of these keywords that was given."""
        for name in names:
            if name in self.arrays:
                return name
        given = ", ".join(name if "." in name else option(name) for name in self.arrays)
        raise InputError(f"needs {' or '.join(map(option, names))}, and was given {given}")

    def note(self, fact: str, value: Any) -> None:
        """State something that must be the same in every batch and on every rank. Scores find it in `rows.facts`."""
        self.facts[fact] = value

    def note_hashes(self, name: str, part: str, hashes: Array) -> None:
        """Give a hash for each example of one part of `target` or `preds`, which only this statistic can read.

        The parts together stand for the field, where a record keeps its hash.
        """
        self.hashes.setdefault(name, {})[part] = hashes

    def assume_columns(self) -> None:
        """State that the target is being read as it is only because its rows have equal lengths.

        If they came as lists, the batch is then also measured as sequences, in case other batches have other lengths.
        """
        self.assumed_columns = True

    def who(self, example: int) -> str:
        """Return the words by which a message names the example at this index."""
        if "ids" in self.arrays:
            return f"example {self.arrays['ids'][example : example + 1].ravel().tolist()[0]!r}"
        place = self._first + (example if self._kept is None else self._kept[example])
        return f"example {place} (counted from 0, as there are no ids)"

    def flag(self, bad: Array, describe: Callable[[int, str], str]) -> None:
        """Raise `BadValue` for the first example that is `bad`. `describe` gets its index and `who` it is."""
        if bad.any():
            at = int(bad.argmax())
            raise BadValue(describe(at, self.who(at)))

    def examples(self, name: str) -> list[Any]:
        """Return a field as one Python value or array an example, without the padding of ragged lists."""
        array = self[name]
        if name in self.present:
            return [row[:length] for row, length in zip(array, self.present[name].sum(axis=1), strict=True)]
        return widen(array).tolist() if array.ndim == 1 else list(array)

    def positions(self, anchor: str, *others: str, ignore: bool = False) -> Positions:
        """Return the positions of `anchor` that count: not masked, padding, missing or, if asked, `ignore_index`."""
        if anchor in ("target", "values") and (flat := self.flattened()) is not self:
            return flat.positions(anchor, *others, ignore=ignore)
        values, keep = self[anchor], self.present.get(anchor)
        for other in others:
            self.check_lengths(anchor, other)
        if keep is not None:
            keep = np.broadcast_to(keep.reshape(keep.shape + (1,) * (values.ndim - 2)), values.shape)
        if self.mask is not None:
            if not self.mask_fits(anchor):
                raise InputError(
                    f"mask has shape {self.mask.shape}; give one flag an example, or {anchor}'s {values.shape}"
                )
            if "mask" in self.present:  # a padded mask may well go with ragged values
                self.check_lengths(anchor, "mask")
            whole = self.mask.size == values.size
            mask = self.mask.reshape(
                values.shape if whole else (*self.mask.shape, *[1] * (values.ndim - self.mask.ndim))
            )
            mask = np.broadcast_to(mask, values.shape)
            keep = mask if keep is None else keep & mask
        if anchor == "target" and self.inputs.missing:
            known = ~is_missing(values, self.inputs.missing)
            keep = known if keep is None else keep & known
        if ignore and self.ignore_index is not None:
            wanted = values != self._ignored_in(values)
            keep = wanted if keep is None else keep & wanted
        return Positions(self, values.shape, None if keep is None or keep.all() else keep)

    def mask_fits(self, name: str) -> bool:
        """Return whether there is no mask of positions, or one with this field's shape or the start of it."""
        shape = self[name].shape
        return self.mask is None or same_layout(self.mask.shape, shape) or self.mask.shape == shape[: self.mask.ndim]

    def _ignored_in(self, labels: Array) -> Any:
        """Return `ignore_index` as a name or an id to suit these labels."""
        ignored, classes = self.ignore_index, self.inputs.classes or ()
        if labels.dtype.kind == "O" or not labels.size:
            named = not isinstance(ignored, str) and 0 <= ignored < len(classes) and isinstance(classes[ignored], str)
            return classes[ignored] if named else ignored
        if isinstance(ignored, str) and ignored not in classes:
            raise InputError(f"ignore_index={ignored!r} is text, and the targets are numbers; pass its id, or classes=")
        return classes.index(ignored) if isinstance(ignored, str) else ignored

    def _lengths(self, name: str) -> Array:
        if name in self.present:
            return np.asarray(self.present[name].sum(axis=1))
        return np.full(self.size, (*self.inputs.arrays[name].shape, 1)[1])

    def check_lengths(self, anchor: str, other: str) -> None:
        """Flag an example whose lists differ in length between two fields."""
        if anchor in self.present or other in self.present:
            a, b = (self._lengths(name) for name in (anchor, other))
            self.flag(
                a != b,
                lambda at, who: f"{who} has {a[at]} entries in {anchor} and {b[at]} in {other}; give both as many",
            )


@dataclass(frozen=True, eq=False)
class Positions:
    """The positions that count in fields of one shape, examples first. `keep` is None if all do."""

    batch: Batch
    shape: tuple[int, ...]
    keep: Array | None

    @cached_property
    def offsets(self) -> Array | None:
        """Where each example's positions start, as in `Rows`; None if every example has one."""
        width = int(np.prod(self.shape[1:]))
        if self.keep is None:
            return None if width == 1 else np.arange(self.shape[0] + 1) * width
        lengths = np.count_nonzero(self.keep.reshape(self.shape[0], width), axis=1)
        return None if (lengths == 1).all() else offsets_of(lengths)

    def take(self, name: str) -> Array:
        """Return a field's values at these positions, flat. It may be a view of the caller's array."""
        values = self.batch[name]
        if not same_layout(values.shape, self.shape):
            raise InputError(
                f"{name} has shape {values.shape}, where {self.shape} was expected; give it the target's shape"
            )
        return values.reshape(-1) if self.keep is None else values.reshape(self.shape)[self.keep]

    def numbers(self, name: str, *, finite: bool = False) -> Array:
        """Return a field's real numbers at these positions, in a dtype of 32 or 64 bits. NaN is flagged."""
        values, advice = self.take(name), MEND + (_IF_MISSING if name == "target" else "")
        if values.dtype.kind == "O":
            odd = np.array([not _is_number(item) for item in values], np.bool_)
            self.flag(odd, lambda at, who: f"{name} of {who} is {values[at]!r}, which is not a number; {advice}")
            values = values.astype(np.float64)
        if values.dtype.kind in "biu":
            return values.astype(np.int64 if values.itemsize == 8 and values.max(initial=0) < 2**63 else np.float64)
        if not is_float(values.dtype):
            raise InputError(f"{name} must hold real numbers, not {values.dtype}")
        values = widen(values) if values.itemsize <= 8 else values.astype(np.float64)
        if finite or np.isnan(values.max(initial=0)):  # the largest is NaN if any is, and takes no memory to find
            bad = ~np.isfinite(values) if finite else np.isnan(values)
            self.flag(bad, lambda at, who: f"{name} of {who} is {spell(values[at])}; {advice}")
        return values

    def flag(self, bad: Array, describe: Callable[[int, str], str]) -> None:
        """Raise `BadValue` for the first position that is `bad`. `describe` gets its flat index and its example."""
        if bad.any():
            at = int(bad.argmax())
            example = at if self.offsets is None else int(np.searchsorted(self.offsets, at, "right")) - 1
            raise BadValue(describe(at, self.batch.who(example)))

    def rows(self, **columns: Array) -> Rows:
        """Return rows with one entry a position."""
        return Rows(columns, self.offsets)


def spell(number: Any) -> str:
    """Return a number as messages show it."""
    return "NaN" if number != number else f"{number:g}"
