"""The id of each example that a loader gives: its index in the dataset, or its position in a stream."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.integrations.loaders import IndexRecorder, LoaderInfo


class ExampleIds:
    """Gives the ids of one pass over a loader, batch by batch. `offset` is added to each index to make it an id."""

    def __init__(self, info: LoaderInfo, recorder: IndexRecorder | None, offset: int) -> None:
        self._info, self._recorder, self._offset = info, recorder, offset
        self._indices: Array | None = None  # of the current batch
        self._taken = 0  # from the current batch
        self._position = 0  # in a stream, of the first example of this round of batches

    def next_batch(self) -> None:
        """Move on to the batch that the loader has just given."""
        self._indices = self._recorder.drawn.popleft() if self._recorder is not None and self._recorder.drawn else None
        self.rewind()

    def rewind(self) -> None:
        """Go back to the first example of the current batch."""
        self._taken = 0

    def take(self, count: int, partly: bool) -> Array | None:
        """Return the ids of the current batch's `count` examples, or if `partly`, of its next `count` ones.

        There are fewer ids if the batch ends in filler, and None for a loader that gives no ids.
        """
        if self._info.is_split_in_order:
            if self._indices is None:
                self._indices = self._by_position((partly and self._info.base.batch_size) or count)
            self._taken += count
            return self._indices[self._taken - count : self._taken]
        if self._recorder is None:
            return None
        if self._indices is None or (not getattr(self._info.base, "in_order", True) and self._info.workers > 1):
            raise InputError("this loader's batches do not follow its sampler (is in_order=False?); pass ids= yourself")
        indices = self._indices + self._offset if self._offset else self._indices
        start, self._taken = self._taken, self._taken + count
        if indices.ndim == 0:  # the dataset's items are whole batches
            return (int(indices) << 32) + np.arange(start, self._taken)
        if self._taken > len(indices) or (count < len(indices) and not partly):
            raise InputError(
                f"the sampler drew {len(indices)} examples for this batch, but the outputs have {count} rows;"
                " keep one example a row on the first axis, or pass ids= yourself"
            )
        return indices[start : self._taken]

    def _by_position(self, count: int) -> Array:
        """Return the ids of examples that Accelerate splits in order, less the filler at the end of the last round."""
        info = self._info
        rank, ranks = info.position
        positions: Array = rank * count + np.arange(count)
        real = self._dispatched_in_round(count, ranks) if info.is_dispatched else self._sharded_in_round(count, ranks)
        start, self._position = self._position, self._position + real
        return np.asarray(start + positions[positions < real])

    def _dispatched_in_round(self, count: int, ranks: int) -> int:
        """Return the number of real examples in all ranks' current batches, with `dispatch_batches` on."""
        info = self._info
        if info.loader.end_of_dataloader and ranks > 1:  # one rank needs no filler, and its rows may be packed
            return int(min(info.loader.remainder, count * ranks))
        full = (info.base.batch_size or 0) // (ranks if info.loader.split_batches else 1)
        if ranks > 1 and count < full and info.workers > 1 and info.size is None:
            raise InputError(
                "a loader worker gave a short batch in mid-stream, of which Accelerate may drop examples; use at most"
                " one worker, or give the dataset a __len__"
            )
        return count * ranks

    def _sharded_in_round(self, count: int, ranks: int) -> int:
        """Return the number of real examples in all ranks' current batches, with `dispatch_batches` off."""
        size, remedy = self._info.size, "leave dispatch_batches on, or pass ids= yourself"
        if self._info.loader.dataset.drop_last:
            return count * ranks
        if self._info.workers > 1:
            raise InputError(f"Accelerate pads each worker's part of a stream apart; use at most one worker, {remedy}")
        if size is None:
            raise InputError(
                f"Accelerate pads a stream of unknown length without saying where; give the dataset a __len__, {remedy}"
            )
        if self._position >= size:
            raise InputError(f"this stream is longer than its __len__ of {size:,}; correct that, {remedy}")
        return min(count * ranks, size - self._position)
