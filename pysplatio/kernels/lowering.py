"""Implements the primitives of `simd` for Numba, as LLVM vector IR that suits any CPU's vector width.

Importing this module registers them. `simd` documents what each one computes.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pysplatio.kernels import simd
from pysplatio.kernels.numba_extension import (
    FLOAT_VECTOR,
    I32,
    Emitter,
    emit_broadcast,
    emit_shuffle,
    lanes_type,
    mask_type,
    register_emitter,
    register_lowering,
)
from pysplatio.kernels.simd import LANE_COUNT

I64 = ir.IntType(64)
INT_VECTOR = ir.VectorType(I32, LANE_COUNT)
INT64_VECTOR = ir.VectorType(I64, LANE_COUNT)
FLOAT4_VECTOR = ir.VectorType(ir.FloatType(), 4)
# The parameter type of an array, which is passed to the emitter without a cast.
POINTER = types.CPointer

FMA_CONTRACT_FLAGS = ("contract",)
# The layout of a float32.
MANTISSA_BITS = 23
EXPONENT_BIAS = 127
# The quartic that minimizes the relative error of 2^x on [-1/2, 1/2], highest power first.
EXP2_COEFFICIENTS = (0.00957010, 0.05591786, 0.24024745, 0.69312181, 0.99999926)
# log2(m) = s * polynomial(s * s) for s = (m - 1) / (m + 1), from the Taylor series of atanh. The numerator is 2 / ln 2.
LOG2_COEFFICIENTS = tuple(2.8853900818 / power for power in (9, 7, 5, 3, 1))


def _call_intrinsic(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def _emit_element_pointer(builder: Any, array: Any, offset: Any, pointee_type: Any) -> Any:
    return builder.bitcast(builder.gep(array, [offset]), pointee_type.as_pointer())


def _emit_strided_offset(builder: Any, offset: Any, stride: Any, index: int) -> Any:
    return builder.add(offset, builder.mul(stride, I64(index)))


def _emit_slice(builder: Any, vector: Any, first_lane: int, lane_count: int) -> Any:
    return emit_shuffle(builder, vector, vector, range(first_lane, first_lane + lane_count))


def _emit_concatenation(builder: Any, first: Any, second: Any) -> Any:
    return emit_shuffle(builder, first, second, range(2 * first.type.count))


def _emit_polynomial(builder: Any, coefficients: tuple[float, ...], x: Any) -> Any:
    """Evaluate by Horner's method. `coefficients` begins with the highest power."""
    result = FLOAT_VECTOR(coefficients[0])
    for coefficient in coefficients[1:]:
        product = builder.fmul(result, x, flags=FMA_CONTRACT_FLAGS)
        result = builder.fadd(product, FLOAT_VECTOR(coefficient), flags=FMA_CONTRACT_FLAGS)
    return result


# Operators


def _create_arithmetic_emitter(instruction: str) -> Emitter:
    return lambda builder, x, y: getattr(builder, instruction)(x, y, flags=FMA_CONTRACT_FLAGS)


def _create_comparison_emitter(predicate: str) -> Emitter:
    return lambda builder, x, y: builder.fcmp_ordered(predicate, x, y)


def _register_operators() -> None:
    two_vectors = (lanes_type, lanes_type)
    two_masks = (mask_type, mask_type)
    for name, instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        for function in (getattr(operator, name), getattr(operator, f"i{name}")):
            register_lowering(function, lanes_type, two_vectors, _create_arithmetic_emitter(instruction))
    for name, predicate in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
        register_lowering(getattr(operator, name), mask_type, two_vectors, _create_comparison_emitter(predicate))
    register_lowering(operator.neg, lanes_type, (lanes_type,), ir.IRBuilder.fneg)
    register_lowering(operator.and_, mask_type, two_masks, ir.IRBuilder.and_)
    register_lowering(operator.or_, mask_type, two_masks, ir.IRBuilder.or_)


_register_operators()


# Loads and stores


@register_emitter(simd.offset_pointer, types.CPointer(types.float32), POINTER, types.int64)
def _emit_offset_pointer(builder: Any, array: Any, offset: Any) -> Any:
    return builder.gep(array, [offset])


@register_emitter(simd.load, lanes_type, POINTER, types.int64)
def _emit_load(builder: Any, array: Any, offset: Any) -> Any:
    return builder.load(_emit_element_pointer(builder, array, offset, FLOAT_VECTOR), align=4)


