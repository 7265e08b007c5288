"""SIMD vectors of float64 for Numba kernels. This is the only module that emits LLVM IR.

Numba vectorizes a simple loop itself, but not a short one, one that permutes lanes, or one that
prefetches. LLVM maps these operations onto the processor's vector registers.

``simd_width`` is a tuple whose length, known at compile time, is the number of lanes. Offsets count
elements and are not bounds-checked. In the definitions below each argument is a Numba type, and
the nested ``emit_code`` receives the corresponding LLVM values.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel.manager import DataModelManager
from numba.core.typing.templates import Signature
from numba.extending import models, overload, register_model

from ketfit._core.jit.decorators import Decorator, Kernel

type _Values = Sequence[ir.Value]
type _Emitter = Callable[[BaseContext, ir.IRBuilder, Signature, _Values], ir.Value | None]
type _Intrinsic = tuple[Signature, _Emitter]

# Kernels call an intrinsic without its typing context, which Numba's annotations do not express.
_intrinsic = cast(Decorator, extending.intrinsic)
# These parts of Numba's code generation are not annotated.
_cgutils: Any = cgutils

# The lanes in one cache line, and the ``simd_width`` that selects them.
SIMD_WIDTH = 8
FULL_WIDTH = (0,) * SIMD_WIDTH

_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)


class Vector(types.Type):
    """The Numba type of ``size`` float64 lanes."""

    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__(name=f"ketfit.Vector{size}")

    @property
    def llvm_type(self) -> ir.VectorType:
        return ir.VectorType(ir.DoubleType(), self.size)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type)  # type: ignore[no-untyped-call]


_FULL_VECTOR = Vector(SIMD_WIDTH)


def _create_signature(result: types.Type, *arguments: types.Type) -> Signature:
    return cast(Signature, cast(Kernel, result)(*arguments))


def _unpack_array(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value
) -> Any:
    return cast(Any, context).make_array(array_type)(context, builder, array)


def _emit_address(
    context: BaseContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    values: _Values,
    item_type: ir.Type,
) -> ir.Value:
    """Emit a pointer to an ``item_type`` at flat offset ``values[1]`` of array ``values[0]``."""
    data = _unpack_array(context, builder, array_type, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), item_type.as_pointer())


def _emit_call(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, *arguments: ir.Value, **flags: object
) -> ir.Value:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(
        builder.module.declare_intrinsic(name, (), function_type), arguments, **flags
    )


def _emit_broadcast(builder: ir.IRBuilder, value: ir.Value, size: int) -> ir.Value:
    vector = builder.insert_element(ir.VectorType(value.type, size)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, size)(None))


def _emit_prefetch(builder: ir.IRBuilder, address: ir.Value, locality: int) -> None:
    _emit_call(
        builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(locality), _INT32(1)
    )


@_intrinsic
def load_vector(
    _: object, array: types.Array, offset: types.Integer, simd_width: types.UniTuple
) -> _Intrinsic:
    """Return ``array.flat[offset : offset + len(simd_width)]``."""
    vector = Vector(len(simd_width))

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: _Values
    ) -> ir.Value:
        address = _emit_address(context, builder, array, values, vector.llvm_type)
        return builder.load(address, align=8)

    return _create_signature(vector, array, types.intp, simd_width), emit_code


@_intrinsic
def store_vector(
    _: object, array: types.Array, offset: types.Integer, vector: Vector
) -> _Intrinsic:
    """Write ``vector`` to ``array.flat[offset:]``."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: _Values
    ) -> None:
        address = _emit_address(context, builder, array, values, vector.llvm_type)
        builder.store(values[2], address, align=8)

    return _create_signature(types.void, array, types.intp, vector), emit_code


