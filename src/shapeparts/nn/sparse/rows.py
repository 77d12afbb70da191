"""A Numba type for a row of 16 float32 values in vector registers, and its operations.

Numba does not vectorize such short loops reliably. It also invalidates a cached kernel only when the kernel's own file
changes, so clear its cache after editing this one.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from shapeparts.nn.vector_ir import FLOAT32, FLOAT32_BYTES, INT64, VectorEmitter

ROW_WIDTH = 16  # one cache line
_ROW_VECTOR = ir.VectorType(FLOAT32, ROW_WIDTH)


class _RowType(types.Type):
    pass


_row_type = _RowType("float32x16")
register_model(_RowType)(lambda manager, row_type: models.PrimitiveModel(manager, row_type, _ROW_VECTOR))


def allocate_rows(*shape: int) -> np.ndarray:
    """Return an uninitialized float32 array that starts at a cache line, which NumPy's own arrays may not."""
    size = math.prod(shape)
    buffer = np.empty(size + ROW_WIDTH, np.float32)
    start = -buffer.__array_interface__["data"][0] // FLOAT32_BYTES % ROW_WIDTH
    return buffer[start : start + size].reshape(shape)


def get_row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row_index: Any) -> Any:
    """Emit the address of a row of a contiguous float32 `array`, whatever its shape."""
    data = context.make_array(array_type)(context, builder, array).data
    return VectorEmitter(builder).advance_pointer(data, builder.mul(row_index, INT64(ROW_WIDTH)))


@intrinsic
def load_row(typing_context: Any, array: Any, row_index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = get_row_pointer(context, builder, array, *arguments)
        return VectorEmitter(builder).load_vector(pointer, ROW_WIDTH)

    return _row_type(array, types.int64), generate_code


@intrinsic
def store_row(typing_context: Any, array: Any, row_index: Any, row: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        VectorEmitter(builder).store_vector(arguments[2], get_row_pointer(context, builder, array, *arguments[:2]))

    return types.void(array, types.int64, row), generate_code


@intrinsic
def create_zero_row(typing_context: Any) -> Any:
    return _row_type(), lambda *_: ir.Constant(_ROW_VECTOR, None)


@intrinsic
def add_rows(typing_context: Any, first: Any, second: Any) -> Any:
    return _row_type(first, second), lambda context, builder, signature, arguments: builder.fadd(*arguments)


@intrinsic
def multiply_rows(typing_context: Any, first: Any, second: Any) -> Any:
    return _row_type(first, second), lambda context, builder, signature, arguments: builder.fmul(*arguments)


@intrinsic
def select_greater(typing_context: Any, left: Any, right: Any, if_greater: Any, otherwise: Any) -> Any:
    """Return `np.where(left > right, if_greater, otherwise)`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _row_type(left, right, if_greater, otherwise), generate_code
