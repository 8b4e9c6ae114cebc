"""PlayCanvas's compressed PLY: chunks of 256 Gaussians, each quantized within the value ranges of its chunk."""