@register_emitter(simd.load_quads, lanes_type, POINTER, types.int64, types.int64)
def _emit_load_quads(builder: Any, array: Any, offset: Any, stride: Any) -> Any:
    quads = []
    for quad_index in range(4):
        quad_offset = _emit_strided_offset(builder, offset, stride, quad_index)
        quads.append(builder.load(_emit_element_pointer(builder, array, quad_offset, FLOAT4_VECTOR), align=4))
    low_half = _emit_concatenation(builder, *quads[:2])
    high_half = _emit_concatenation(builder, *quads[2:])
    return _emit_concatenation(builder, low_half, high_half)


@register_emitter(simd.load_strided, lanes_type, POINTER, types.int64, types.int64)
def _emit_load_strided(builder: Any, array: Any, offset: Any, stride: Any) -> Any:
    result = FLOAT_VECTOR(ir.Undefined)
    for lane in range(LANE_COUNT):
        element = builder.load(builder.gep(array, [_emit_strided_offset(builder, offset, stride, lane)]))
        result = builder.insert_element(result, element, I32(lane))
    return result


@register_emitter(simd.gather_byte, lanes_type, POINTER, lanes_type, types.int32, lanes_type)
def _emit_gather_byte(builder: Any, array: Any, row: Any, stride: Any, column: Any) -> Any:
    row_offsets = builder.mul(builder.fptosi(row, INT_VECTOR), emit_broadcast(builder, stride))
    offsets = builder.add(row_offsets, builder.fptosi(column, INT_VECTOR))
    result = INT_VECTOR(ir.Undefined)
    for lane in map(I32, range(LANE_COUNT)):
        byte = builder.load(builder.gep(array, [builder.extract_element(offsets, lane)]))
        result = builder.insert_element(result, builder.zext(byte, I32), lane)
    return builder.sitofp(result, FLOAT_VECTOR)


@register_emitter(simd.store, types.none, POINTER, types.int64, lanes_type)
def _emit_store(builder: Any, array: Any, offset: Any, value: Any) -> None:
    builder.store(value, _emit_element_pointer(builder, array, offset, value.type), align=4)


@register_emitter(simd.store_int32, types.none, POINTER, types.int64, lanes_type)
def _emit_store_int32(builder: Any, array: Any, offset: Any, value: Any) -> None:
    _emit_store(builder, array, offset, builder.fptosi(value, INT_VECTOR))


@register_emitter(simd.compress_store_indices, types.int64, POINTER, types.int64, mask_type, types.int32)
def _emit_compress_store_indices(builder: Any, array: Any, offset: Any, condition: Any, first_index: Any) -> Any:
    indices = builder.add(emit_broadcast(builder, first_index), INT_VECTOR(list(map(I32, range(LANE_COUNT)))))
    intrinsic_name = f"llvm.experimental.vector.compress.v{LANE_COUNT}i32"
    compressed_indices = _call_intrinsic(builder, intrinsic_name, INT_VECTOR, indices, condition, indices)
    _emit_store(builder, array, offset, compressed_indices)
    selected_count = builder.ctpop(builder.bitcast(condition, ir.IntType(LANE_COUNT)))
    return builder.add(offset, builder.zext(selected_count, I64))


@register_emitter(simd.store_interleaved3, types.none, POINTER, types.int64, lanes_type, lanes_type, lanes_type)
def _emit_store_interleaved3(builder: Any, array: Any, offset: Any, x: Any, y: Any, z: Any) -> None:
    xy = _emit_concatenation(builder, x, y)
    # Both operands of a shuffle must have the same length.
    zz = _emit_concatenation(builder, z, z)
    lane_indices = [component * LANE_COUNT + lane for lane in range(LANE_COUNT) for component in range(3)]
    _emit_store(builder, array, offset, emit_shuffle(builder, xy, zz, lane_indices))


