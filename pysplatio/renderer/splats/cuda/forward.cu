// The forward pass: alpha-blends the Gaussians of each tile, front to back.
// Constants that are not defined here are generated from the Python modules that sources.py lists.

#include "tile_traversal.cuh"

struct ForwardSample {
    float red = 0.0f;
    float green = 0.0f;
    float blue = 0.0f;
    float depth = 0.0f;
    float transmittance = 1.0f;

    __device__ void blend_fragment(const CellGaussian& gaussian, const Fragment& fragment) {
        const float weight = transmittance * fragment.alpha;
        red += weight * gaussian.red;
        green += weight * gaussian.green;
        blue += weight * gaussian.blue;
        depth += weight * gaussian.depth;
        transmittance -= weight;
    }

    __device__ void store_channels(float* sample, unsigned long long channel_stride) const {
        sample[SAMPLE_RED * channel_stride] = red;
        sample[SAMPLE_GREEN * channel_stride] = green;
        sample[SAMPLE_BLUE * channel_stride] = blue;
        sample[SAMPLE_DEPTH * channel_stride] = depth;
        sample[SAMPLE_TRANSMITTANCE * channel_stride] = transmittance;
    }
};

struct ForwardSamplePair {
    ForwardSample upper, lower;

    __device__ void blend_gaussian(const CellGaussian& gaussian, float x, float upper_y, float lower_y) {
        upper.blend_fragment(gaussian, Fragment(gaussian, x, upper_y));
        lower.blend_fragment(gaussian, Fragment(gaussian, x, lower_y));
    }

    __device__ float get_max_transmittance() const { return fmaxf(upper.transmittance, lower.transmittance); }
};

// Takes WARP_CELLS_PER_ROW blocks for each tile. traverse_tile describes the first four buffers.
//   sample_buffer: [SAMPLE_CHANNEL_COUNT, height, width], output
extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)
rasterize_forward(const ProjectedGaussian* __restrict__ projected_gaussians,
                  const unsigned* __restrict__ gaussian_indices, const unsigned* __restrict__ keys,
                  const unsigned* __restrict__ tile_ranges, int tile_count_x, int width, int height,
                  float* __restrict__ sample_buffer) {
    const Cell cell(tile_count_x);
    if (cell.left >= width || cell.top >= height) return;
    ForwardSamplePair samples;
    traverse_tile(cell, projected_gaussians, gaussian_indices, keys, tile_ranges, samples);

    const int x = cell.left + cell.column;
    const int y = cell.top + cell.row;
    if (x >= width) return;
    const unsigned long long channel_stride = (unsigned long long)width * height;
    float* upper_sample = sample_buffer + (unsigned long long)y * width + x;
    if (y < height) samples.upper.store_channels(upper_sample, channel_stride);
    if (y + LOWER_SAMPLE_OFFSET < height) {
        samples.lower.store_channels(upper_sample + LOWER_SAMPLE_OFFSET * width, channel_stride);
    }
}
