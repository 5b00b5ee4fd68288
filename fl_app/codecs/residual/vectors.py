"""Eight int32 or float32 values at once, as a Numba type with Python's operators.

This is portable LLVM, which becomes AVX2, NEON or plain code. A number stands for eight of itself.
A comparison gives a *mask*, which is -1 where it holds and 0 elsewhere. No bounds are checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Vector = Any

WIDTH = 8
_INT = ir.IntType(32)
_INTS, _FLOATS = ir.VectorType(_INT, WIDTH), ir.VectorType(ir.FloatType(), WIDTH)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"vector of {element}")


INTS, FLOATS = VectorType(types.int32), VectorType(types.float32)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, _INTS if kind == INTS else _FLOATS)


def _kind_of(*operands: Any) -> VectorType | None:
    return next((kind for kind in operands if isinstance(kind, VectorType)), None)


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: VectorType) -> Any:
    """The value as a vector of this kind."""
    if given == kind:
        return value
    number = context.cast(builder, value, given, kind.element)
    first = builder.insert_element(ir.VectorType(number.type, WIDTH)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _define(function: Any, build: Callable[..., Any], is_mask: bool = False) -> None:
    """Let a function of two operands take vectors. `build` gets a builder and both operands."""

    @type_callable(function)
    def typing(_context: Any) -> Any:
        return lambda left, right: (
            _kind_of(left, right) and (INTS if is_mask else _kind_of(left, right))
        )

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _kind_of(*signature.args) or INTS
        pairs = zip(args, signature.args, strict=True)
        result = build(builder, *(_spread(context, builder, *pair, kind) for pair in pairs))
        return builder.sext(result, _INTS) if is_mask else result

    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *pair)(lower)


def _arithmetic(on_ints: str | None, on_floats: str | None = None) -> Callable[..., Any]:
    def build(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, str(on_ints if left.type == _INTS else on_floats))(left, right)

    return build


def _comparison(sign: str) -> Callable[..., Any]:
    def build(builder: Any, left: Any, right: Any) -> Any:
        compare = builder.icmp_signed if left.type == _INTS else builder.fcmp_ordered
        return compare(sign, left, right)

    return build


def _choice(sign: str) -> Callable[..., Any]:
    return lambda builder, *pair: builder.select(_comparison(sign)(builder, *pair), *pair)


def _logical_shift(instruction: str) -> Callable[..., Any]:
    """A shift by 32 or more gives 0, where LLVM's own is undefined."""

    def build(builder: Any, values: Any, counts: Any) -> Any:
        is_within = builder.icmp_unsigned("<", counts, _INTS([32] * WIDTH))
        return builder.select(is_within, getattr(builder, instruction)(values, counts), _INTS(None))

    return build


def shift_right(values: Vector, counts: Vector) -> Vector:
    """Shifts zeros in, while `>>` repeats the sign."""
    raise NotImplementedError


def smaller(left: Vector, right: Vector) -> Vector:
    raise NotImplementedError


def larger(left: Vector, right: Vector) -> Vector:
    raise NotImplementedError


for _name, _build in {
    "add": _arithmetic("add", "fadd"),
    "sub": _arithmetic("sub", "fsub"),
    "mul": _arithmetic("mul", "fmul"),
    "truediv": _arithmetic(None, "fdiv"),
    "and": _arithmetic("and_"),
    "or": _arithmetic("or_"),
    "xor": _arithmetic("xor"),
    "rshift": _arithmetic("ashr"),
    "lshift": _logical_shift("shl"),
}.items():
    _define(getattr(operator, f"__{_name}__"), _build)
    _define(getattr(operator, f"__i{_name}__"), _build)
for _name, _sign in (
    ("eq", "=="),
    ("ne", "!="),
    ("lt", "<"),
    ("le", "<="),
    ("gt", ">"),
    ("ge", ">="),
):
    _define(getattr(operator, _name), _comparison(_sign), is_mask=True)
_define(shift_right, _logical_shift("lshr"))
_define(smaller, _choice("<"))
_define(larger, _choice(">"))


def _unary(result: Any, build: Callable[..., Any]) -> Any:
    """An intrinsic of one vector. `build` gets a builder and that vector."""

    def typed(_typing: Any, values: Any) -> Any:
        return result(values), lambda _context, builder, _signature, args: build(builder, *args)

    return intrinsic(typed)


def _reduction(name: str, *first: Any) -> Callable[..., Any]:
    def build(builder: Any, values: Any) -> Any:
        args = [*first, values]
        signature = ir.FunctionType(values.type.element, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        return builder.call(function, args, fastmath=("reassoc",) if first else ())

    return build


def _mask_bits(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(builder.icmp_signed("<", mask, _INTS(None)), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


# The same bits as the other kind.
as_floats = _unary(FLOATS, lambda builder, values: builder.bitcast(values, _FLOATS))
as_ints = _unary(INTS, lambda builder, values: builder.bitcast(values, _INTS))
# The same numbers as the other kind. Floats are rounded towards zero, and must fit.
to_floats = _unary(FLOATS, lambda builder, values: builder.sitofp(values, _FLOATS))
to_ints = _unary(INTS, lambda builder, values: builder.fptosi(values, _INTS))
# A mask as a number, with a bit for each place.
mask_bits = _unary(types.int64, _mask_bits)
# The sum of floats in any order, so only for the encoder's estimates.
total = _unary(types.float32, _reduction("llvm.vector.reduce.fadd.v8f32", ir.FloatType()(-0.0)))
largest = _unary(types.int32, _reduction("llvm.vector.reduce.smax.v8i32"))


@intrinsic
def filled(_typing: Any, number: Any) -> Any:
    kind = FLOATS if isinstance(number, types.Float) else INTS

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(context, builder, args[0], signature.args[0], kind)

    return kind(number), generate


@intrinsic
def places(_typing: Any) -> Any:
    """The numbers from 0 to 7."""
    return INTS(), lambda *_: _INTS(list(range(WIDTH)))


@intrinsic
def where(_typing: Any, mask: Any, if_set: Any, otherwise: Any) -> Any:
    kind = _kind_of(if_set, otherwise) or INTS

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args[1:], signature.args[1:], strict=True)
        choices = (_spread(context, builder, *pair, kind) for pair in pairs)
        return builder.select(builder.icmp_signed("<", args[0], _INTS(None)), *choices)

    return kind(mask, if_set, otherwise), generate


@intrinsic
def permute(_typing: Any, values: Any, indices: Any) -> Any:
    """`values[indices]`, for indices from 0 to 7."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        result = _INTS(None)
        for place in map(_INT, range(WIDTH)):
            value = builder.extract_element(args[0], builder.extract_element(args[1], place))
            result = builder.insert_element(result, value, place)
        return result

    return INTS(values, indices), generate


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    stored = ir.VectorType(context.get_data_type(array_type.dtype), WIDTH)
    return builder.bitcast(builder.gep(data, [index]), stored.as_pointer())


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """Eight values from a flat index on. Bytes are widened."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values = builder.load(_pointer(context, builder, array, *args), align=1)
        return builder.zext(values, _INTS) if array.dtype == types.uint8 else values

    return (FLOATS if array.dtype == types.float32 else INTS)(array, types.int64), generate


@intrinsic
def store(_typing: Any, array: Any, index: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        stored = args[2]
        if array.dtype == types.uint8:
            stored = builder.trunc(stored, ir.VectorType(ir.IntType(8), WIDTH))
        builder.store(stored, _pointer(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.int64, values), generate
