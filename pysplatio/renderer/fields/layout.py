"""Offsets into the flat arrays that the ray-marching kernels of both devices share.

Positions and distances are in marching space unless noted. `pysplatio.fields.warp` defines the coordinate spaces.
"""

# `rays` is a float32 structure of arrays: channel c of ray i is at `c * ray_stride + i`.
# The first channels are the accumulators that `resolve_pixel` takes, in the same order as for Gaussians.
RED = 0
GREEN = 1
BLUE = 2
DEPTH = 3  # The weighted sum of distances. `finalize_ray` converts it to alpha times the depth in scene units.
TRANSMITTANCE = 4
ACCUMULATOR_CHANNEL_COUNT = 5
ORIGIN = 5  # Three channels.
DIRECTION = 8  # Three channels, of unit length.
VIEW_DIRECTION = 11  # Three channels: the input of the network's direction encoding.
NEXT_DISTANCE = 14  # The distance of the next sample.
END_DISTANCE = 15  # The distance at which marching stops.
BACKDROP_DISTANCE = 16  # The distance of one last sample after END_DISTANCE. Not positive if none remains.
SHADED_WEIGHT = 17  # The total weight of the samples whose color was evaluated.
DEPTH_SCALE = 18  # The factor that `convert_distance_to_depth` takes.
RAY_CHANNEL_COUNT = 19

# `ray_uniforms` is float32, and is constant for a view. Flags are 0 or 1.
CAMERA_POSITION = 0  # Three values, in model space.
PIXEL_TO_DIRECTION = 3  # A row-major 3 x 3 matrix from (x, y, 1) to the model-space step for one scene unit of depth.
IS_NDC = 12
NDC_SCALE_X = 13
NDC_SCALE_Y = 14
HAS_WARPED_DIRECTIONS = 15
IS_UNBOUNDED = 16
NEAR = 17
FAR = 18
NEAR_FAR_DEPTH_SCALE = 19  # Scene units per model unit if NEAR and FAR are depths, or 0 if they are distances.
BACKDROP_FAR_FRACTION = 20  # The backdrop sample's distance as a fraction of the far distance, or 0 if there is none.
AABB_MIN = 21  # Three values.
AABB_MAX = 24  # Three values.
# The occupancy grid, which is in contracted space if IS_UNBOUNDED is set.
GRID_ORIGIN = 27  # Three values.
GRID_SHAPE = 30  # Three values.
CELLS_PER_UNIT = 33
STEP_SIZE = 34
BACKDROP_INTERVAL_LENGTH = 35
RAY_UNIFORM_COUNT = 36
