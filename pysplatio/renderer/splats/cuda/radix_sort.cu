// One pass of a stable LSD radix sort of 32-bit keys with 32-bit values: count_digits, scan_rows, then scatter_digits.
//
// The item count is read from device memory, so the host does not have to synchronize to learn it. Keys that are at
// least `discard_threshold` are left out, which is how the first pass over the depths removes the culled Gaussians.
// Constants that are not defined here are generated from the Python modules that sources.py lists.

#include "scan.cuh"

constexpr int ITEMS_PER_THREAD = SORT_ITEMS_PER_BLOCK / THREADS_PER_BLOCK;
static_assert(ITEMS_PER_THREAD * THREADS_PER_BLOCK == SORT_ITEMS_PER_BLOCK, "all threads have equally many items");
static_assert(RADIX_SIZE == THREADS_PER_BLOCK, "each thread handles one digit");

__device__ unsigned extract_digit(unsigned key, int shift) { return (key >> shift) % RADIX_SIZE; }

// Builds a histogram of the digits of each block's SORT_ITEMS_PER_BLOCK keys.
//   keys: [*item_count]
//   digit_counts: [RADIX_SIZE, gridDim.x], output
extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)
count_digits(const unsigned* __restrict__ keys, const Count* __restrict__ item_count, int shift,
             unsigned discard_threshold, unsigned* __restrict__ digit_counts) {
    __shared__ unsigned histogram[RADIX_SIZE];
    histogram[threadIdx.x] = 0;
    __syncthreads();
    const Count count = *item_count;
#pragma unroll
    for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
        const unsigned index = blockIdx.x * SORT_ITEMS_PER_BLOCK + i * THREADS_PER_BLOCK + threadIdx.x;
        const unsigned key = index < count ? keys[index] : discard_threshold;
        if (key < discard_threshold) atomicAdd(&histogram[extract_digit(key, shift)], 1u);
    }
    __syncthreads();
    digit_counts[threadIdx.x * gridDim.x + blockIdx.x] = histogram[threadIdx.x];
}

// Replaces each row by its exclusive prefix sums, with one block for each row. The total of a row is exact even where
// its 32-bit prefix sums wrap around.
//   rows: [gridDim.x, row_length], updated in place
//   row_totals: [gridDim.x], output
extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)
scan_rows(unsigned* __restrict__ rows, int row_length, Count* __restrict__ row_totals) {
    unsigned* row = rows + (Count)blockIdx.x * row_length;
    Count carry = 0;
    for (int chunk_start = 0; chunk_start < row_length; chunk_start += SORT_ITEMS_PER_BLOCK) {
        const int first_index = chunk_start + threadIdx.x * ITEMS_PER_THREAD;
        unsigned values[ITEMS_PER_THREAD];
        Count thread_total = 0;
#pragma unroll
        for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
            values[i] = first_index + i < row_length ? row[first_index + i] : 0;
            thread_total += values[i];
        }
        Count chunk_total;
        unsigned prefix_sum = (unsigned)(carry + block_exclusive_sum(thread_total, chunk_total));
#pragma unroll
        for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
            if (first_index + i < row_length) row[first_index + i] = prefix_sum;
            prefix_sum += values[i];
        }
        carry += chunk_total;
    }
    if (threadIdx.x == 0) row_totals[blockIdx.x] = carry;
}

// Returns the mask of the lanes of this warp whose key is kept and has the same digit as this lane's.
__device__ unsigned match_digit_lanes(unsigned digit, bool is_kept) {
    unsigned matching_lanes = __ballot_sync(FULL_WARP_MASK, is_kept);
#pragma unroll
    for (int bit = 0; bit < RADIX_BITS; ++bit) {
        const bool is_set = (digit >> bit) & 1;
        const unsigned set_lanes = __ballot_sync(FULL_WARP_MASK, is_set);
        matching_lanes &= is_set ? set_lanes : ~set_lanes;
    }
    return matching_lanes;
}

