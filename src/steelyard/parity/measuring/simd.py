"""Vectors of `LANES` values for the kernels, which LLVM maps to the registers of whichever processor it finds.

The compiler vectorises a plain loop only if it may reorder its sums, and it starts afresh at each short row. With
vectors spelled out, the order of a sum is fixed, and a sum can run on from one row to the next.

Vectors have `+ - * /`, `abs`, comparisons, and `& |` for the masks that comparisons give. A number on the right of an
operator stands for a vector of it. Adding a mask to a vector of integers counts where the mask is set.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

LANES = 8

Function = TypeVar("Function", bound=Callable[..., Any])
Vector = Any
"""A vector, in a kernel's annotations."""

inlined: Callable[[Function], Function] = register_jitable(forceinline=True, error_model="numpy", _nrt=False)
"""Declares a subroutine that is called for each row, and allocates nothing.

numba counts references to every array that a subroutine is given, which costs more than a short row's arithmetic. It
has no public option to leave that out.
"""


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, lanes_of(manager.lookup(vector.dtype).get_value_type()))


register_model(VectorType)(_VectorModel)
_MASK = VectorType(types.boolean)


def lanes_of(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(lanes_of(value.type)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, lanes_of(cgutils.int32_t)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return the arguments, with each number made a vector like the first vector of numbers among them."""
    like = next((kind for kind in signature.args if isinstance(kind, VectorType) and kind != _MASK), _MASK)
    return [
        repeat(builder, context.cast(builder, value, kind, like.dtype)) if isinstance(kind, types.Number) else value
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call one of LLVM's intrinsics, in the form for the last argument's vector type."""
    kind = ir.FunctionType(result, [value.type for value in values])
    name = f"llvm.{name}.v{LANES}{values[-1].type.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, lanes_of(ir.IntType(32 if vector.type.element == ir.FloatType() else 64)))


def _operator(functions: list[Any], emit: Callable[..., Any], result: Any = None) -> None:
    """Give vectors an operator. Its result has the type of the left operand, unless another is given."""

    def result_type(left: Any, right: Any) -> Any:
        return (result or left) if isinstance(left, VectorType) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, values))

    for function in functions:
        type_callable(function)(lambda context: result_type)
        lower_builtin(function, VectorType, types.Any)(lower)


def _add(builder: Any, left: Any, right: Any) -> Any:
    if isinstance(left.type.element, ir.IntType):
        return builder.add(left, builder.zext(right, left.type))
    return builder.fadd(left, right, flags=_FUSED)


def _comparison(symbol: str) -> Callable[..., Any]:
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered  # NaN is unequal to all
    return lambda builder, left, right: compare(builder, symbol, left, right)


_FUSED = ("contract",)  # a product and the sum that takes it may be one instruction
_operator([operator.add, operator.iadd], _add)
_operator([operator.sub], lambda builder, left, right: builder.fsub(left, right, flags=_FUSED))
_operator([operator.mul], lambda builder, left, right: builder.fmul(left, right, flags=_FUSED))
_operator([operator.truediv], ir.IRBuilder.fdiv)
_operator([operator.and_], ir.IRBuilder.and_)
_operator([operator.or_], ir.IRBuilder.or_)
for _function, _symbol in (
    (operator.lt, "<"),
    (operator.gt, ">"),
    (operator.ge, ">="),
    (operator.eq, "=="),
    (operator.ne, "!="),
):
    _operator([_function], _comparison(_symbol), _MASK)
type_callable(abs)(lambda context: lambda vector: vector if isinstance(vector, VectorType) else None)
lower_builtin(abs, VectorType)(lambda context, builder, _, values: _call(builder, "fabs", values[0].type, *values))


