"""Composer's training microbatches, on their way into the training metrics."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from steelyard.arrays.examples import slice_examples
from steelyard.inputs.keywords import OPTIONS
from steelyard.integrations.validation import Validation


class Microbatches:
    """Adds each example of a batch once, though Composer runs the batch again when memory runs out."""

    def __init__(self, validation: Validation) -> None:
        self._validation = validation
        self._position = self._added = 0  # in the batch: where this attempt is, and how far any has come

    def start_batch(self) -> None:
        self._position = self._added = 0

    def start_attempt(self) -> None:
        self._position = 0

    def add(self, state: Any, read: Callable[[], Any]) -> None:
        """Add the microbatch that has just run, whose fields `read` gives."""
        start, self._position = self._position, self._position + state.device_train_microbatch_size
        if self._position > self._added:
            fields = _without_first(read(), int(self._added - start)) if self._added > start else read()
            self._validation.add_train_batch(fields, state.train_dataloader, batch=state.batch)
            self._added = self._position


def _without_first(fields: Any, count: int) -> Any:
    """Return a step's fields, or those of each of its heads, without the first `count` examples."""
    if not isinstance(fields, Mapping):
        return slice_examples(fields, slice(count, None))
    return {key: item if key in OPTIONS else _without_first(item, count) for key, item in fields.items()}