@register_emitter(simd.store_quads, types.none, POINTER, types.int64, types.int64, *[lanes_type] * 4)
def _emit_store_quads(builder: Any, array: Any, offset: Any, stride: Any, x: Any, y: Any, z: Any, w: Any) -> None:
    """Transpose each 4 x 4 block. No shuffle crosses a 128-bit boundary, because those that do are slower."""
    block_starts = range(0, LANE_COUNT, 4)

    def shuffle_blocks(first: Any, second: Any, pattern: tuple[int, ...]) -> Any:
        return emit_shuffle(builder, first, second, [start + index for start in block_starts for index in pattern])

    for i in (0, 2):
        # Interleave lanes i and i + 1 of each block.
        interleave_pattern = (i, LANE_COUNT + i, i + 1, LANE_COUNT + i + 1)
        xy = shuffle_blocks(x, y, interleave_pattern)
        zw = shuffle_blocks(z, w, interleave_pattern)
        for j in (0, 1):
            # Collect x, y, z and w of lane i + j of each block.
            quads = shuffle_blocks(xy, zw, (2 * j, 2 * j + 1, LANE_COUNT + 2 * j, LANE_COUNT + 2 * j + 1))
            for block_start in block_starts:
                quad = _emit_slice(builder, quads, block_start, 4)
                _emit_store(builder, array, _emit_strided_offset(builder, offset, stride, block_start + i + j), quad)


# Elementwise math


@register_emitter(simd.sqrt, lanes_type, lanes_type)
def _emit_sqrt(builder: Any, value: Any) -> Any:
    return _call_intrinsic(builder, f"llvm.sqrt.v{LANE_COUNT}f32", FLOAT_VECTOR, value)


@register_emitter(simd.floor, lanes_type, lanes_type)
def _emit_floor(builder: Any, value: Any) -> Any:
    return _call_intrinsic(builder, f"llvm.floor.v{LANE_COUNT}f32", FLOAT_VECTOR, value)


@register_emitter(simd.minimum, lanes_type, lanes_type, lanes_type)
def _emit_minimum(builder: Any, value: Any, bound: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", value, bound), value, bound)


@register_emitter(simd.maximum, lanes_type, lanes_type, lanes_type)
def _emit_maximum(builder: Any, value: Any, bound: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", value, bound), value, bound)


@register_emitter(simd.exp2, lanes_type, lanes_type)
def _emit_exp2(builder: Any, value: Any) -> Any:
    # Adding 1.5 * 2^23 rounds to an integer and leaves that in the low bits, ready to be shifted into the exponent.
    rounding_bias = FLOAT_VECTOR(1.5 * 2**MANTISSA_BITS)
    biased_integer = builder.fadd(value, rounding_bias)
    fraction = builder.fsub(value, builder.fsub(biased_integer, rounding_bias))
    exponent_bits = builder.shl(builder.bitcast(biased_integer, INT_VECTOR), INT_VECTOR(MANTISSA_BITS))
    fraction_power_bits = builder.bitcast(_emit_polynomial(builder, EXP2_COEFFICIENTS, fraction), INT_VECTOR)
    return builder.bitcast(builder.add(fraction_power_bits, exponent_bits), FLOAT_VECTOR)


@register_emitter(simd.log2, lanes_type, lanes_type)
def _emit_log2(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, INT_VECTOR)
    exponent = builder.sub(builder.ashr(bits, INT_VECTOR(MANTISSA_BITS)), INT_VECTOR(EXPONENT_BIAS))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, INT_VECTOR(MANTISSA_BITS))), FLOAT_VECTOR)
    ratio = builder.fdiv(builder.fsub(mantissa, FLOAT_VECTOR(1.0)), builder.fadd(mantissa, FLOAT_VECTOR(1.0)))
    polynomial = _emit_polynomial(builder, LOG2_COEFFICIENTS, builder.fmul(ratio, ratio))
    return builder.fadd(builder.sitofp(exponent, FLOAT_VECTOR), builder.fmul(ratio, polynomial))