@_intrinsic
def prefetch_element(_: object, array: types.Array, offset: types.Integer) -> _Intrinsic:
    """Start loading ``array.flat[offset]`` into the cache. This is safe at any offset."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: _Values
    ) -> None:
        _emit_prefetch(builder, _emit_address(context, builder, array, values, ir.IntType(8)), 2)

    return _create_signature(types.void, array, types.intp), emit_code


@_intrinsic
def broadcast_scalar(_: object, scalar: types.Number, simd_width: types.UniTuple) -> _Intrinsic:
    """Return a vector with ``scalar`` in every lane."""

    def emit_code(
        _: BaseContext, builder: ir.IRBuilder, __: Signature, values: _Values
    ) -> ir.Value:
        return _emit_broadcast(builder, values[0], len(simd_width))

    return _create_signature(Vector(len(simd_width)), types.float64, simd_width), emit_code


@_intrinsic
def reduce_sum(_: object, vector: Vector) -> _Intrinsic:
    """Return the sum of the lanes, in any order."""

    def emit_code(
        _: BaseContext, builder: ir.IRBuilder, __: Signature, values: _Values
    ) -> ir.Value:
        name = f"llvm.vector.reduce.fadd.v{vector.size}f64"
        double = ir.DoubleType()
        return _emit_call(builder, name, double, double(-0.0), values[0], fastmath=("reassoc",))

    return _create_signature(types.float64, vector), emit_code


@_intrinsic
def swap_lanes(_: object, vector: Vector, stride: types.Integer) -> _Intrinsic:
    """Move lane ``i XOR stride`` to lane ``i``. ``stride`` is a power of two below the width."""

    def emit_code(
        _: BaseContext, builder: ir.IRBuilder, __: Signature, values: _Values
    ) -> ir.Value:
        result, stride_value = values
        index_type = ir.VectorType(_INT32, vector.size)
        for bit in (1 << power for power in range(vector.size.bit_length() - 1)):
            permutation = index_type([lane ^ bit for lane in range(vector.size)])
            swapped = builder.shuffle_vector(values[0], values[0], permutation)
            matches = builder.icmp_signed("==", stride_value, stride_value.type(bit))
            result = builder.select(matches, swapped, result)
        return result

    return _create_signature(vector, vector, types.intp), emit_code


@_intrinsic
def exchange_lanes(_: object, left: Vector, right: Vector, stride: types.Integer) -> _Intrinsic:
    """Swap lane ``i + stride`` of ``left`` with lane ``i`` of ``right``, where ``i & stride`` is 0.

    ``stride`` is a power of two below the width. Doing so for each one transposes a square tile.
    """
    result_type = types.UniTuple(left, 2)  # type: ignore[no-untyped-call]

    def emit_code(
        _: BaseContext, builder: ir.IRBuilder, __: Signature, values: _Values
    ) -> ir.Value:
        *results, stride_value = values
        index_type = ir.VectorType(_INT32, left.size)
        for bit in (1 << power for power in range(left.size.bit_length() - 1)):
            matches = builder.icmp_signed("==", stride_value, stride_value.type(bit))
            sources = [lane + (left.size - bit) * bool(lane & bit) for lane in range(left.size)]
            for index, shift in enumerate((0, bit)):
                permutation = index_type([source + shift for source in sources])
                shuffled = builder.shuffle_vector(values[0], values[1], permutation)
                results[index] = builder.select(matches, shuffled, results[index])
        return _cgutils.pack_array(builder, results)

    return _create_signature(result_type, left, right, types.intp), emit_code


@_intrinsic
def select_maximum(_: object, left: Vector, right: Vector) -> _Intrinsic:
    """Return the lane-wise maximum."""

    def emit_code(
        _: BaseContext, builder: ir.IRBuilder, __: Signature, values: _Values
    ) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return _create_signature(left, left, right), emit_code


@_intrinsic
def clip_vector(_: object, vector: Vector, low: Vector, high: Vector) -> _Intrinsic:
    """Clip each lane to [``low``, ``high``]. NaN becomes ``low``."""

    def emit_code(
        _: BaseContext, builder: ir.IRBuilder, __: Signature, values: _Values
    ) -> ir.Value:
        value, minimum, maximum = values
        value = builder.select(builder.fcmp_ordered(">", value, minimum), value, minimum)
        return builder.select(builder.fcmp_ordered("<", value, maximum), value, maximum)

    return _create_signature(vector, vector, low, high), emit_code


def _overload_operator(python_operator: Kernel, instruction: str) -> None:
    @_intrinsic
    def apply_operator(_: object, left: Vector, right: Vector) -> _Intrinsic:
        def emit_code(
            _: BaseContext, builder: ir.IRBuilder, __: Signature, values: _Values
        ) -> ir.Value:
            return getattr(builder, instruction)(*values, flags=("contract",))

        return _create_signature(left, left, right), emit_code

    def select_implementation(left: types.Type, right: types.Type) -> Kernel | None:
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply_operator(left, right)
        return None

    overload(python_operator, strict=False)(select_implementation)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.iadd, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")


def _emit_row_access(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, values: _Values
) -> tuple[ir.VectorType, ir.Value, ir.Value, ir.Value]:
    """Return, for ``array[row, column:]``, the stored vector type, the address, whether a full
    vector is in bounds, and the mask of the lanes that are.
    """
    array = _unpack_array(context, builder, array_type, values[0])
    row_start = _cgutils.get_item_pointer(
        context, builder, array_type, array, [values[1], _INT64(0)]
    )
    n_remaining = builder.sub(builder.extract_value(array.shape, 1), values[2])
    lane_indices = ir.VectorType(_INT64, SIMD_WIDTH)([*range(SIMD_WIDTH)])
    stored_type = ir.VectorType(cast(Any, context).get_data_type(array_type.dtype), SIMD_WIDTH)
    return (
        stored_type,
        builder.bitcast(builder.gep(row_start, [values[2]]), stored_type.as_pointer()),
        builder.icmp_signed(">=", n_remaining, _INT64(SIMD_WIDTH)),
        builder.icmp_signed("<", lane_indices, _emit_broadcast(builder, n_remaining, SIMD_WIDTH)),
    )


@_intrinsic
def load_row(
    _: object, array: types.Array, row: types.Integer, column: types.Integer
) -> _Intrinsic:
    """Return ``array[row, column : column + SIMD_WIDTH]`` as float64, padded with zeros.

    ``array`` may have any numeric dtype. Its rows must be contiguous.
    """

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: _Values
    ) -> ir.Value:
        stored_type, address, in_bounds, mask = _emit_row_access(context, builder, array, values)
        slot = _cgutils.alloca_once(builder, stored_type)
        with builder.if_else(in_bounds, likely=True) as (full_branch, masked_branch):
            with full_branch:
                builder.store(builder.load(address, align=1, typ=stored_type), slot)
            with masked_branch:
                name = f"llvm.masked.load.v{SIMD_WIDTH}{stored_type.element.intrinsic_name}.p0"
                arguments = [address, _INT32(1), mask, stored_type(None)]
                builder.store(_emit_call(builder, name, stored_type, *arguments), slot)
        if isinstance(array.dtype, types.Float):
            return builder.fpext(builder.load(slot), _FULL_VECTOR.llvm_type)
        convert = builder.sitofp if getattr(array.dtype, "signed", False) else builder.uitofp
        return convert(builder.load(slot), _FULL_VECTOR.llvm_type)

    return _create_signature(_FULL_VECTOR, array, types.int64, types.int64), emit_code


@_intrinsic
def store_row(
    _: object, array: types.Array, row: types.Integer, column: types.Integer, vector: Vector
) -> _Intrinsic:
    """Invert :func:`load_row`, for an array of floats."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: _Values
    ) -> None:
        stored_type, address, in_bounds, mask = _emit_row_access(context, builder, array, values)
        converted = builder.fptrunc(values[3], stored_type)
        with builder.if_else(in_bounds, likely=True) as (full_branch, masked_branch):
            with full_branch:
                builder.store(converted, address, align=1)
            with masked_branch:
                name = f"llvm.masked.store.v{SIMD_WIDTH}{stored_type.element.intrinsic_name}.p0"
                _emit_call(builder, name, ir.VoidType(), converted, address, _INT32(1), mask)

    return _create_signature(types.void, array, types.int64, types.int64, _FULL_VECTOR), emit_code


@_intrinsic
def prefetch_row(
    _: object, array: types.Array, row: types.Integer, column: types.Integer
) -> _Intrinsic:
    """Start loading ``array[row, column]`` into the cache. This is safe at any index."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: _Values
    ) -> None:
        view = _unpack_array(context, builder, array, values[0])
        address = builder.ptrtoint(view.data, _INT64)
        for axis in (0, 1):
            byte_offset = builder.mul(values[1 + axis], builder.extract_value(view.strides, axis))
            address = builder.add(address, byte_offset)
        _emit_prefetch(builder, builder.inttoptr(address, cgutils.voidptr_t), 3)

    return _create_signature(types.void, array, types.int64, types.int64), emit_code
