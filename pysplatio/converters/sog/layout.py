"""The layout of a SOG, and the constants that its reader and writer share.

meta.json has an entry for each attribute, which lists the attribute's textures under "files" and has the parameters
that decode them. A texture has one pixel per Gaussian, in row-major order, and is padded to a rectangle. In version 2:

    entry   texture             channels  encoding
    means   means_l.webp        RGB       the low and the high byte of a 16-bit code per axis, which interpolates
            means_u.webp        RGB       sign(x) * log(1 + |x|) between "mins" and "maxs"
    scales  scales.webp         RGB       indices into a "codebook" of 256 log scales
    quats   quats.webp          RGB       the three smallest quaternion components, from -sqrt(1/2) to sqrt(1/2)
                                A         252 + the index, in wxyz order, of the largest one, which is positive
    sh0     sh0.webp            RGB       indices into a "codebook" of 256 degree-0 SH coefficients
                                A         255 * opacity
    shN     shN_labels.webp     RG        the low and the high byte of an index into the SH palette
            shN_centroids.webp  RGB       the palette, as indices into a "codebook" of 256 SH coefficients

The "shN" entry is optional. Its palette texture is not per Gaussian: a row of it holds 64 entries, and an entry has one
pixel per SH coefficient above degree 0.

Version 1 has linear ranges, "mins" and "maxs", instead of codebooks, and stores opacities as logits.

Version 3 stores a rotation as a rotation vector in RGB, an opacity as 204 * sqrt(opacity), and a palette index in all
of RGB. It allows SH degree 4, and custom per-Gaussian data (see `blind_fields`).
"""

from pysplatio.converters.quantization.quaternions import SmallestThreeLayout
from pysplatio.scene.scene import FilterType

META_FILE_NAME = "meta.json"
# The values of "model" in meta.json and lod-meta.json.
FILTER_BY_MODEL_NAME: dict[str, FilterType] = {"default": "classic", "antialiased": "antialiased", "2dgs": "2dgs"}

MAX_POSITION_CODE = 2**16 - 1
PALETTE_ENTRIES_PER_ROW = 64

# Before version 3, an RGBA pixel is one little-endian smallest-three word.
QUATERNION_LAYOUT = SmallestThreeLayout(8, lsb_first=True)
# Its alpha is this value plus the index of the largest component.
LARGEST_COMPONENT_TAG_BASE = 252
# In version 3, a component of the rotation vector is (byte - V3_ROTATION_OFFSET) / V3_ROTATION_SCALE * pi radians.
V3_ROTATION_OFFSET = 128
V3_ROTATION_SCALE = 127
