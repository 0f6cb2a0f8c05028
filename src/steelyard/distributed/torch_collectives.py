"""Catching a collective that one rank is about to start alone. Importing this module imports torch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode  # documented in "Extending PyTorch", under this name


class CollectiveGuard(TorchDispatchMode):  # type: ignore[misc]
    """Inside the block, a collective that needs one of the `absent` ranks raises `error`, and is not started."""

    supports_higher_order_operators = True

    def __init__(self, absent: Collection[int], error: Exception) -> None:
        super().__init__()
        self._absent, self._error = set(absent), error

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let `torch.compile` and `torch.export` work as they do outside the block."""
        return True

    def __torch_dispatch__(self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if not self._absent.isdisjoint(_ranks_of(operator, args)):
            raise self._error
        return operator(*args, **(kwargs or {}))


def _ranks_of(operator: Any, args: Sequence[Any]) -> Iterator[int]:
    """Yield the ranks that take part in an operator. torch has no public way to read a group from its arguments."""
    if operator.namespace == "c10d":
        if boxed := [each for each in args if isinstance(each, torch.ScriptObject)]:  # the group comes first
            yield from dist.get_process_group_ranks(dist.ProcessGroup.unbox(boxed[0]))
    elif operator.namespace == "_c10d_functional":
        for parameter, value in zip(operator._schema.arguments, args, strict=False):
            if parameter.name == "group_name":
                group = dist.distributed_c10d._resolve_process_group(value) if isinstance(value, str) else value
                yield from dist.get_process_group_ranks(group)
