"""Batches waiting to be measured: small ones in a stack on the host, and those of an accelerator on their device."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from steelyard.errors import InputError
from steelyard.inputs.batch import BadValue
from steelyard.inputs.dict_stack import DictStack
from steelyard.inputs.keywords import OPTIONS, Inputs
from steelyard.inputs.list_stack import ListStack
from steelyard.inputs.stack import Stack
from steelyard.inputs.staging import Staging, holds_device_tensors


class BatchBuffer:
    """Takes the keywords of each `update`, and passes their examples on in order, when that is cheapest.

    Args:
        measure: is given the inputs of one or more updates, the number of examples before them and the size of the
            largest of those updates. It returns whether any rows came of them.
        known: the keywords that may be given.
        reductions: all that is needed of class scores, or None if every score is.
        dict_keys: all that is needed of an example's dict, or none if dicts are not to be stacked.
        eager: whether every batch is passed on by itself, with a note of its arrays' frameworks.
        examples: the number of examples that came before the first batch.

    Attributes:
        error: the first bad value, or else the first error in a batch that `add` had accepted. Later batches are
            dropped.
    """

    def __init__(
        self,
        measure: Callable[[Inputs, int, int], bool],
        known: frozenset[str],
        reductions: Collection[str] | None,
        dict_keys: Collection[str],
        *,
        eager: bool,
        examples: int,
    ) -> None:
        self._measure, self._known, self._dict_keys, self._eager = measure, known, dict_keys, eager
        self._staging = Staging(known, reductions, dict_keys, eager=eager)
        self._stack: Stack | None = None
        self.error: InputError | None = None
        self._examples = examples

    def __getstate__(self) -> dict[str, Any]:
        """Leave the stack's mostly empty memory out of copies, which are made after `flush`."""
        return {**self.__dict__, "_stack": None}

    @property
    def started(self) -> bool:
        """Whether there has been any example."""
        return bool(self._examples or self.error or self._staging.pending)

    def add(self, keywords: Mapping[str, Any]) -> None:
        """Take one batch. A malformed one is refused and changes nothing, while a bad value becomes the `error`."""
        stack = self._stack
        if stack is not None and stack.takes_keywords and not self._staging.pending and stack.offer(keywords):
            return
        if holds_device_tensors(keywords):
            self._staging.add(keywords)
            self._receive(wait=False)
            return
        inputs = Inputs.read(keywords, self._known, note_frameworks=self._eager)
        self._receive(wait=True)
        self._take(inputs)
        if self._stack is not None:
            self._stack.accept_types_of(keywords)

    def flush(self) -> None:
        """Pass on everything that is waiting."""
        self._receive(wait=True)
        self._drain_stack()

    @contextmanager
    def _deferring_errors(self) -> Iterator[None]:
        """Keep an error for later, so that an accepted batch cannot vanish with one that the caller catches.

        Any other exception, such as one from a user's function or Ctrl-C, is raised at once as well.
        """
        try:
            yield
        except InputError as error:
            self.error = self.error or InputError(str(error))
        except BaseException as error:
            lost = f"earlier batches were lost to {error!r} while they were measured; call reset(), and evaluate again"
            self.error = self.error or InputError(lost)
            raise

    def _receive(self, *, wait: bool) -> None:
        for keywords, reduced in self._staging.arrivals(wait=wait):
            stack = self._stack
            if stack is not None and stack.takes_keywords and not reduced and stack.offer(keywords):
                continue
            with self._deferring_errors():
                inputs = Inputs.read(keywords, frozenset(keywords) - OPTIONS, note_frameworks=self._eager)
                inputs.reduced = reduced
                self._take(inputs)

    def _take(self, inputs: Inputs) -> None:
        if not inputs.size or self.error:
            return
        kind: Any = DictStack if self._dict_keys else ListStack if inputs.present else Stack
        stackable, stack = not self._eager and kind.suits(inputs), self._stack
        if not (stackable and stack is not None and type(stack) is kind and stack.matches(inputs)):
            stack = None
        if stack is not None and stack.take(inputs):
            return
        self._drain_stack()
        if stack is not None and stack.take(inputs):
            return
        try:
            if self._pass_on(inputs, inputs.size) and stackable:
                self._stack = DictStack(inputs, self._dict_keys, stack) if kind is DictStack else kind(inputs)
        except BadValue as error:
            self.error = self.error or InputError(str(error))

    def _drain_stack(self) -> None:
        if self._stack is not None and self._stack.size:
            with self._deferring_errors():
                self._pass_on(self._stack.drain(), self._stack.largest_batch)

    def _pass_on(self, inputs: Inputs, largest_batch: int) -> bool:
        any_rows = self._measure(inputs, self._examples, largest_batch)
        self._examples += inputs.size
        return any_rows
