// Generates one (tile, Gaussian) intersection for each tile in the rectangle of each visible Gaussian, front to back.
//
// Each block takes THREADS_PER_BLOCK consecutive Gaussians of the depth order. The corner and the extent of a
// rectangle are each packed as x + y * TILE_COORDINATE_RANGE.
// Constants that are not defined here are generated from the Python modules that sources.py lists.

#include "scan.cuh"

__device__ unsigned unpack_x(unsigned packed) { return packed % TILE_COORDINATE_RANGE; }
__device__ unsigned unpack_y(unsigned packed) { return packed / TILE_COORDINATE_RANGE; }
__device__ unsigned count_tiles(unsigned extent) { return unpack_x(extent) * unpack_y(extent); }

// Counts the intersections of each block's Gaussians.
//   depth_order: [*visible_count], the indices of the visible Gaussians, front to back
//   tile_extents: [Gaussian count]
//   block_intersection_counts: [gridDim.x], output
extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)
count_intersections(const unsigned* __restrict__ depth_order, const Count* __restrict__ visible_count,
                    const unsigned* __restrict__ tile_extents, unsigned* __restrict__ block_intersection_counts) {
    const unsigned rank = blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
    const unsigned tile_count = rank < *visible_count ? count_tiles(tile_extents[depth_order[rank]]) : 0u;
    unsigned block_total;
    block_exclusive_sum(tile_count, block_total);
    if (threadIdx.x == 0) block_intersection_counts[blockIdx.x] = block_total;
}

// Writes the tile and the Gaussian of each intersection. The threads divide the intersections among them, not the
// Gaussians, which balances the load of a large rectangle and coalesces the writes.
//   depth_order: [*visible_count]
//   tile_corners, tile_extents: [Gaussian count]
//   block_offsets: [gridDim.x], the exclusive prefix sums of the output of count_intersections
//   tile_indices, gaussian_indices: [intersection count], output
extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)
write_intersections(const unsigned* __restrict__ depth_order, const Count* __restrict__ visible_count,
                    const unsigned* __restrict__ tile_corners, const unsigned* __restrict__ tile_extents,
                    const unsigned* __restrict__ block_offsets, int tile_count_x, unsigned* __restrict__ tile_indices,
                    unsigned* __restrict__ gaussian_indices) {
    __shared__ unsigned first_intersections[THREADS_PER_BLOCK];
    __shared__ unsigned block_gaussians[THREADS_PER_BLOCK];
    __shared__ unsigned first_tiles[THREADS_PER_BLOCK];
    __shared__ unsigned rectangle_widths[THREADS_PER_BLOCK];
    const unsigned rank = blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
    unsigned tile_count = 0;
    if (rank < *visible_count) {
        const unsigned gaussian_index = depth_order[rank];
        const unsigned corner = tile_corners[gaussian_index];
        const unsigned extent = tile_extents[gaussian_index];
        block_gaussians[threadIdx.x] = gaussian_index;
        first_tiles[threadIdx.x] = unpack_y(corner) * tile_count_x + unpack_x(corner);
        rectangle_widths[threadIdx.x] = unpack_x(extent);
        tile_count = count_tiles(extent);
    }
    unsigned block_total;
    first_intersections[threadIdx.x] = block_exclusive_sum(tile_count, block_total);
    __syncthreads();

    const unsigned block_offset = block_offsets[blockIdx.x];
    for (unsigned intersection = threadIdx.x; intersection < block_total; intersection += THREADS_PER_BLOCK) {
        // A binary search finds the Gaussian that this intersection belongs to.
        int slot = 0;
#pragma unroll
        for (int step = THREADS_PER_BLOCK / 2; step > 0; step /= 2) {
            if (first_intersections[slot + step] <= intersection) slot += step;
        }
        const unsigned index_in_rectangle = intersection - first_intersections[slot];
        const unsigned row = index_in_rectangle / rectangle_widths[slot];
        const unsigned column = index_in_rectangle % rectangle_widths[slot];
        tile_indices[block_offset + intersection] = first_tiles[slot] + row * tile_count_x + column;
        gaussian_indices[block_offset + intersection] = block_gaussians[slot];
    }
}
