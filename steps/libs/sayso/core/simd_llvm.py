"""numba typing and lowering of the functions in `simd` to LLVM's portable vector instructions."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from sayso.core import simd

_LLVM_VECTOR = ir.VectorType(ir.FloatType(), simd.SIMD_WIDTH)
_LLVM_INDEX_VECTOR = ir.VectorType(ir.IntType(32), simd.SIMD_WIDTH)
_FASTMATH_FLAGS = ("reassoc", "contract")  # allow reassociation and fused multiply-add


class _SimdVectorType(types.Type):
    pass


@register_model(_SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _SimdVectorType) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_SIMD_VECTOR, _MATRIX_INDEX_TYPES = _SimdVectorType("Lanes"), (types.float32[:, ::1], types.intp, types.intp)


def _is_matrix_index(matrix: Any, row: Any, column: Any) -> bool:
    return (
        bool(matrix == _MATRIX_INDEX_TYPES[0]) and isinstance(row, types.Integer) and isinstance(column, types.Integer)
    )


def _emit_address(context: Any, builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return a vector pointer to `matrix[row, column]`."""
    array = cgutils.create_struct_proxy(_MATRIX_INDEX_TYPES[0])(context, builder, value=matrix)
    offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    return builder.bitcast(builder.gep(array.data, [offset]), _LLVM_VECTOR.as_pointer())


@type_callable(simd.make_zero_vector)
def _infer_zero_vector_type(context: Any) -> Any:
    return lambda: _SIMD_VECTOR


@lower_builtin(simd.make_zero_vector)
def _emit_zero_vector(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _LLVM_VECTOR(None)


@type_callable(simd.load_vector)
def _infer_load_type(context: Any) -> Any:
    return lambda matrix, row, column: (
        _SIMD_VECTOR(*_MATRIX_INDEX_TYPES) if _is_matrix_index(matrix, row, column) else None
    )


@lower_builtin(simd.load_vector, *_MATRIX_INDEX_TYPES)
def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_emit_address(context, builder, *arguments), align=4)


@type_callable(simd.store_vector)
def _infer_store_type(context: Any) -> Any:
    return lambda matrix, row, column, vector: (
        types.void(*_MATRIX_INDEX_TYPES, _SIMD_VECTOR)
        if _is_matrix_index(matrix, row, column) and vector == _SIMD_VECTOR
        else None
    )


@lower_builtin(simd.store_vector, *_MATRIX_INDEX_TYPES, _SIMD_VECTOR)
def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    builder.store(arguments[3], _emit_address(context, builder, *arguments[:3]), align=4)


@type_callable(simd.sum_lanes)
def _infer_sum_type(context: Any) -> Any:
    return lambda vector: types.float32 if vector == _SIMD_VECTOR else None


@lower_builtin(simd.sum_lanes, _SIMD_VECTOR)
def _emit_sum(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _LLVM_VECTOR])
    reduce_intrinsic = builder.module.declare_intrinsic(
        f"llvm.vector.reduce.fadd.v{simd.SIMD_WIDTH}f32", fnty=function_type
    )
    return builder.call(reduce_intrinsic, [ir.FloatType()(-0.0), *arguments], fastmath=_FASTMATH_FLAGS)


def _register_operator(function: Callable[..., Any], instruction: str) -> None:
    """Compile the binary operator `function` to `instruction`, for a vector with a vector or with a scalar."""

    def infer_signature(left: Any, right: Any) -> Any:
        if left == _SIMD_VECTOR and (right == _SIMD_VECTOR or isinstance(right, types.Float | types.Integer)):
            return _SIMD_VECTOR(_SIMD_VECTOR, _SIMD_VECTOR if right == _SIMD_VECTOR else types.float32)
        return None

    type_callable(function)(lambda context: infer_signature)

    @lower_builtin(function, _SIMD_VECTOR, _SIMD_VECTOR)
    @lower_builtin(function, _SIMD_VECTOR, types.float32)
    def emit_operation(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        if signature.args[1] != _SIMD_VECTOR:
            first_lane = builder.insert_element(_LLVM_VECTOR(None), right, _LLVM_INDEX_VECTOR.element(0))
            right = builder.shuffle_vector(first_lane, first_lane, _LLVM_INDEX_VECTOR(None))
        return getattr(builder, instruction)(left, right, flags=_FASTMATH_FLAGS)


_register_operator(operator.add, "fadd")
_register_operator(operator.mul, "fmul")
