"""Machine operations that numba does not spell, for use inside kernels: each in LLVM's terms, then in Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from steelyard.utils.jit import operation


def _high_product(_: Any, a: Any, b: Any) -> Any:
    from llvmlite import ir
    from numba import uint64

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(arguments[0], wide), builder.zext(arguments[1], wide))
        return builder.trunc(builder.lshr(product, ir.Constant(wide, 64)), ir.IntType(64))

    return uint64(uint64, uint64), build


@operation(_high_product)
def high_product(a: Any, b: Any) -> Any:
    """The upper 64 bits of the product of two uint64."""
    return np.uint64(int(a) * int(b) >> 64)


def _same_bits(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


def _bits_of(_: Any, value: Any) -> Any:
    from numba import float64, uint64

    return uint64(float64), _same_bits


@operation(_bits_of)
def bits_of(value: Any) -> Any:
    """A float64's bits, as uint64."""
    return np.float64(value).view(np.uint64)


def _float_of(_: Any, bits: Any) -> Any:
    from numba import float64, uint64

    return float64(uint64), _same_bits


@operation(_float_of)
def float_of(bits: Any) -> Any:
    """The float64 with these bits."""
    return np.uint64(bits).view(np.float64)


def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    from llvmlite import ir
    from numba import float64

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        function = builder.module.declare_intrinsic("llvm.fmuladd", [double], ir.FunctionType(double, [double] * 3))
        return builder.call(function, arguments)

    return float64(float64, float64, float64), build


@operation(_multiply_add)
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """a * b + c. Compiled, it is fused wherever the processor can, in vector and scalar code alike."""
    return a * b + c
