"""A rank's share of a dataset, with the ids that let an evaluation count every example once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

import numpy as np

from steelyard.arrays import Array
from steelyard.distributed.exchange import position
from steelyard.errors import InputError

Batch = TypeVar("Batch")


class ShardSampler:
    """The indices of this rank's examples: every `size`-th from `rank`, so none is repeated and none is left out.

    Give it to a DataLoader as `sampler=`, and read the batches through `batches`, which adds their ids:

        sampler = ShardSampler(dataset)
        for batch, ids, mask in sampler.batches(DataLoader(dataset, batch_size=32, sampler=sampler)):
            evaluator.update(logits=model(batch["x"]), target=batch["y"], ids=ids, mask=mask)

    With `even=True` every rank gets the same number of examples, and so of batches, as FSDP needs: a rank that is
    one short ends with a filler, a real example whose `mask` is False. With `group`, the dataset is shared out among
    that group's ranks; for tensor parallelism, pass the data-parallel group here and to the Evaluator. `rank` and
    `size` stand in for a process group. `dataset` may be just its length.
    """

    def __init__(
        self,
        dataset: Sized | int,
        *,
        even: bool = False,
        group: Any = None,
        rank: int | None = None,
        size: int | None = None,
    ) -> None:
        if not isinstance(dataset, Sized | int | np.integer):
            raise InputError(f"ShardSampler needs a dataset with a length, which {type(dataset).__name__} lacks")
        self._total = len(dataset) if isinstance(dataset, Sized) else int(dataset)
        if self._total < 0:
            raise InputError(
                f"ShardSampler: a dataset cannot have {self._total} examples; pass the dataset, or its length"
            )
        if rank is None and size is None:
            rank, size = position(group)
        if rank is None or size is None or not 0 <= rank < size:
            raise InputError(f"ShardSampler: pass both rank and size, with 0 <= rank < size; got {rank} and {size}")
        self._fillers = -self._total % size if even else 0
        self._slots = range(rank, self._total + self._fillers, size)

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[int]:
        return (slot % self._total for slot in self._slots)

    @property
    def ids(self) -> Array:
        """The index in the dataset of each of this rank's examples, in order."""
        return self._ids_and_mask(slice(None))[0]

    @property
    def mask(self) -> Array:
        """For each of this rank's examples, False if it is filler."""
        return self._ids_and_mask(slice(None))[1]

    @property
    def has_filler(self) -> bool:
        """Whether any rank's examples end with a filler."""
        return self._fillers > 0

    def batches(self, loader: Iterable[Batch], batch_size: int | None = None) -> Iterator[tuple[Batch, Array, Array]]:
        """Yield each batch of a loader that reads this sampler in order, with its examples' ids and mask.

        `batch_size` is needed only for a loader that does not tell its own.
        """
        batch_sampler = getattr(loader, "batch_sampler", None)
        if getattr(batch_sampler, "sampler", self) is not self:
            raise InputError("this loader reads another sampler, so the ids would be wrong; build it with sampler=")
        if not getattr(loader, "in_order", True):
            raise InputError("with in_order=False batches cannot be matched to ids; leave the loader in order")
        if getattr(batch_sampler, "drop_last", False):
            raise InputError("drop_last=True leaves examples out of the evaluation; build the loader without it")
        batch_size = batch_size or getattr(batch_sampler, "batch_size", None) or getattr(loader, "batch_size", None)
        if batch_size is None or batch_size < 1:
            raise InputError("this loader does not tell its batch size; call batches(loader, batch_size=...)")
        starts, missing = range(0, len(self), batch_size), object()
        for start, batch in itertools.zip_longest(starts, loader, fillvalue=missing):
            if not isinstance(start, int) or batch is missing:
                raise InputError(
                    f"the loader did not give the {len(starts)} batches of {batch_size} that this rank's {len(self)} "
                    "examples make; it must read this sampler, and must not be sharded again"
                )
            yield batch, *self._ids_and_mask(slice(start, start + batch_size))  # type: ignore[misc]

    def _ids_and_mask(self, span: slice) -> tuple[Array, Array]:
        part = self._slots[span]
        slots = np.arange(part.start, part.stop, part.step)
        return slots % max(self._total, 1), slots < self._total
