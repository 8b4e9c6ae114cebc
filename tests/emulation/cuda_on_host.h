// The CUDA keywords, intrinsics and CuPy types that the kernels use, defined for g++.
// Every kernel is compiled with this header, so it includes little of the standard library.

#include <math.h>

#include <tuple>

#include "scheduler.h"

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) alignas(bytes)

using emulator::blockDim;
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;

inline void __syncthreads() { emulator::wait_for_block(); }
inline void __syncwarp() { emulator::exchange_in_warp(0); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <typename T>
T atomicAdd(T* sum, T value) {
    const T previous = *sum;
    *sum += value;
    return previous;
}

inline unsigned __ballot_sync(unsigned, bool vote) {
    const unsigned long long* votes = emulator::exchange_in_warp(vote);
    unsigned bits = 0;
    for (unsigned lane = 0; lane < emulator::WARP_LANE_COUNT; ++lane) bits |= votes[lane] << lane;
    return bits;
}

template <typename T>
T __shfl_up_sync(unsigned, T value, unsigned distance) {
    const unsigned long long* values = emulator::exchange_in_warp(value);
    const unsigned lane = threadIdx.x % emulator::WARP_LANE_COUNT;
    return lane >= distance ? T(values[lane - distance]) : value;
}

inline float __shfl_xor_sync(unsigned, float value, unsigned lane_mask) {
    const unsigned long long* values = emulator::exchange_in_warp(__builtin_bit_cast(unsigned, value));
    const unsigned lane = threadIdx.x % emulator::WARP_LANE_COUNT;
    return __builtin_bit_cast(float, unsigned(values[lane ^ lane_mask]));
}

// What the code that cupyx.jit generates needs from CuPy's headers.

namespace STD = std;
using float16 = _Float16;

template <typename T>
T min(T a, T b) { return b < a ? b : a; }

template <typename T>
T max(T a, T b) { return a < b ? b : a; }

template <typename T>
T _floor_divide(T a, T b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

// A flat array. Unlike CuPy's, it checks its bounds.
template <typename T, int dimension_count, bool is_contiguous, bool has_32_bit_indices>
struct CArray {
    static_assert(dimension_count == 1 && is_contiguous);
    T* data;
    long long size;

    T& operator[](long long index) const {
        static T discarded;
        if (index >= 0 && index < size) return data[index];
        emulator::fault = "an index is out of bounds";
        return discarded;
    }
};

namespace emulator {

// Describes a parameter to gpu.py, which checks the argument against it.
struct ParameterType {
    // 'f', 'i' or 'u' for a scalar, as in NumPy; '*' for a pointer; 'a' for a CArray; and 0 after the last parameter.
    char code;
    // The size of the scalar or of the pointer's target.
    int byte_count;
};

template <typename T>
constexpr ParameterType describe_parameter() {
    if constexpr (std::is_pointer_v<T>) return {'*', sizeof(std::remove_pointer_t<T>)};
    else if constexpr (std::is_class_v<T>) return {'a', 0};
    else if constexpr (std::is_floating_point_v<T>) return {'f', sizeof(T)};
    else return {std::is_signed_v<T> ? 'i' : 'u', sizeof(T)};
}

template <typename... Parameters>
const ParameterType* describe_parameters(void (*)(Parameters...)) {
    static const ParameterType types[] = {describe_parameter<Parameters>()..., {}};
    return types;
}

template <typename... Parameters, size_t... indices>
void call_with_indices(void (*kernel)(Parameters...), void** arguments, std::index_sequence<indices...>) {
    kernel(*static_cast<Parameters*>(arguments[indices])...);
}

// `arguments` holds a pointer to the value of each parameter, as in cuLaunchKernel.
template <typename... Parameters>
void call_kernel(void (*kernel)(Parameters...), void** arguments) {
    call_with_indices(kernel, arguments, std::index_sequence_for<Parameters...>());
}

}  // namespace emulator

#define EXPORT_KERNEL(kernel)                                                                     \
    extern "C" const void* describe_##kernel() { return emulator::describe_parameters(kernel); } \
    extern "C" void run_##kernel(void** arguments) { emulator::call_kernel(kernel, arguments); }
