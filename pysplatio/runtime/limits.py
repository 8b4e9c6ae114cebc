"""Limits on inputs and options, which bound the memory and time that a damaged or malicious file can consume.

Each limit is well above what real files need. The manual lists them.
"""

MIB = 2**20
GIB = 2**30

# Row indices, including the padding after the last row, must fit in an int32.
MAX_SPLAT_COUNT = 2**31 - 2**16
# A compressed file may declare this many Gaussians, whatever its size.
BASE_SPLAT_COUNT_LIMIT = 2**20
# It may declare this many more for each of its bytes.
MAX_SPLATS_PER_FILE_BYTE = 2

# An archive of weights may expand to this size, whatever its compressed size.
BASE_ARCHIVE_LIMIT_BYTES = 256 * MIB
# It may expand by this many more bytes for each of its compressed bytes.
MAX_ARCHIVE_EXPANSION_RATIO = 32
# The number of objects in a checkpoint.
MAX_CHECKPOINT_ENTRIES = 2**20

# A PLY or SPZ header, or a training configuration.
MAX_HEADER_BYTES = MIB
# The number of elements in a PLY file, and of columns in an element.
MAX_COLUMN_COUNT = 4096
# The meta.json of a SOG scene.
MAX_SOG_META_BYTES = 16 * MIB
# One HDF5 chunk of a native file.
MAX_CHUNK_BYTES = 256 * MIB
# A camera file, a scene's provenance, or another array that is read all at once.
MAX_METADATA_BYTES = 256 * MIB
# Browsers cannot hold a string of 512 MiB.
MAX_HTML_BYTES = 512 * MIB - MIB
# A USDZ archive has 32-bit offsets.
MAX_USDZ_BYTES = 4 * GIB - MIB

# The process that reads a USD file gets a base amount of memory and CPU time, and more in proportion to the file size.
USD_BASE_MEMORY_BYTES = 2 * GIB
USD_MEMORY_BYTES_PER_FILE_BYTE = 32
USD_BASE_CPU_SECONDS = 10
USD_FILE_BYTES_PER_CPU_SECOND = MIB

# The number of layers in one network of a radiance field, and of outputs in one layer or encoding.
MAX_LAYER_COUNT = 64
MAX_LAYER_WIDTH = 4096
# The number of proposal networks in a stored field.
MAX_PROPOSAL_COUNT = 64
# The total size of the arrays of a field.
MAX_FIELD_BYTES = 4 * GIB
# The occupancy grid or the support grid of a field.
MAX_GRID_CELL_COUNT = 2**27
MAX_SAMPLES_PER_RAY = 8192

# The number of grid points along the longest side.
MAX_MESH_RESOLUTION = 512
# The side of the images that a field is baked from, in pixels.
MAX_BAKE_RESOLUTION = 1024
# The number of levels of detail.
MAX_LOD_COUNT = 12
MAX_IMAGE_SIDE_PIXELS = 16384
# The number of samples along each side of a pixel.
MAX_SUPERSAMPLE_FACTOR = 8
# The number of frames in a turntable.
MAX_FRAME_COUNT = 100_000