def _function_of_vectors(result_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function for kernels of one that emits its instructions. `result_type` takes the arguments' types."""

    def declare(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *_operands(context, builder, signature, values))

        type_callable(emit)(lambda context: result_type)
        lower_builtin(emit, types.VarArg(types.Any))(lower)
        return emit

    return declare


@_function_of_vectors(lambda first, second: first)
def larger(builder: Any, first: Any, second: Any) -> Any:
    """Return the larger in each lane, where at most one is negative. The `abs` of a NaN is larger than any number.

    Such floats are ordered as their bits are, and a processor has more units that compare integers.
    """
    first_bits, second_bits = _bits(builder, first), _bits(builder, second)
    return builder.bitcast(_call(builder, "smax", first_bits.type, first_bits, second_bits), first.type)


@_function_of_vectors(lambda mask, vector: vector)
def only(builder: Any, mask: Any, vector: Any) -> Any:
    """Return the vector where the mask is set, and zero elsewhere."""
    return builder.select(mask, vector, vector.type(None))


@_function_of_vectors(lambda vector: vector)
def binade(builder: Any, vector: Any) -> Any:
    """Return the largest power of two that is no larger than each value's size, or 0 for a subnormal."""
    exponent = _bits(builder, vector.type(float("inf")))
    return builder.bitcast(builder.and_(_bits(builder, vector), exponent), vector.type)


@_function_of_vectors(lambda number, powers: powers)
def over_power_of_two(builder: Any, number: Any, powers: Any) -> Any:
    """Return a number over each power of two, by subtracting exponents. The results must be normal numbers."""
    biased = builder.add(_bits(builder, number), _bits(builder, number.type(1.0)))
    return builder.bitcast(builder.sub(biased, _bits(builder, powers)), powers.type)


@_function_of_vectors(lambda vector, signs: vector)
def with_sign(builder: Any, vector: Any, signs: Any) -> Any:
    """Return positive values with the signs of others."""
    sign = builder.and_(_bits(builder, signs), _bits(builder, signs.type(-0.0)))
    return builder.bitcast(builder.or_(_bits(builder, vector), sign), vector.type)


@_function_of_vectors(lambda vector: vector)
def nearest_integer(builder: Any, vector: Any) -> Any:
    """Round each value to an integer, and a tie to the even one."""
    return _call(builder, "rint", vector.type, vector)


@_function_of_vectors(lambda vector, like: like)
def converted(builder: Any, vector: Any, like: Any) -> Any:
    """Return a vector of floats in the dtype of another."""
    if vector.type == like.type:
        return vector
    return (builder.fpext if vector.type.element == ir.FloatType() else builder.fptrunc)(vector, like.type)


@_function_of_vectors(lambda vector, narrowed: narrowed)
def remainder(builder: Any, vector: Any, narrowed: Any) -> Any:
    """Return what a vector lost when it was `converted` to a narrower dtype, in that dtype."""
    if vector.type == narrowed.type:
        return narrowed.type(None)
    return builder.fptrunc(builder.fsub(vector, builder.fpext(narrowed, vector.type)), narrowed.type)


@_function_of_vectors(lambda mask: types.boolean)
def any_lane(builder: Any, mask: Any) -> Any:
    """Return whether the mask is set anywhere."""
    return _call(builder, "vector.reduce.or", mask.type.element, mask)


@_function_of_vectors(lambda vector: vector.dtype)
def total(builder: Any, vector: Any) -> Any:
    """Return the sum of the lanes, taken in pairs."""
    add = builder.add if isinstance(vector.type.element, ir.IntType) else builder.fadd
    half = LANES // 2
    while half:
        partners = lanes_of(cgutils.int32_t)([lane ^ half for lane in range(LANES)])
        vector, half = add(vector, builder.shuffle_vector(vector, vector, partners)), half // 2
    return builder.extract_element(vector, cgutils.int32_t(0))


@_function_of_vectors(lambda vector: vector.dtype)
def largest(builder: Any, vector: Any) -> Any:
    """Return the largest lane, as `larger` orders them."""
    bits = _bits(builder, vector)
    return builder.bitcast(_call(builder, "vector.reduce.smax", bits.type.element, bits), vector.type.element)


def _repeated(context: Any, number: Any) -> Any:
    return VectorType(number)(number), lambda context, builder, signature, values: repeat(builder, values[0])


repeated: Callable[[Any], Vector] = intrinsic(_repeated)
"""A vector with one number in every lane, in that number's dtype."""
