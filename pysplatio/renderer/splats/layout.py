"""The layouts of the flat arrays that the splat kernels of both devices share.

Screen-space values are in samples, which are the pixels of the supersampled image. Sample (i, j) has its center at
(i + 0.5, j + 0.5), with x to the right and y down.
"""

# `geometry`: the activated Gaussians, in AoSoA blocks of LANE_COUNT. A block has LANE_COUNT consecutive floats for each
# component below, so that a vector load, or adjacent GPU threads, read one component of adjacent Gaussians. `sh` is a
# separate array of the same form, whose component index is 3 * coefficient + channel.
MEAN = 0  # x, y and z, relative to the scene's origin.
SCALE = 3  # The standard deviations along the three local axes.
QUAT = 6  # The unit quaternion w, x, y, z.
OPACITY = 10
GEOMETRY_COMPONENT_COUNT = 11

# View uniforms, as `View.pack_uniforms` writes them.
CAMERA_ROTATION = 0  # The world-to-camera rotation, 3 x 3 in row-major order.
CAMERA_POSITION = 9  # x, y and z, relative to the scene's origin.
FOCAL_X = 12
FOCAL_Y = 13
PRINCIPAL_X = 14
PRINCIPAL_Y = 15
# The bounds on x/z and y/z in the projection's Jacobian.
TAN_FOV_LEFT = 16
TAN_FOV_RIGHT = 17
TAN_FOV_TOP = 18
TAN_FOV_BOTTOM = 19
FILTER_VARIANCE = 20  # Added to the diagonal of each 2D covariance (gsplat: eps2d).
IS_ANTIALIASED = 21  # 1 if the opacity is compensated for that dilation, as in Mip-Splatting, or else 0.
WIDTH = 22
HEIGHT = 23
EFFECTIVE_TILE_SIZE = 24  # At most TILE_SIZE. The CPU rounds it down to a multiple of the supersample factor.
VIEW_UNIFORM_COUNT = 25

# `projected_gaussians`: one record for each Gaussian (gsplat: means2d, opacities, depths, conics and colors).
#
# In place of the conic, which is the inverse 2D covariance, a record has the Cholesky factor of
# GAUSSIAN_EXP2_SCALE * conic. At an offset (dx, dy) from the 2D mean,
#
#     u = U_X * dx + U_Y * dy
#     v = V_Y * dy
#     alpha = 2 ** (LOG2_OPACITY - u * u - v * v)
#
# Unlike the conic's quadratic form, this sum of squares does not cancel in float32 for long, thin Gaussians.
MEAN2D_X = 0
MEAN2D_Y = 1
LOG2_OPACITY = 2
DEPTH = 3  # Camera-space z, in scene units.
U_X = 4
U_Y = 5
V_Y = 6
RIGHTMOST_Y = 7  # The dy of the rightmost point of the ellipse on which alpha is MIN_ALPHA.
RED = 8
GREEN = 9
BLUE = 10
INVERSE_U_X = 11
PROJECTED_STRIDE = 12

# The tiles that a Gaussian's bounding box overlaps form a rectangle. Its top-left corner and its extent are each packed
# into an int32 as x + (y << TILE_COORDINATE_BITS), in tiles. A culled Gaussian has an extent of 0.
TILE_COORDINATE_BITS = 12
TILE_COORDINATE_RANGE = 1 << TILE_COORDINATE_BITS

# The width and height of a tile, in samples.
TILE_SIZE = 32