// Moves each kept item to its position in the order of the digits. With `use_indices_as_values`, the value of an item
// is its index in `keys`, and `values` is not read.
//   keys, values: [*item_count]
//   digit_offsets: [RADIX_SIZE, gridDim.x], the output of count_digits after scan_rows
//   digit_totals: [RADIX_SIZE], the row totals of that scan
//   sorted_keys, sorted_values: [*item_count], output; the first *kept_count are written
//   kept_count: [1], output
extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)
scatter_digits(const unsigned* __restrict__ keys, const unsigned* __restrict__ values, int use_indices_as_values,
               const Count* __restrict__ item_count, int shift, unsigned discard_threshold,
               const unsigned* __restrict__ digit_offsets, const Count* __restrict__ digit_totals,
               unsigned* __restrict__ sorted_keys, unsigned* __restrict__ sorted_values,
               Count* __restrict__ kept_count) {
    // First the number of each warp's keys with each digit, and then the slot in which they start.
    __shared__ unsigned warp_digit_slots[WARPS_PER_BLOCK][RADIX_SIZE];
    // For each digit, the index in the output minus the slot in staged_keys.
    __shared__ unsigned output_offsets[RADIX_SIZE];
    __shared__ unsigned staged_keys[SORT_ITEMS_PER_BLOCK];
    __shared__ unsigned staged_values[SORT_ITEMS_PER_BLOCK];
    const Count count = *item_count;
    // Block 0 runs even without items, because it writes *kept_count.
    if (blockIdx.x > 0 && blockIdx.x * SORT_ITEMS_PER_BLOCK >= count) return;
    const int lane = threadIdx.x % WARP_SIZE;
    const int warp = threadIdx.x / WARP_SIZE;
    const unsigned first_index = blockIdx.x * SORT_ITEMS_PER_BLOCK + warp * WARP_SIZE * ITEMS_PER_THREAD + lane;

    unsigned thread_keys[ITEMS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
        const unsigned index = first_index + WARP_SIZE * i;
        thread_keys[i] = index < count ? keys[index] : discard_threshold;
    }
    for (int digit = lane; digit < RADIX_SIZE; digit += WARP_SIZE) warp_digit_slots[warp][digit] = 0;
    __syncwarp();

    // Rank each key among the earlier keys of its warp that have the same digit.
    unsigned ranks[ITEMS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
        const unsigned digit = extract_digit(thread_keys[i], shift);
        const bool is_kept = thread_keys[i] < discard_threshold;
        const unsigned matching_lanes = match_digit_lanes(digit, is_kept);
        const unsigned preceding_count = __popc(matching_lanes & ((1u << lane) - 1));
        ranks[i] = warp_digit_slots[warp][digit] + preceding_count;
        __syncwarp();
        if (is_kept && preceding_count == 0) warp_digit_slots[warp][digit] += __popc(matching_lanes);
        __syncwarp();
    }
    __syncthreads();

    // For the digit threadIdx.x, find where each warp's keys start in the block, and the block's keys in the output.
    unsigned block_digit_count = 0;
    for (int i = 0; i < WARPS_PER_BLOCK; ++i) block_digit_count += warp_digit_slots[i][threadIdx.x];
    unsigned block_kept_count;
    unsigned next_slot = block_exclusive_sum(block_digit_count, block_kept_count);
    unsigned total_kept_count;
    const unsigned digit_start = block_exclusive_sum((unsigned)digit_totals[threadIdx.x], total_kept_count);
    output_offsets[threadIdx.x] = digit_start + digit_offsets[threadIdx.x * gridDim.x + blockIdx.x] - next_slot;
    for (int i = 0; i < WARPS_PER_BLOCK; ++i) {
        const unsigned warp_digit_count = warp_digit_slots[i][threadIdx.x];
        warp_digit_slots[i][threadIdx.x] = next_slot;
        next_slot += warp_digit_count;
    }
    if (blockIdx.x == 0 && threadIdx.x == 0) *kept_count = total_kept_count;
    __syncthreads();

    // Sort the block's items in shared memory first, so that the writes to global memory are coalesced.
#pragma unroll
    for (int i = 0; i < ITEMS_PER_THREAD; ++i) {
        if (thread_keys[i] < discard_threshold) {
            const unsigned slot = warp_digit_slots[warp][extract_digit(thread_keys[i], shift)] + ranks[i];
            const unsigned index = first_index + WARP_SIZE * i;
            staged_keys[slot] = thread_keys[i];
            staged_values[slot] = use_indices_as_values ? index : values[index];
        }
    }
    __syncthreads();
    for (unsigned slot = threadIdx.x; slot < block_kept_count; slot += THREADS_PER_BLOCK) {
        const unsigned key = staged_keys[slot];
        const unsigned output_index = output_offsets[extract_digit(key, shift)] + slot;
        sorted_keys[output_index] = key;
        sorted_values[output_index] = staged_values[slot];
    }
}
