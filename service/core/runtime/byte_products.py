"""Vector instructions that multiply bytes, four times as many at once as float32 values.

They extend `simd`. A word is an int32 lane that holds four bytes, or two 16-bit sums.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from service.core.runtime.simd import CPU_FEATURES, VECTOR_BYTES, Vector, instruction

_FEATURE, _MULTIPLY_BYTES, _MULTIPLY_HALVES = {
    16: ("+ssse3", "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    32: ("+avx2", "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    64: ("+avx512bw", "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
}[VECTOR_BYTES]
_BYTES, _HALVES, _WORDS = (
    ir.VectorType(ir.IntType(8 * size), VECTOR_BYTES // size) for size in (1, 2, 4)
)

AVAILABLE = _FEATURE in CPU_FEATURES
"""Whether the CPU has them. No kernel that uses them may be called otherwise."""


def _multiply_pairs(builder: Any, name: str, narrow: Any, wide: Any, operands: Any) -> Any:
    """Multiply `narrow` lanes, and add neighbouring products into `wide` ones."""
    signature = ir.FunctionType(wide, [narrow, narrow])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}")
    return builder.call(function, [builder.bitcast(operand, narrow) for operand in operands])


@instruction
def add_products(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add the products of each word's first two bytes to one sum, and of the last two to the other.

    Two products together must fit in 16 bits. The sums wrap around.
    """

    def emit(_: Any, builder: Any, __: Any, operands: Any) -> Any:
        pairs = _multiply_pairs(builder, _MULTIPLY_BYTES, _BYTES, _HALVES, operands[1:])
        return builder.bitcast(builder.add(builder.bitcast(operands[0], _HALVES), pairs), _WORDS)

    return sums(sums, sums, sums), emit


@instruction
def total(_: Any, sums: Any) -> Any:
    """Each word's two signed sums together, as float32."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        ones = _HALVES([1] * _HALVES.count)
        both = _multiply_pairs(builder, _MULTIPLY_HALVES, _HALVES, _WORDS, (operands[0], ones))
        return builder.sitofp(both, context.get_value_type(signature.return_type))

    return Vector(types.float32)(sums), emit


@instruction
def low_bytes(_: Any, value: Any) -> Any:
    """The lowest eight bits of each float32 lane."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        words = builder.bitcast(operands[0], _WORDS)
        return builder.trunc(words, context.get_value_type(signature.return_type))

    return Vector(types.uint8, value.lanes)(value), emit
