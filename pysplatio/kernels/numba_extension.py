"""Adds the SIMD vector types to Numba's type system, and registers LLVM IR emitters as function implementations."""

from collections.abc import Callable, Iterable
from inspect import Parameter, Signature
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from pysplatio.kernels.simd import LANE_COUNT

I32 = ir.IntType(32)
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
MASK_VECTOR = ir.VectorType(ir.IntType(1), LANE_COUNT)

# Called as `emit(builder, *arguments)` with an `ir.IRBuilder` and LLVM values. It returns the result's LLVM value.
Emitter = Callable[..., Any]


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of an LLVM vector."""

    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells Numba to represent a `VectorType` as one LLVM value."""

    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


lanes_type = VectorType("lanes", FLOAT_VECTOR)
mask_type = VectorType("mask", MASK_VECTOR)


def emit_shuffle(builder: Any, first: Any, second: Any, lane_indices: Iterable[int]) -> Any:
    """Emit a vector of the selected lanes. `lane_indices` index the concatenation of `first` and `second`."""
    indices = list(lane_indices)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(indices)), indices))


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector that has `scalar` in every lane."""
    vector = builder.insert_element(ir.VectorType(scalar.type, LANE_COUNT)(ir.Undefined), scalar, I32(0))
    return emit_shuffle(builder, vector, vector, [0] * LANE_COUNT)


def register_lowering(function: Any, result_type: Any, parameter_types: tuple[Any, ...], emit: Emitter) -> None:
    """Make Numba compile each call of `function` by calling `emit`.

    Args:
        function: A primitive from `simd`, or a function from `operator`. An operator is overloaded only where an
            operand is a vector.
        result_type: The Numba type of the result, or `types.none`.
        parameter_types: For each parameter, the Numba type to which a scalar argument is cast; `lanes_type` also
            broadcasts it. Other arguments are passed unchanged, so the entry for a pointer or a tuple is ignored.
        emit: Emits the LLVM IR of one call.
    """
    parameter_count = len(parameter_types)
    is_operator = function.__module__ == "_operator"

    def infer_result_type(*argument_types: Any) -> Any:
        has_vector_argument = any(isinstance(argument_type, VectorType) for argument_type in argument_types)
        return result_type if has_vector_argument or not is_operator else None

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cast_arguments = [
            _cast_argument(context, builder, argument, argument_type, parameter_type)
            for argument, argument_type, parameter_type in zip(arguments, signature.args, parameter_types, strict=True)
        ]
        result = emit(builder, *cast_arguments)
        return context.get_dummy_value() if result_type is types.none else result

    # Numba inspects this function's signature, which therefore cannot be variadic.
    parameters = [Parameter(f"x{index}", Parameter.POSITIONAL_OR_KEYWORD) for index in range(parameter_count)]
    infer_result_type.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    type_callable(function)(lambda context: infer_result_type)

    overloads: list[tuple[Any, ...]]
    if not is_operator:
        overloads = [(types.Any,) * parameter_count]
    elif parameter_count == 1:
        overloads = [(VectorType,)]
    else:
        overloads = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    for overload in overloads:
        lower_builtin(function, *overload)(lower_call)


def register_emitter(function: Any, result_type: Any, *parameter_types: Any) -> Callable[[Emitter], Emitter]:
    """Return a decorator that passes the decorated emitter to `register_lowering`."""

    def decorate_emitter(emit: Emitter) -> Emitter:
        register_lowering(function, result_type, parameter_types, emit)
        return emit

    return decorate_emitter


def _cast_argument(context: Any, builder: Any, argument: Any, argument_type: Any, parameter_type: Any) -> Any:
    if not isinstance(argument_type, types.Number):
        return argument
    if parameter_type is lanes_type:
        return emit_broadcast(builder, context.cast(builder, argument, argument_type, types.float32))
    return context.cast(builder, argument, argument_type, parameter_type)