@register_emitter(simd.where, lanes_type, mask_type, lanes_type, lanes_type)
def _emit_where(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(condition, if_true, if_false)


# Reductions


@register_emitter(simd.any_lane, types.boolean, mask_type)
def _emit_any_lane(builder: Any, condition: Any) -> Any:
    return _call_intrinsic(builder, f"llvm.vector.reduce.or.v{LANE_COUNT}i1", ir.IntType(1), condition)


@register_emitter(simd.reduce_sum, types.float32, lanes_type)
def _emit_reduce_sum(builder: Any, value: Any) -> Any:
    for half_length in (8, 4, 2, 1):
        low_half = _emit_slice(builder, value, 0, half_length)
        high_half = _emit_slice(builder, value, half_length, half_length)
        value = builder.fadd(low_half, high_half)
    return builder.extract_element(value, I32(0))


@register_emitter(simd.reduce_sums, lanes_type, types.UniTuple)
def _emit_reduce_sums(builder: Any, values: Any) -> Any:
    """Reduce all the vectors in one tree. Each level adds adjacent lanes, and packs two vectors into one."""
    vectors = cgutils.unpack_tuple(builder, values)
    for _ in range(LANE_COUNT.bit_length() - 1):
        if len(vectors) % 2:
            vectors.append(FLOAT_VECTOR(0.0))
        reduced_vectors = []
        for first, second in zip(vectors[::2], vectors[1::2], strict=True):
            left_terms = emit_shuffle(builder, first, second, range(0, 2 * LANE_COUNT, 2))
            right_terms = emit_shuffle(builder, first, second, range(1, 2 * LANE_COUNT, 2))
            reduced_vectors.append(builder.fadd(left_terms, right_terms))
        vectors = reduced_vectors
    return vectors[0]


# Integer and bit operations


@register_emitter(simd.build_coverage_mask, types.int64, lanes_type)
def _emit_build_coverage_mask(builder: Any, edges: Any) -> Any:
    bits_from_edge = builder.shl(INT_VECTOR(0xFF), builder.fptosi(edges, INT_VECTOR))
    bits_from_start = _emit_slice(builder, bits_from_edge, 0, 8)
    bits_from_stop = _emit_slice(builder, bits_from_edge, 8, 8)
    row_bits = builder.and_(bits_from_start, builder.not_(bits_from_stop))
    return builder.bitcast(builder.trunc(row_bits, ir.VectorType(ir.IntType(8), 8)), I64)


@register_emitter(simd.count_trailing_zeros, types.int64, types.int64)
def _emit_count_trailing_zeros(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.true_bit)


@register_emitter(simd.bit_length, types.int64, types.int64)
def _emit_bit_length(builder: Any, value: Any) -> Any:
    return builder.sub(I64(64), builder.ctlz(value, cgutils.false_bit))


@register_emitter(simd.multiply_accumulate_int64, types.none, POINTER, types.int64, POINTER, types.int64, types.int32)
def _emit_multiply_accumulate_int64(
    builder: Any, accumulators: Any, accumulator_offset: Any, weights: Any, weight_offset: Any, factor: Any
) -> None:
    weight_vector = builder.load(_emit_element_pointer(builder, weights, weight_offset, INT_VECTOR), align=4)
    factor_vector = emit_broadcast(builder, factor)
    products = builder.mul(builder.sext(weight_vector, INT64_VECTOR), builder.sext(factor_vector, INT64_VECTOR))
    totals = builder.load(_emit_element_pointer(builder, accumulators, accumulator_offset, INT64_VECTOR), align=8)
    _emit_store(builder, accumulators, accumulator_offset, builder.add(totals, products))


# Atomics


@register_emitter(simd.atomic_fetch_add, types.int64, POINTER)
def _emit_atomic_fetch_add(builder: Any, counter: Any) -> Any:
    return builder.atomic_rmw("add", counter, I64(1), "monotonic")


@register_emitter(simd.atomic_add, types.none, POINTER, types.int64, types.int64)
def _emit_atomic_add(builder: Any, array: Any, offset: Any, amount: Any) -> None:
    builder.atomic_rmw("add", builder.gep(array, [offset]), amount, "monotonic")


# Raw memory access and prefetching


@register_emitter(simd.copy_bytes, types.none, types.int64, types.int64, types.int64)
def _emit_copy_bytes(builder: Any, source_address: Any, target_address: Any, byte_count: Any) -> None:
    source = builder.inttoptr(source_address, cgutils.voidptr_t)
    target = builder.inttoptr(target_address, cgutils.voidptr_t)
    cgutils.raw_memcpy(builder, target, source, byte_count, 1)


@register_emitter(simd.prefetch, types.none, POINTER, types.int64)
def _emit_prefetch(builder: Any, array: Any, offset: Any) -> None:
    read_access = I32(0)
    all_cache_levels = I32(3)
    data_cache = I32(1)
    pointer = _emit_element_pointer(builder, array, offset, ir.IntType(8))
    _call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read_access, all_cache_levels, data_cache)


@register_emitter(simd.prefetch_address, types.none, types.int64)
def _emit_prefetch_address(builder: Any, address: Any) -> None:
    _emit_prefetch(builder, builder.inttoptr(address, I32.as_pointer()), I64(0))
