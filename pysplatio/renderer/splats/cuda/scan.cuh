// Prefix sums over the threads of a block.

constexpr int WARPS_PER_BLOCK = THREADS_PER_BLOCK / WARP_SIZE;
constexpr unsigned FULL_WARP_MASK = 0xffffffffu;

// A count that may exceed 32 bits. It is a uint64 in Python.
typedef unsigned long long Count;

// Returns the sum of `value` over the threads before this one, as CUB's BlockScan::ExclusiveSum does, and sets
// `block_total` to the sum over all threads. Every thread of the block must call it.
template <typename Sum>
__device__ Sum block_exclusive_sum(Sum value, Sum& block_total) {
    __shared__ Sum warp_totals[WARPS_PER_BLOCK];
    const int lane = threadIdx.x % WARP_SIZE;
    const int warp = threadIdx.x / WARP_SIZE;

    Sum inclusive_sum = value;
#pragma unroll
    for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
        const Sum preceding_sum = __shfl_up_sync(FULL_WARP_MASK, inclusive_sum, distance);
        if (lane >= distance) inclusive_sum += preceding_sum;
    }
    __syncthreads();  // An earlier call may still be reading warp_totals.
    if (lane == WARP_SIZE - 1) warp_totals[warp] = inclusive_sum;
    __syncthreads();

    Sum exclusive_sum = inclusive_sum - value;
    block_total = 0;
#pragma unroll
    for (int other_warp = 0; other_warp < WARPS_PER_BLOCK; ++other_warp) {
        if (other_warp < warp) exclusive_sum += warp_totals[other_warp];
        block_total += warp_totals[other_warp];
    }
    return exclusive_sum;
}
