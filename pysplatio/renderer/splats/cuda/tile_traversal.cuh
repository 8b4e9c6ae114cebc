// Traverses the Gaussians of a tile front to back, for the forward and the backward pass.
//
// A tile is 4 x 4 cells, and a cell is 8 x 8 samples. One block takes one row of cells, one warp takes one cell, and
// one thread takes two samples of a column. Warps never wait for one another: each filters its tile's list for the
// Gaussians that overlap its cell, and stops as soon as all its samples are opaque.
// Constants that are not defined here are generated from the Python modules that sources.py lists.

constexpr int WARPS_PER_BLOCK = THREADS_PER_BLOCK / WARP_SIZE;
constexpr unsigned FULL_WARP_MASK = 0xffffffffu;
// The lower sample of a thread is this many rows below its upper sample.
constexpr int LOWER_SAMPLE_OFFSET = WARP_CELL_SIZE / 2;
// A thread tests this many intersections in one round of filtering.
constexpr int LOADS_PER_ROUND = 4;
constexpr int QUEUE_CAPACITY = 256;
static_assert(WARP_CELL_SIZE * WARP_CELLS_PER_ROW == TILE_SIZE, "the cells fill a tile");
static_assert(WARP_CELL_SIZE * WARP_CELL_SIZE == 2 * WARP_SIZE, "each thread has two samples");
static_assert(WARPS_PER_BLOCK == WARP_CELLS_PER_ROW, "each block has one row of cells");
static_assert(QUEUE_CAPACITY >= WARP_SIZE * (LOADS_PER_ROUND + 1), "the queue holds a partial batch and one round");

// layout.py defines the offsets and the meaning of the components. The alignment allows 128-bit loads.
struct __align__(16) ProjectedGaussian {
    float components[PROJECTED_STRIDE];
};

// A projected Gaussian relative to the top left corner of one cell, where its (u, v) are (corner_u, corner_v).
struct __align__(16) CellGaussian {
    float u_x, u_y, corner_u, log2_opacity;
    float v_y, corner_v, depth;
    unsigned index;
    float red, green, blue, padding;
};

// A Gaussian evaluated at one sample: alpha = 2 ** (log2_opacity - u * u - v * v), clamped.
struct Fragment {
    float u, v, alpha;

    // (x, y) is the center of the sample, relative to the corner of the cell.
    __device__ Fragment(const CellGaussian& gaussian, float x, float y) {
        u = gaussian.u_y * y + (gaussian.u_x * x + gaussian.corner_u);
        v = gaussian.v_y * y + gaussian.corner_v;
        const float log2_alpha = gaussian.log2_opacity - u * u - v * v;
        alpha = log2_alpha >= LOG2_MIN_ALPHA ? fminf(exp2f(log2_alpha), MAX_ALPHA) : 0.0f;
    }
};

// The cell of this warp, and the upper sample of this thread.
struct Cell {
    int tile_index;
    int left, top;    // The corner of the cell in the frame, in samples.
    int column, row;  // The upper sample, relative to that corner.
    unsigned culled_flag;  // The bit of an intersection's key that stands for this cell.

    __device__ Cell(int tile_count_x) {
        const int cell_x = threadIdx.x / WARP_SIZE;
        const int cell_y = blockIdx.x % WARP_CELLS_PER_ROW;
        tile_index = blockIdx.x / WARP_CELLS_PER_ROW;
        left = (tile_index % tile_count_x * WARP_CELLS_PER_ROW + cell_x) * WARP_CELL_SIZE;
        top = (tile_index / tile_count_x * WARP_CELLS_PER_ROW + cell_y) * WARP_CELL_SIZE;
        column = threadIdx.x % WARP_CELL_SIZE;
        row = threadIdx.x % WARP_SIZE / WARP_CELL_SIZE;
        culled_flag = 1u << (CULLED_CELLS_SHIFT + cell_y * WARP_CELLS_PER_ROW + cell_x);
    }
};

