// Runs the threads of a CUDA grid on the host: one block at a time, and each thread as a fiber that runs until it must
// wait for others. So a missing barrier gives a wrong result, and a barrier that some thread never reaches is reported.

namespace emulator {

constexpr unsigned WARP_LANE_COUNT = 32;

struct Dimensions {
    unsigned x;
};

extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
// Describes a fault of the running kernel, or is null. The launch ends after the current block.
extern const char* fault;

// Suspends this thread until all the threads of its block have called it.
void wait_for_block();

// Suspends this thread until all the lanes of its warp have called it, and returns the value of each lane.
const unsigned long long* exchange_in_warp(unsigned long long value);

// Calls `run_thread(arguments)` in each thread, and returns the fault or null. With `is_reversed`, blocks, warps and
// lanes run in descending order.
extern "C" const char* launch_grid(void (*run_thread)(void**), void** arguments, unsigned block_count,
                                   unsigned thread_count, int is_reversed);

}  // namespace emulator
