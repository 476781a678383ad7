"""Explicit vector registers for kernels.

LLVM will not hold a block of accumulators in registers for a plain Numba loop. Values of the
`Vector` type do stay there. They are as wide as the registers of the CPU that Numba compiles
for, support `+ - * /` and comparisons lane by lane, and exist only inside kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
VECTOR_BYTES = 64 if "+avx512f" in CPU_FEATURES else 32 if "+avx2" in CPU_FEATURES else 16
"""Divide by an array's `itemsize` for the number of lanes."""

FLOAT32_LANES = VECTOR_BYTES // 4
FLOAT64_LANES = VECTOR_BYTES // 8

WIDE_LANES = 32
"""The lanes of a wide vector, which spans several registers and so hides their latency."""

_INDEX = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    """Numba's type for one register of `lanes` values, or for a comparison's mask."""

    def __init__(self, element: Any, lanes: int = 0) -> None:
        self.element = element
        self.lanes = lanes or VECTOR_BYTES * 8 // element.bitwidth
        super().__init__(f"Vector({element}x{self.lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


register_model(Vector)(_VectorModel)


def instruction(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function that kernels can call; `typer` returns its signature and emitter."""
    declared: Callable[..., Any] = intrinsic(typer)
    return declared


def _call_llvm(builder: Any, name: str, operands: Any) -> Any:
    """Call the LLVM intrinsic `name`, whose operands and result share one vector type."""
    vector = operands[0].type
    signature = ir.FunctionType(vector, [vector] * len(operands))
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, full_name), operands
    )


def _pointer(context: Any, builder: Any, array: Any, operands: Any, lanes: int = 0) -> Any:
    first = context.make_array(array)(context, builder, operands[0]).data
    register = context.get_value_type(Vector(array.dtype, lanes))
    return builder.bitcast(builder.gep(first, [operands[1]]), register.as_pointer())


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(_INDEX, len(lanes))(lanes))


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    seed = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _INDEX(0))
    return _shuffle(builder, seed, [0] * lanes)


def _loader(lanes: int = 0) -> Callable[..., Any]:
    def typer(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, operands: Any) -> Any:
            return builder.load(_pointer(context, builder, array, operands, lanes), align=1)

        return Vector(array.dtype, lanes)(array, types.intp), emit

    return instruction(typer)


def _splatter(lanes: int = 0) -> Callable[..., Any]:
    def typer(_: Any, scalar: Any) -> Any:
        vector = Vector(types.unliteral(scalar), lanes)

        def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
            return _broadcast(builder, operands[0], vector.lanes)

        return vector(vector.element), emit

    return instruction(typer)


load = _loader()
"""`load(array, index)` reads a vector of a contiguous array from a flat index, unchecked."""

splat = _splatter()
"""`splat(scalar)` is a vector with `scalar` in every lane."""

load_wide = _loader(WIDE_LANES)
splat_wide = _splatter(WIDE_LANES)


@instruction
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector to a contiguous array, starting at a flat index. Bounds are not checked."""

    def emit(context: Any, builder: Any, _: Any, operands: Any) -> None:
        builder.store(operands[2], _pointer(context, builder, array, operands, lanes), align=1)

    lanes = value.lanes
    return types.none(array, types.intp, Vector(array.dtype, lanes)), emit


@instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring the value at a flat index into the cache. Any index is safe."""

    def emit(context: Any, builder: Any, _: Any, operands: Any) -> None:
        address = builder.bitcast(_pointer(context, builder, array, operands), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.none(array, types.intp), emit


@instruction
def add_common_bits(_: Any, total: Any, a: Any, b: Any) -> Any:
    """`total` plus the number of bits set in both `a` and `b`, all in float64 lanes.

    `total` must lie from 2**52 to 2**53, where a float's last bit is worth 1, so that the count
    is added with no conversion.
    """

    def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), total.lanes)
        counted, left, right = (builder.bitcast(operand, words) for operand in operands)
        common = _call_llvm(builder, "ctpop", [builder.and_(left, right)])
        return builder.bitcast(builder.add(counted, common), operands[0].type)

    return total(total, total, total), emit


@instruction
def select(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Per lane, `chosen` where the mask holds and `otherwise` elsewhere."""
    return chosen(mask, chosen, chosen), lambda _, builder, __, operands: builder.select(*operands)


@instruction
def mask_bits(_: Any, mask: Any) -> Any:
    """A comparison's mask as an integer, lane 0 in the lowest bit."""

    def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        return builder.zext(builder.bitcast(operands[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@instruction
def first_lane(_: Any, value: Any) -> Any:
    """The scalar in a vector's first lane."""

    def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        return builder.extract_element(operands[0], _INDEX(0))

    return value.element(value), emit


@instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set in an integer other than zero."""

    def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        return builder.cttz(operands[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@instruction
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the CPU has it."""
    return a(a, a, a), lambda _, builder, __, operands: _call_llvm(builder, "fmuladd", operands)


@instruction
def load_splat(_: Any, array: Any, index: Any) -> Any:
    """A vector with the value at a flat index in every lane. Bounds are not checked."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        first = context.make_array(array)(context, builder, operands[0]).data
        return _broadcast(builder, builder.load(builder.gep(first, [operands[1]])), vector.lanes)

    return vector(array, types.intp), emit


def _conversion(element: Any) -> Callable[..., Any]:
    def typer(_: Any, value: Any) -> Any:
        vector = Vector(element, value.lanes)

        def emit(context: Any, builder: Any, _: Any, operands: Any) -> Any:
            convert = builder.fpext if element == types.float64 else builder.fptrunc
            return convert(operands[0], context.get_value_type(vector))

        return vector(value), emit

    return instruction(typer)


# For mixing precisions: read as many values as one register of the target type holds, whatever
# the array's own type, and convert them.
load_for_float32 = _loader(FLOAT32_LANES)
load_for_float64 = _loader(FLOAT64_LANES)
to_float32 = _conversion(types.float32)
to_float64 = _conversion(types.float64)


def _words(builder: Any, scalar: Any, lanes: int) -> Any:
    return _broadcast(builder, builder.trunc(scalar, _INDEX), lanes)


@instruction
def tag(_: Any, value: Any, mask: Any, number: Any) -> Any:
    """Replace the bits under `mask` by `number` in every lane of a float32 vector.

    A number kept in the lowest bits rides through `minimum` and `maximum` at no cost.
    """

    def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        keep = _words(builder, builder.not_(operands[1]), value.lanes)
        kept = builder.and_(builder.bitcast(operands[0], keep.type), keep)
        tagged = builder.or_(kept, _words(builder, operands[2], value.lanes))
        return builder.bitcast(tagged, operands[0].type)

    return value(value, types.int64, types.int64), emit


@instruction
def read_tag(_: Any, value: Any, mask: Any) -> Any:
    """The number that `tag` left in each lane, as float32."""

    def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        keep = _words(builder, operands[1], value.lanes)
        number = builder.and_(builder.bitcast(operands[0], keep.type), keep)
        return builder.sitofp(number, operands[0].type)

    return value(value, types.int64), emit


@instruction
def transpose(_: Any, array: Any, index: Any, stride: Any) -> Any:
    """Transpose in place the square of vectors that start at `index`, `stride` values apart."""
    lanes = Vector(array.dtype).lanes

    def emit(context: Any, builder: Any, _: Any, operands: Any) -> None:
        owner, first, step = operands
        starts = [builder.add(first, builder.mul(step, step.type(row))) for row in range(lanes)]
        places = [_pointer(context, builder, array, (owner, start)) for start in starts]
        rows = [builder.load(place, align=1) for place in places]
        order = ir.VectorType(_INDEX, lanes)
        for span in (1 << bit for bit in range(lanes.bit_length() - 1)):
            low = [lanes + lane - span if lane & span else lane for lane in range(lanes)]
            high = [lanes + lane if lane & span else lane + span for lane in range(lanes)]
            for row in (row for row in range(lanes) if not row & span):
                pair = rows[row], rows[row + span]
                rows[row] = builder.shuffle_vector(*pair, order(low))
                rows[row + span] = builder.shuffle_vector(*pair, order(high))
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=1)

    return types.none(array, types.intp, types.intp), emit


_INTEGERS_FROM = 2.0**52  # From here to twice this, a float64's last bit is worth 1.


@instruction
def nearest_exponent(_: Any, value: Any) -> Any:
    """The base-2 logarithm of float64 lanes, rounded to a whole number; −1023 for zero."""

    def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        floats, words = operands[0].type, ir.VectorType(ir.IntType(64), value.lanes)
        raised = builder.bitcast(builder.fmul(operands[0], floats([2**0.5] * value.lanes)), words)
        base = builder.bitcast(floats([_INTEGERS_FROM] * value.lanes), words)
        biased = builder.or_(builder.lshr(raised, words([52] * value.lanes)), base)
        bias = floats([_INTEGERS_FROM + 1023] * value.lanes)
        return builder.fsub(builder.bitcast(biased, floats), bias)

    return value(value), emit


@instruction
def two_to(_: Any, value: Any) -> Any:
    """2 to the power of float64 lanes that hold whole numbers from −1022 to 1023."""

    def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        floats, words = operands[0].type, ir.VectorType(ir.IntType(64), value.lanes)
        biased = builder.fadd(operands[0], floats([_INTEGERS_FROM + 1023] * value.lanes))
        shifted = builder.shl(builder.bitcast(biased, words), words([52] * value.lanes))
        return builder.bitcast(shifted, floats)

    return value(value), emit


def _lanewise(name: str) -> Callable[..., Any]:
    def typer(_: Any, value: Any) -> Any:
        return value(value), lambda _, builder, __, operands: _call_llvm(builder, name, operands)

    return instruction(typer)


def _binary(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def typer(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda _, builder, __, operands: combine(builder, *operands)

    return instruction(typer)


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def typer(_: Any, vector: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
            value = operands[0]
            while (half := value.type.count // 2) > 0:
                low = _shuffle(builder, value, list(range(half)))
                value = combine(builder, low, _shuffle(builder, value, list(range(half, 2 * half))))
            return builder.extract_element(value, _INDEX(0))

        return vector.element(vector), emit

    return instruction(typer)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _by_bits(sign: str) -> Callable[..., Any]:
    def choose(builder: Any, a: Any, b: Any) -> Any:
        words = ir.VectorType(_INDEX, a.type.count)
        first, second = builder.bitcast(a, words), builder.bitcast(b, words)
        chosen = builder.select(builder.icmp_signed(sign, first, second), first, second)
        return builder.bitcast(chosen, a.type)

    return _binary(choose)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


absolute = _lanewise("fabs")
sqrt = _lanewise("sqrt")
minimum = _binary(_lesser)
maximum = _binary(_greater)
# Compare float32 lanes as integers, which leaves the multipliers free. Negative values come
# first, but in reverse order.
minimum_by_bits = _by_bits("<")
maximum_by_bits = _by_bits(">")
lane_sum = _across_lanes(ir.IRBuilder.fadd)
lane_min = _across_lanes(_lesser)
lane_max = _across_lanes(_greater)


def _define_operator(symbol: Callable[..., Any], combine: Any, is_mask: bool = False) -> None:
    def typer(a: Any, b: Any) -> Any:
        if not isinstance(a, Vector) or a != b:
            return None
        return Vector(types.boolean, a.lanes) if is_mask else a

    type_callable(symbol)(lambda _: typer)
    lower_builtin(symbol, Vector, Vector)(
        lambda _, builder, __, operands: combine(builder, *operands)
    )


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.lt, _comparison("<"), is_mask=True)
_define_operator(operator.le, _comparison("<="), is_mask=True)
_define_operator(operator.gt, _comparison(">"), is_mask=True)
_define_operator(operator.eq, _comparison("=="), is_mask=True)