__device__ CellGaussian load_cell_gaussian(const ProjectedGaussian* __restrict__ projected_gaussians, unsigned index,
                                           const Cell& cell) {
    const ProjectedGaussian projected = projected_gaussians[index];
    const float* components = projected.components;
    const float dx = cell.left - components[MEAN2D_X];
    const float dy = cell.top - components[MEAN2D_Y];
    const float corner_u = components[U_X] * dx + components[U_Y] * dy;
    const float corner_v = components[V_Y] * dy;
    return CellGaussian{components[U_X], components[U_Y],   corner_u,          components[LOG2_OPACITY],
                        components[V_Y], corner_v,          components[DEPTH], index,
                        components[RED], components[GREEN], components[BLUE],  0.0f};
}

// Calls `samples.blend_gaussian(gaussian, x, upper_y, lower_y)` in every thread of the warp for each Gaussian that
// overlaps the cell, until `samples.get_max_transmittance()` is at most MIN_TRANSMITTANCE in all of them.
//   projected_gaussians: [Gaussian count]
//   gaussian_indices, keys: [intersection count], sorted by tile and then by depth
//   tile_ranges: [tile count, 2], the start and the end of each tile's intersections
template <typename SamplePair>
__device__ void traverse_tile(const Cell& cell, const ProjectedGaussian* __restrict__ projected_gaussians,
                              const unsigned* __restrict__ gaussian_indices, const unsigned* __restrict__ keys,
                              const unsigned* __restrict__ tile_ranges, SamplePair& samples) {
    // Each warp has a ring buffer of the Gaussians that passed the filter, and a batch of them that it is blending.
    __shared__ unsigned queues[WARPS_PER_BLOCK][QUEUE_CAPACITY];
    __shared__ CellGaussian batches[WARPS_PER_BLOCK][WARP_SIZE];
    const int lane = threadIdx.x % WARP_SIZE;
    const int warp = threadIdx.x / WARP_SIZE;
    const float x = cell.column + 0.5f;
    const float y = cell.row + 0.5f;
    unsigned cursor = tile_ranges[2 * cell.tile_index];
    const unsigned end = tile_ranges[2 * cell.tile_index + 1];
    unsigned queue_head = 0;
    unsigned queue_tail = 0;
    while (cursor < end || queue_head < queue_tail) {
        // Filter the list until the queue holds a full batch.
        while (cursor < end && queue_tail - queue_head < WARP_SIZE) {
            // Issue all the loads before using any, so that their latencies overlap.
            unsigned overlap_flags[LOADS_PER_ROUND];
            unsigned candidates[LOADS_PER_ROUND];
#pragma unroll
            for (int i = 0; i < LOADS_PER_ROUND; ++i) {
                const unsigned intersection = cursor + WARP_SIZE * i + lane;
                // The XOR removes the tile index, so a cell whose flag it displaced counts as overlapped.
                overlap_flags[i] = intersection < end ? ~(keys[intersection] ^ cell.tile_index) : 0;
                candidates[i] = intersection < end ? gaussian_indices[intersection] : 0;
            }
#pragma unroll
            for (int i = 0; i < LOADS_PER_ROUND; ++i) {
                const bool overlaps = overlap_flags[i] & cell.culled_flag;
                const unsigned overlapping_lanes = __ballot_sync(FULL_WARP_MASK, overlaps);
                if (overlaps) {
                    const unsigned preceding_count = __popc(overlapping_lanes & ((1u << lane) - 1));
                    queues[warp][(queue_tail + preceding_count) % QUEUE_CAPACITY] = candidates[i];
                }
                queue_tail += __popc(overlapping_lanes);
            }
            cursor += WARP_SIZE * LOADS_PER_ROUND;
        }
        __syncwarp();

        // Each lane loads one Gaussian of the batch, and then every lane blends all of them.
        const int batch_size = queue_tail - queue_head < WARP_SIZE ? queue_tail - queue_head : WARP_SIZE;
        if (lane < batch_size) {
            const unsigned gaussian_index = queues[warp][(queue_head + lane) % QUEUE_CAPACITY];
            batches[warp][lane] = load_cell_gaussian(projected_gaussians, gaussian_index, cell);
        }
        queue_head += batch_size;
        __syncwarp();
#pragma unroll 4
        for (int i = 0; i < batch_size; ++i) {
            const CellGaussian gaussian = batches[warp][i];
            samples.blend_gaussian(gaussian, x, y, y + LOWER_SAMPLE_OFFSET);
        }
        if (!__ballot_sync(FULL_WARP_MASK, samples.get_max_transmittance() > MIN_TRANSMITTANCE)) break;
    }
}
