"""Vector types for numba, so that compiled Python reads like scalar code and runs on all lanes.

`Lanes` is one number in each lane, and mixes with plain numbers. Comparing gives a `Mask`.
In compiled code `Rows` is a bare pointer, free to pass around: `rows[i]` is row i, `rows[i, lane]`
one number of it, and `rows + i` the rows from i on.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)

from heterocell.engine.arrays import Floats
from heterocell.engine.native.machine import WIDTH, lane_array

Lanes: TypeAlias = Any
Mask: TypeAlias = Any
Rows: TypeAlias = Any


class Buffer:
    """Zeroed rows that reach compiled code as `Rows`."""

    def __init__(self, rows: int | Floats) -> None:
        """Take the number of rows, or a part of an array from `lane_array`."""
        self.array = rows if isinstance(rows, np.ndarray) else lane_array(rows)
        self.address = self.array.ctypes.data


_DOUBLE = ir.DoubleType()
_VECTOR = ir.VectorType(_DOUBLE, WIDTH)


class _Primitive(types.Type):  # type: ignore[misc]
    pass


class _LanesType(_Primitive):
    machine_type = _VECTOR


class _MaskType(_Primitive):
    machine_type = ir.VectorType(ir.IntType(1), WIDTH)


class _RowsType(_Primitive):
    machine_type = _DOUBLE.as_pointer()


_LANES, _MASK, _ROWS = _LanesType("Lanes"), _MaskType("Mask"), _RowsType("Rows")
for _type in (_LanesType, _MaskType, _RowsType):
    register_model(_type)(lambda owner, kind: models.PrimitiveModel(owner, kind, kind.machine_type))


def _unbox_buffer(kind: Any, buffer: Any, call_context: Any) -> Any:
    python = call_context.pyapi
    address = python.object_getattr_string(buffer, "address")
    pointer = call_context.builder.bitcast(python.long_as_voidptr(address), kind.machine_type)
    python.decref(address)
    return NativeValue(pointer)


typeof_impl.register(Buffer)(lambda value, context: _ROWS)
unbox(_RowsType)(_unbox_buffer)

_RESULTS: dict[Any, list[tuple[tuple[Any, ...], Any]]] = {}
Emit = Callable[..., Any]


def _define(function: Any, arguments: tuple[Any, ...], result: Any, emit: Emit) -> None:
    """Teach numba `function` on these argument types. Real numbers arrive spread over the lanes."""
    if function not in _RESULTS:
        _RESULTS[function] = []
        _declare(function, len(arguments))
    _RESULTS[function].append((arguments, result))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        converted = []
        for wanted, given, value in zip(arguments, signature.args, values, strict=True):
            if wanted is types.Number:
                value = _spread(builder, context.cast(builder, value, given, types.float64))
            elif wanted is types.Integer:
                value = context.cast(builder, value, given, types.int64)
            converted.append(value)
        outcome = emit(builder, *converted)
        return context.get_dummy_value() if result is types.none else outcome

    lower_builtin(function, *arguments)(lower)


def _declare(function: Any, arity: int) -> None:
    def result(*given: Any) -> Any:
        fitting = (r for wanted, r in _RESULTS[function] if all(map(isinstance, given, wanted)))
        return next(fitting, None)

    typers = (lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c))
    type_callable(function)(lambda context: typers[arity - 1])


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _address(builder: Any, rows: Any, row: Any, lane: Any = None) -> Any:
    start = builder.gep(rows, [builder.mul(row, row.type(WIDTH))])
    return start if lane is None else builder.gep(start, [lane])


def _vector_address(builder: Any, rows: Any, row: Any) -> Any:
    return builder.bitcast(_address(builder, rows, row), _VECTOR.as_pointer())


def _number_address(builder: Any, rows: Any, index: Any) -> Any:
    return _address(builder, rows, *cgutils.unpack_tuple(builder, index, 2))


def _llvm_function(name: str) -> Emit:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        full_name = f"llvm.{name}.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [x])

    return emit


def _store(builder: Any, rows: Any, row: Any, x: Any) -> None:
    """The fence keeps LLVM from making a masked store, which takes some AMD cores 20 cycles."""
    fenced = _llvm_function("arithmetic.fence")(builder, x)
    builder.store(fenced, _vector_address(builder, rows, row), align=8)


def _only_compiled(name: str) -> Any:
    def stub(*arguments: Any) -> Any:
        raise TypeError(f"{name} works in compiled code only")

    stub.__name__ = stub.__qualname__ = name
    return stub


spread = _only_compiled("spread")
where = _only_compiled("where")
larger = _only_compiled("larger")
smaller = _only_compiled("smaller")
rough_power = _only_compiled("rough_power")
"""x to a power from -1 to 1, within 8%, for x from 1e-30 to 1e30."""
lane_sum = _only_compiled("lane_sum")
lane_bits = _only_compiled("lane_bits")
"""A mask as an integer whose bit i is lane i."""
first_lane = trailing_zeros
"""The lowest lane in such an integer. `bits &= bits - 1` then takes it out."""


def _define_binary(functions: tuple[Any, ...], result: Any, emit: Emit) -> None:
    for function in functions:
        for pair in (
            (_LanesType, _LanesType),
            (_LanesType, types.Number),
            (types.Number, _LanesType),
        ):
            _define(function, pair, result, emit)


def _arithmetic(name: str) -> Emit:
    return lambda builder, x, y: getattr(builder, name)(x, y, flags=("contract",))


def _comparison(sign: str) -> Emit:
    return lambda builder, x, y: builder.fcmp_ordered(sign, x, y)


def _extreme(sign: str) -> Emit:
    """NaN in the first argument is kept, and in the second ignored."""
    return lambda builder, x, y: builder.select(builder.fcmp_ordered(sign, y, x), y, x)


def _rough_power(builder: Any, x: Any, exponent: Any) -> Any:
    """The bits of a number, read as an integer, are nearly linear in its logarithm."""
    single, whole = (ir.VectorType(kind, WIDTH) for kind in (ir.FloatType(), ir.IntType(32)))
    bits = builder.sitofp(builder.bitcast(builder.fptrunc(x, single), whole), single)
    one = single([127.0 * 2**23] * WIDTH)
    scaled = builder.fmul(builder.fsub(bits, one), builder.fptrunc(exponent, single))
    bits = builder.fptosi(builder.fadd(scaled, single([126.955 * 2**23] * WIDTH)), whole)
    return builder.fpext(builder.bitcast(bits, single), _VECTOR)


def _sum(builder: Any, x: Any) -> Any:
    parts = [builder.extract_element(x, ir.IntType(32)(lane)) for lane in range(WIDTH)]
    while len(parts) > 1:
        parts = list(map(builder.fadd, parts[: len(parts) // 2], parts[len(parts) // 2 :]))
    return parts[0]


_define_binary((operator.add, operator.iadd), _LANES, _arithmetic("fadd"))
_define_binary((operator.sub, operator.isub), _LANES, _arithmetic("fsub"))
_define_binary((operator.mul, operator.imul), _LANES, _arithmetic("fmul"))
_define_binary((operator.truediv,), _LANES, _arithmetic("fdiv"))
_define_binary((larger,), _LANES, _extreme(">"))
_define_binary((smaller,), _LANES, _extreme("<"))
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
for _sign, _function in _COMPARISONS.items():
    _define_binary((_function,), _MASK, _comparison(_sign))
for _yes in (_LanesType, types.Number):
    for _no in (_LanesType, types.Number):
        _define(where, (_MaskType, _yes, _no), _LANES, ir.IRBuilder.select)
_define(operator.neg, (_LanesType,), _LANES, ir.IRBuilder.fneg)
_define(abs, (_LanesType,), _LANES, _llvm_function("fabs"))
_define(rough_power, (_LanesType, types.Number), _LANES, _rough_power)
_define(spread, (types.Number,), _LANES, lambda builder, x: x)
_define(lane_sum, (_LanesType,), types.float64, _sum)
_define(operator.and_, (_MaskType, _MaskType), _MASK, ir.IRBuilder.and_)
_define(operator.or_, (_MaskType, _MaskType), _MASK, ir.IRBuilder.or_)
_define(operator.invert, (_MaskType,), _MASK, ir.IRBuilder.not_)
_define(
    lane_bits,
    (_MaskType,),
    types.int64,
    lambda builder, mask: builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(64)),
)
_define(operator.add, (_RowsType, types.Integer), _ROWS, _address)
_define(
    operator.getitem,
    (_RowsType, types.Integer),
    _LANES,
    lambda builder, rows, row: builder.load(_vector_address(builder, rows, row), align=8),
)
_define(
    operator.getitem,
    (_RowsType, types.BaseTuple),
    types.float64,
    lambda builder, rows, index: builder.load(_number_address(builder, rows, index)),
)
_define(operator.setitem, (_RowsType, types.Integer, _LanesType), types.none, _store)
_define(
    operator.setitem,
    (_RowsType, types.BaseTuple, types.Float),
    types.none,
    lambda builder, rows, index, x: builder.store(x, _number_address(builder, rows, index)),
)


def _call(context: Any, address: Any, first: Any, second: Any, result: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [_RowsType.machine_type] * 3)
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.none(types.int64, _ROWS, _ROWS, _ROWS), emit


call = intrinsic(_call)
"""Run the `Kernel` at an address, or a part of a `Procedure`, which ignores `result`."""
