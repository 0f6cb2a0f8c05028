"""Running the reference in float64 with its weight and its activations changed."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from steelyard.arrays import Array, like, to_numpy
from steelyard.errors import InputError
from steelyard.parity.calling import FunctionRunner
from steelyard.parity.frameworks import arguments_of, by_key, from_keys, is_inexact, module_of, parameters_of
from steelyard.parity.quantized.scheme import Quantization
from steelyard.parity.tensors import as_tensor

Changes = Mapping[str, Callable[[Array], Array]]
"""For `weights` or `activations`, a function of their values. It gets the axis that is summed over last."""


class Product:
    """The golden's function, and where its operands are: among its inputs, or in the linear layers of a module."""

    def __init__(self, golden: FunctionRunner, scheme: Quantization) -> None:
        self._golden, self._parameters = golden, list(parameters_of(golden.function))
        self.terms = 0
        """The length of the product's sums, once it has run."""
        self._arguments = by_key(arguments_of(golden.inputs))
        activations = scheme.operands.get("activations")
        module = module_of(golden.function)
        modules = [] if module is None or scheme.input is not None else module.modules()
        self._layers = [layer for layer in modules if isinstance(layer, sys.modules["torch"].nn.Linear)]
        self._axes = {
            "weights": -1,
            "activations": -1 if not activations or activations.axis is None else activations.axis,
        }
        if not self._layers:
            self._places = self._find_operands(scheme.input, activations.input if activations else None)
            self._axes["weights"] = self._summed_axis() if scheme.axis is None else scheme.axis
            for operand, place in self._places.items():
                if not -(count := self._arguments[place].ndim) <= self._axes[operand] < count:
                    raise InputError(f"axis={self._axes[operand]} is not one of the {count} axes of the {operand}")

    def run(self, changes: Changes) -> dict[str, Array]:
        """Return the float outputs of the reference on changed operands."""
        with self._changing_layers(changes):
            function = self._golden.function if self._layers else functools.partial(self._call, changes)
            outputs = dataclasses.replace(self._golden, function=function).forward().outputs
        return {name: as_tensor(value, name) for name, value in outputs.items() if is_inexact(value)}

    def _call(self, changes: Changes, /, *positional: Any, **keywords: Any) -> Any:
        arguments = by_key((positional, keywords))
        for operand, place in self._places.items():
            arguments[place] = self._changed(arguments[place], operand, changes)
        positional, keywords = from_keys(arguments)
        return self._golden.function(*positional, **keywords)

    def _changed(self, tensor: Any, operand: str, changes: Changes) -> Any:
        if operand not in changes or 0 in tensor.shape:
            return tensor
        values, axis = to_numpy(tensor), self._axes[operand]
        self.terms = values.shape[axis]
        with np.errstate(all="ignore"):
            changed = changes[operand](np.moveaxis(values.astype(np.float64), axis, -1))
        return like(np.ascontiguousarray(np.moveaxis(changed, -1, axis), values.dtype), tensor)

    @contextlib.contextmanager
    def _changing_layers(self, changes: Changes) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for layer in self._layers:
                # A new parameter leaves an embedding alone that is tied to the old one.
                undo.callback(setattr, layer, "weight", layer.weight)
                layer.weight = sys.modules["torch"].nn.Parameter(self._changed(layer.weight, "weights", changes))
                undo.enter_context(
                    layer.register_forward_pre_hook(lambda _, given: self._changed(given[0], "activations", changes))
                )
            yield

    def _find_operands(self, weights: int | str | None, activations: int | str | None) -> dict[str, int | str]:
        floats = [place for place in self._in_order() if is_inexact(self._arguments[place])]
        named = {"activations": activations, "weights": weights}
        places = {operand: self._place(given, floats) for operand, given in named.items() if given is not None}
        others = (place for place in floats if place not in places.values())
        for operand in named:
            if operand not in places and (place := next(others, None)) is not None:
                places[operand] = place
        if "weights" not in places:
            raise InputError(
                "quantization= needs the weight: pass it among the inputs as floats, after the activations, or give a "
                "torch module with linear layers as the reference. A kernel whose inputs are already quantised needs "
                "no scheme, since its reference can dequantise them"
            )
        return places

    def _in_order(self) -> list[int | str]:
        """Return the places of the inputs, with keywords in the order in which the reference declares them."""
        declared: list[int | str] = [name for name in self._parameters if name in self._arguments]
        return list(dict.fromkeys([*declared, *self._arguments]))

    def _place(self, given: int | str, floats: list[int | str]) -> int | str:
        names = self._parameters
        place = names.index(given) if given not in self._arguments and given in names else given
        if place not in floats:
            raise InputError(f"input={given!r} is not a float tensor among the inputs; choose from {floats}")
        return place

    def _summed_axis(self) -> int:
        """Return -1 for a weight of shape (outputs, inputs), as a linear layer has, and -2 for one as in `x @ w`."""
        shape = tuple(self._arguments[self._places["weights"]].shape)
        if len(shape) < 2 or shape[-2:] == (1, 1) or 0 in shape:
            return -1
        # One output channel's weights reach only that channel's results, and one input's weights reach all.
        reach = {axis: self._results_reached(axis) for axis in (-1, -2)}
        if reach[-1] != reach[-2]:
            return min(reach, key=reach.__getitem__)
        if "activations" in self._places:
            length = self._arguments[self._places["activations"]].shape[self._axes["activations"]]
            if len(fitting := [axis for axis in (-1, -2) if shape[axis] == length]) == 1:
                return fitting[0]
        raise InputError(
            f"the reference does not show which axis of the weight, of shape {list(shape)}, the product sums over; "
            "give axis=-1 for (outputs, inputs) as in a linear layer, or axis=-2 for (inputs, outputs) as in x @ w. "
            "A scheme describes only matrix products"
        )

    def _results_reached(self, axis: int) -> int:
        """Return how many results become NaN if the weight's first line along this axis does."""
        line = (..., 0, slice(None)) if axis == -1 else (..., 0)

        def spoil(values: Array) -> Array:
            values[line] = np.nan
            return values

        return sum(int(np.isnan(output).sum()) for output in self.run({"weights": spoil}).values())
