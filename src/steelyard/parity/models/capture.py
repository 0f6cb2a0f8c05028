"""Running a torch model with a hook on every module call."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from steelyard.arrays import Array
from steelyard.arrays.tree import leaves
from steelyard.errors import InputError
from steelyard.parity.frameworks import Arguments, ByKey, arguments_of, seeded, uncompiled_path
from steelyard.parity.models.arguments import cast, floats_in, forms_of, left_padding
from steelyard.parity.models.spool import TensorSpool
from steelyard.parity.precision import MatmulPrecision, full_precision
from steelyard.parity.tensors import as_tensor, named


@dataclass
class Call:
    """One call of a module."""

    path: str
    name: str
    """The path, with `#2` on a second call, or `(model)` for the root."""
    module: Any
    parent: Call | None
    dtypes: dict[str, Any]
    """The dtype of each float among the arguments."""
    forms: ByKey
    """The form of each argument."""
    autocast: Any
    """The dtype of the autocast region that the call is in, if any."""
    arguments: Arguments | None = None
    """Copies made before the call, since it may change them in place."""
    padding: Array | None = None
    """By row and position, whether a token is padding on the left."""
    children: list[Call] = field(default_factory=list)


class HookedModel:
    """A model, with the dtype and the device that its inputs must have."""

    def __init__(self, module: Any, role: str) -> None:
        if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
            raise InputError(
                f"the {role} is a {type(module).__name__}, not a torch module that takes hooks; save its outputs, "
                "and judge them with `steelyard parity`"
            )
        self.module = module
        tensors = list(itertools.chain(module.parameters(), module.buffers()))
        self.device = tensors[0].device if tensors else torch.device("cpu")
        floats = (tensor.dtype for tensor in tensors if tensor.is_floating_point() and tensor.itemsize > 1)
        self.dtype = next(floats, torch.float64 if role == "golden" else None)
        self._trusted = role == "golden" or (role == "baseline" and self.dtype == torch.float32)
        self._matmul_precision = MatmulPrecision() if self._trusted else MatmulPrecision.current()

    def precision(self) -> str:
        """Return the dtype that most of the weights have."""
        sizes: Counter[Any] = Counter()
        for _, leaf in leaves(self.module.state_dict()):
            if torch.is_tensor(leaf) and (leaf.is_floating_point() or leaf.itemsize == 1) and leaf.dtype != torch.bool:
                sizes[leaf.dtype] += leaf.numel()
        return str(max(sizes, key=sizes.__getitem__, default="")).removeprefix("torch.")

    def run(self, inputs: Any, after: Callable[[Call, Any], None], *, keep_arguments: bool = False) -> None:
        """Run the model, and pass each call to `after` as it ends. The calls that `after` makes are ignored."""
        stack: list[Call] = []
        counts: Counter[str] = Counter()
        paths = {module: uncompiled_path(path) for path, module in self.module.named_modules()}
        paused = False

        def begin(module: Any, *arguments: Any) -> None:
            if paused:
                return
            path, kind = paths[module], self.device.type
            counts[path] += 1
            name = (path or "(model)") + (f"#{counts[path]}" if counts[path] > 1 else "")
            dtypes = {place: leaf.dtype for place, leaf in floats_in(arguments).items()}
            autocast = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
            call = Call(path, name, module, stack[-1] if stack else None, dtypes, forms_of(arguments), autocast)
            call.arguments = cast(arguments) if keep_arguments else None
            call.padding = left_padding(module, (arguments[0], arguments[1]))
            stack.append(call)

        def end(module: Any, _: Any, output: Any) -> None:
            nonlocal paused
            if paused:
                return
            while (call := stack.pop()).module is not module:  # a child raised, and the model went on
                pass
            if call.parent:
                call.parent.children.append(call)
            paused = True
            with torch.autocast(self.device.type, enabled=False):
                after(call, output)
            paused, call.arguments = False, None

        # torch.compile would trace the hooks too. Saying so loads the compiler, which a compiled model has done.
        compiled = "torch._dynamo" in sys.modules
        before_call, after_call = map(torch.compiler.disable, (begin, end)) if compiled else (begin, end)
        with contextlib.ExitStack() as hooks, torch.no_grad(), seeded(0):
            if self._trusted:
                hooks.enter_context(full_precision())
            for module in paths:
                # A compiled module is a wrapper around the one that it was made from.
                if not (isinstance(module, torch.jit.ScriptModule) or "_orig_mod" in module._modules):
                    hooks.enter_context(module.register_forward_pre_hook(before_call, prepend=True, with_kwargs=True))
                    hooks.enter_context(module.register_forward_hook(after_call))
            positional, keywords = cast(arguments_of(inputs), lambda _: self.dtype, self.device)
            self.module(*positional, **keywords)

    def replay(self, call: Call, arguments: Arguments) -> dict[str, Array]:
        """Make a call again on other values, in the dtypes and the autocast region that it had."""
        positional, keywords = cast(arguments, lambda place: call.dtypes.get(place, self.dtype), self.device)
        autocast = torch.autocast(self.device.type, call.autocast, enabled=call.autocast is not None)
        with autocast, self._matmul_precision.applied():
            return outputs_of(call.module(*positional, **keywords))

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turn dropout and the updates of batch norm off, and put each module's mode back afterwards."""
        modes = {module: module.training for module in self.module.modules()}
        self.module.eval()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training


def outputs_of(output: Any) -> dict[str, Array]:
    """Return the tensors in a module's output, by what follows the module's name: nothing, `[0]` or `:logits`."""
    tensors = {path: leaf for path, leaf in named(output, "$").items() if torch.is_tensor(leaf)}
    return {
        re.sub(r"^\$\.", ":", path).removeprefix("$"): as_tensor(leaf, "an output") for path, leaf in tensors.items()
    }


def record(model: HookedModel, inputs: Any, spool: TensorSpool) -> dict[str, Call]:
    """Run the model, with every module's outputs going to the spool. Returns the calls, in the order they ended."""
    calls: dict[str, Call] = {}

    def keep(call: Call, output: Any) -> None:
        calls[call.name] = call
        for suffix, array in outputs_of(output).items():
            spool.add(call.name + suffix, array)

    model.run(inputs, keep)
    return calls


def dump(module: Any, inputs: Any, path: str | os.PathLike[str]) -> None:
    """Write every module's output to one safetensors file."""
    model = HookedModel(module, "model")
    with contextlib.closing(TensorSpool()) as spool, model.evaluating():
        record(model, inputs, spool)
        spool.save(path)
