"""Machine operations that numba does not spell, for use inside kernels."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import extending, types

_intrinsic: Any = extending.intrinsic


def _high_product(_: Any, a: Any, b: Any) -> Any:
    """The upper 64 bits of the product of two uint64."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(arguments[0], wide), builder.zext(arguments[1], wide))
        return builder.trunc(builder.lshr(product, ir.Constant(wide, 64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), build


def _bits_of(_: Any, value: Any) -> Any:
    """A float64's bits, as uint64."""
    return types.uint64(types.float64), lambda _c, builder, _s, arguments: builder.bitcast(arguments[0], ir.IntType(64))


def _float_of(_: Any, bits: Any) -> Any:
    """The float64 with these bits."""
    return types.float64(types.uint64), lambda _c, builder, _s, arguments: builder.bitcast(
        arguments[0], ir.DoubleType()
    )


def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused wherever the processor can, in vector and scalar code alike."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        function = builder.module.declare_intrinsic("llvm.fmuladd", [double], ir.FunctionType(double, [double] * 3))
        return builder.call(function, arguments)

    return types.float64(types.float64, types.float64, types.float64), build


high_product = _intrinsic(_high_product)
bits_of = _intrinsic(_bits_of)
float_of = _intrinsic(_float_of)
multiply_add = _intrinsic(_multiply_add)
