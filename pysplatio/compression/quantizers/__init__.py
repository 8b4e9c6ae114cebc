"""Quantizers, which round Gaussians to the steps of a `BitAllocation` as closely as each output format permits."""
