// The backward pass of blending: sums the gradients of the loss over the samples of each projected Gaussian.
//
// As on the CPU, each cell is traversed front to back once more. gradient_layout.py defines the sums, and
// projection_backward.py converts them to the gradients of the Gaussians' parameters.
// Constants that are not defined here are generated from the Python modules that sources.py lists.

#include "tile_traversal.cuh"

static_assert(2 * ACCUMULATOR_FLOAT_COUNT == WARP_SIZE, "the reduction leaves one accumulator in each pair of lanes");

typedef float Accumulators[ACCUMULATOR_FLOAT_COUNT];

// A sample outside the frame keeps these zeros, and so contributes nothing.
struct BackwardSample {
    float grad_red = 0.0f;
    float grad_green = 0.0f;
    float grad_blue = 0.0f;
    // The dot product of that gradient with the color that the remaining Gaussians and the background contribute.
    float grad_dot_remaining_color = 0.0f;
    float transmittance = 0.0f;

    __device__ void load_pixel(const float* rgb, const float* grad_rgb, int x, int y, int width, int height) {
        if (x >= width || y >= height) return;
        const unsigned long long offset = 3 * ((unsigned long long)y * width + x);
        grad_red = grad_rgb[offset];
        grad_green = grad_rgb[offset + 1];
        grad_blue = grad_rgb[offset + 2];
        grad_dot_remaining_color = grad_red * rgb[offset] + grad_green * rgb[offset + 1] + grad_blue * rgb[offset + 2];
        transmittance = 1.0f;
    }

    __device__ void accumulate_gradients(const CellGaussian& gaussian, const Fragment& fragment, Accumulators& sums) {
        const float alpha = fragment.alpha;
        const float weight = transmittance * alpha;
        const float grad_dot_color =
            weight * (grad_red * gaussian.red + grad_green * gaussian.green + grad_blue * gaussian.blue);
        grad_dot_remaining_color -= grad_dot_color;
        transmittance -= weight;
        // A larger alpha adds this Gaussian's color and hides the remaining color. A clamped alpha has no gradient.
        const float grad_log_alpha =
            alpha < MAX_ALPHA ? grad_dot_color - grad_dot_remaining_color * (alpha / (1.0f - alpha)) : 0.0f;
        const float moment_u = grad_log_alpha * fragment.u;
        const float moment_v = grad_log_alpha * fragment.v;
        sums[ACCUMULATOR_LOG_ALPHA] += grad_log_alpha;
        sums[ACCUMULATOR_U] += moment_u;
        sums[ACCUMULATOR_V] += moment_v;
        sums[ACCUMULATOR_UU] += moment_u * fragment.u;
        sums[ACCUMULATOR_UV] += moment_u * fragment.v;
        sums[ACCUMULATOR_VV] += moment_v * fragment.v;
        sums[ACCUMULATOR_COLOR] += weight * grad_red;
        sums[ACCUMULATOR_COLOR + 1] += weight * grad_green;
        sums[ACCUMULATOR_COLOR + 2] += weight * grad_blue;
        sums[ACCUMULATOR_BLEND_WEIGHT] += weight;
    }
};

// One step of a reduce-scatter over the warp. Each lane keeps one half of its 2 * KEPT_COUNT sums, and receives the
// same half from another lane. Reducing all the sums takes 16 shuffles in total, instead of 5 for each sum.
template <int KEPT_COUNT>
__device__ void reduce_scatter_step(Accumulators& sums) {
    const bool keeps_upper_half = threadIdx.x & (2 * KEPT_COUNT);
#pragma unroll
    for (int i = 0; i < KEPT_COUNT; ++i) {
        const float kept = keeps_upper_half ? sums[i + KEPT_COUNT] : sums[i];
        const float sent = keeps_upper_half ? sums[i] : sums[i + KEPT_COUNT];
        sums[i] = kept + __shfl_xor_sync(FULL_WARP_MASK, sent, 2 * KEPT_COUNT);
    }
}

struct BackwardSamplePair {
    float* accumulators;
    BackwardSample upper, lower;

    __device__ void blend_gaussian(const CellGaussian& gaussian, float x, float upper_y, float lower_y) {
        Accumulators sums = {};
        upper.accumulate_gradients(gaussian, Fragment(gaussian, x, upper_y), sums);
        lower.accumulate_gradients(gaussian, Fragment(gaussian, x, lower_y), sums);
        reduce_scatter_step<8>(sums);
        reduce_scatter_step<4>(sums);
        reduce_scatter_step<2>(sums);
        reduce_scatter_step<1>(sums);
        // Lanes 2 * i and 2 * i + 1 both get the warp's total of accumulator i.
        const float total = sums[0] + __shfl_xor_sync(FULL_WARP_MASK, sums[0], 1);
        const int lane = threadIdx.x % WARP_SIZE;
        float* row = accumulators + (unsigned long long)gaussian.index * ACCUMULATOR_FLOAT_COUNT;
        if (lane % 2 == 0 && total != 0.0f) atomicAdd(row + lane / 2, total);
    }

    __device__ float get_max_transmittance() const { return fmaxf(upper.transmittance, lower.transmittance); }
};

// Takes WARP_CELLS_PER_ROW blocks for each tile. traverse_tile describes the first four buffers.
//   rgb: [height, width, 3], the result of the forward pass, with its background
//   grad_rgb: [height, width, 3], the gradient of the loss with respect to `rgb`
//   accumulators: [Gaussian count, ACCUMULATOR_FLOAT_COUNT], added to atomically
extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)
rasterize_backward(const ProjectedGaussian* __restrict__ projected_gaussians,
                   const unsigned* __restrict__ gaussian_indices, const unsigned* __restrict__ keys,
                   const unsigned* __restrict__ tile_ranges, int tile_count_x, int width, int height,
                   const float* __restrict__ rgb, const float* __restrict__ grad_rgb, float* accumulators) {
    const Cell cell(tile_count_x);
    if (cell.left >= width || cell.top >= height) return;
    BackwardSamplePair samples{accumulators};
    const int x = cell.left + cell.column;
    const int y = cell.top + cell.row;
    samples.upper.load_pixel(rgb, grad_rgb, x, y, width, height);
    samples.lower.load_pixel(rgb, grad_rgb, x, y + LOWER_SAMPLE_OFFSET, width, height);
    traverse_tile(cell, projected_gaussians, gaussian_indices, keys, tile_ranges, samples);
}
