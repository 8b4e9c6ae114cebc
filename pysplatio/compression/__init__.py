"""Lossy compression of scenes by rate-distortion optimization.

Nothing here needs photos. The source scene is its own ground truth: distortion is the mean squared error (MSE) between
renders of the source and renders of the compressed file, and rate is the size of that file in bits.

**View sets** (`view_sets`) say where the scene is looked at from. Each is a distribution of cameras, such as an orbit,
the inside of a room, or close-ups. *Sensitivity views* are sampled from it to decide where the bits go. *Validation
views* are sampled with other seeds to score the result, so the reported PSNR is not overfitted. The mean PSNR of each
*main* view set must meet the target; the worst view of an *auxiliary* view set may be a few decibels lower.

**Sensitivity** (`sensitivity`) is the MSE that a unit change to one attribute of one Gaussian would add, averaged over
the sensitivity views. It predicts the distortion of pruning or rounding without rendering again.

**Lambda** (`bit_allocation`) is the exchange rate between the two costs: the encoder minimizes distortion + lambda *
bits, so a bit is spent only where it saves more MSE than lambda. This one value decides which Gaussians are pruned,
the SH degree of each, and every quantization step. A larger lambda gives a smaller file of lower quality. It is called
`rd_lambda` in units of MSE per bit, and `lambda_db` in decibels relative to an initial estimate.

**Rate control** (`rate_control`) searches for the lambda that just meets the target PSNR or size. Each trial quantizes
the scene for the output format (`quantizers`), writes that *candidate* to a real file, and measures the file.

**Refitting** (`refitting`) is an optional first stage. It removes far more Gaussians than pruning can, because it
trains the remaining ones on renders of the source.

Start reading at `pipeline.compress_scene`.
"""
