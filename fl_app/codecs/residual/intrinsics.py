"""The few machine operations that Numba lacks, as portable LLVM. None checks its bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

SQUARE = 8


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, to: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), to.as_pointer())


@intrinsic
def load_word(_typing: Any, buffer: Any, offset: Any) -> Any:
    """The eight bytes at any offset of a byte array, as an int64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, signature.args[0], args[0], args[1], ir.IntType(64))
        return builder.load(pointer, align=1)

    return types.int64(buffer, types.int64), generate


@intrinsic
def store_word(_typing: Any, buffer: Any, offset: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _address(context, builder, signature.args[0], args[0], args[1], ir.IntType(64))
        builder.store(args[2], pointer, align=1)

    return types.void(buffer, types.int64, types.int64), generate


@intrinsic
def bit_length(_typing: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.sub(ir.IntType(64)(64), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.int64(types.int64), generate


@intrinsic
def as_float(_typing: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.FloatType())

    return types.float32(types.int32), generate


@intrinsic
def as_bits(_typing: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.IntType(32))

    return types.int32(types.float32), generate


@intrinsic
def bit_count(_typing: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), generate


@intrinsic
def transpose_square(
    _typing: Any, source: Any, starts: Any, offset: Any, target: Any, places: Any, shift: Any
) -> Any:
    """Set target[places[j] + shift + i] to source[starts[i] + offset + j], for i, j < 8."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(first: int, number: int) -> Any:
            array_type, table_type, _ = signature.args[first : first + 3]
            array, table, extra = args[first : first + 3]
            index = ir.IntType(64)
            entry = builder.load(
                _address(context, builder, table_type, table, index(number), index)
            )
            vector = ir.VectorType(ir.IntType(32), SQUARE)
            return _address(context, builder, array_type, array, builder.add(entry, extra), vector)

        rows = [builder.load(row(0, number), align=4) for number in range(SQUARE)]
        for step in 1, 2, 4:
            for upper in (number for number in range(SQUARE) if not number & step):
                pair = rows[upper], rows[upper + step]
                for which in 0, step:
                    picks = [(j & ~step | which) + SQUARE * bool(j & step) for j in range(SQUARE)]
                    mask = ir.VectorType(ir.IntType(32), SQUARE)(picks)
                    rows[upper + which] = builder.shuffle_vector(*pair, mask)
        for number, values in enumerate(rows):
            builder.store(values, row(3, number), align=4)

    return types.void(source, starts, types.int64, target, places, types.int64), generate
