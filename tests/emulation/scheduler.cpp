// The fibers of scheduler.h. They are created with ucontext, and switched with _longjmp, which makes no system call.

#include "scheduler.h"

#include <setjmp.h>
#include <ucontext.h>

namespace emulator {

Dimensions threadIdx, blockIdx, blockDim, gridDim;
const char* fault;

namespace {

constexpr unsigned MAX_THREAD_COUNT = 256;
constexpr unsigned STACK_BYTES = 1 << 16;

enum State { WAITING_FOR_WARP, WAITING_FOR_BLOCK, FINISHED };

struct Fiber {
    jmp_buf context;
    State state;
    unsigned exchange_count;
};

Fiber fibers[MAX_THREAD_COUNT];
alignas(16) char stacks[MAX_THREAD_COUNT][STACK_BYTES];
bool has_fibers;
jmp_buf scheduler_context;
void (*thread_function)(void**);
void** thread_arguments;
// This is double-buffered, because a lane may write its next value before the others have read its last one.
unsigned long long exchanged_values[2][MAX_THREAD_COUNT];

void suspend_fiber(State state) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = state;
    if (!_setjmp(fiber.context)) _longjmp(scheduler_context, 1);
}

void resume_fiber(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler_context)) _longjmp(fibers[thread].context, 1);
}

// A fiber never returns. It runs the thread of its index in every block of every launch.
void run_fiber() {
    for (;;) {
        suspend_fiber(FINISHED);
        thread_function(thread_arguments);
    }
}

void create_fibers() {
    for (threadIdx.x = 0; threadIdx.x < MAX_THREAD_COUNT; ++threadIdx.x) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack.ss_sp = stacks[threadIdx.x];
        context.uc_stack.ss_size = STACK_BYTES;
        makecontext(&context, run_fiber, 0);
        if (!_setjmp(scheduler_context)) setcontext(&context);
    }
    has_fibers = true;
}

unsigned count_fibers(unsigned first_thread, unsigned thread_count, State state) {
    unsigned count = 0;
    for (unsigned i = 0; i < thread_count; ++i) count += fibers[first_thread + i].state == state;
    return count;
}

unsigned get_scheduled_index(unsigned step, unsigned count, bool is_reversed) {
    return is_reversed ? count - 1 - step : step;
}

// Runs a warp until its lanes have finished or reached a barrier of the block.
void run_warp(unsigned warp, bool is_reversed) {
    const unsigned first_thread = warp * WARP_LANE_COUNT;
    unsigned waiting_count;
    do {
        for (unsigned step = 0; step < WARP_LANE_COUNT; ++step) {
            resume_fiber(first_thread + get_scheduled_index(step, WARP_LANE_COUNT, is_reversed));
        }
        waiting_count = count_fibers(first_thread, WARP_LANE_COUNT, WAITING_FOR_WARP);
    } while (waiting_count == WARP_LANE_COUNT);
    if (waiting_count) fault = "only part of a warp reached a warp operation";
}

void run_block(bool is_reversed) {
    const unsigned thread_count = blockDim.x;
    const unsigned warp_count = thread_count / WARP_LANE_COUNT;
    for (unsigned thread = 0; thread < thread_count; ++thread) fibers[thread].exchange_count = 0;
    do {
        for (unsigned step = 0; step < warp_count; ++step) {
            run_warp(get_scheduled_index(step, warp_count, is_reversed), is_reversed);
        }
    } while (!fault && count_fibers(0, thread_count, WAITING_FOR_BLOCK) == thread_count);
    if (!fault && count_fibers(0, thread_count, FINISHED) != thread_count) {
        fault = "only part of a block reached a barrier";
    }
}

}  // namespace

void wait_for_block() { suspend_fiber(WAITING_FOR_BLOCK); }

const unsigned long long* exchange_in_warp(unsigned long long value) {
    unsigned long long* values = exchanged_values[fibers[threadIdx.x].exchange_count++ % 2];
    values[threadIdx.x] = value;
    suspend_fiber(WAITING_FOR_WARP);
    return values + threadIdx.x / WARP_LANE_COUNT * WARP_LANE_COUNT;
}

const char* launch_grid(void (*run_thread)(void**), void** arguments, unsigned block_count, unsigned thread_count,
                        int is_reversed) {
    if (!block_count || !thread_count || thread_count % WARP_LANE_COUNT || thread_count > MAX_THREAD_COUNT) {
        return "the grid is empty, or the block size is not a multiple of 32 up to 256";
    }
    // After a fault, some fibers are suspended in the middle of a kernel.
    if (!has_fibers || fault) create_fibers();
    fault = nullptr;
    gridDim.x = block_count;
    blockDim.x = thread_count;
    thread_function = run_thread;
    thread_arguments = arguments;
    for (unsigned step = 0; step < block_count && !fault; ++step) {
        blockIdx.x = get_scheduled_index(step, block_count, is_reversed);
        run_block(is_reversed);
    }
    return fault;
}

}  // namespace emulator
