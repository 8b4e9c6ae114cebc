"""The `coded-splats` encoding: a lossy entropy codec for Gaussians, which spec/coded.md defines.

The Gaussians are sorted in Morton order and split into chunks that decode independently. Within a chunk:

1. `octree` codes the positions, and finds each Gaussian's nearest neighbors among the rows before it.
2. `attributes` maps the other attributes to columns of fixed-point values.
3. `predictor` predicts each value, its quantization step and the scale of its residual from what is already decoded.
4. `rans` entropy-codes the quantized residuals, with the predicted scale as the context.

`encoder` and `decoder` run these stages, and `storage` keeps the result in HDF5. Choosing the step sizes and fitting
the predictor's weights is the job of `pysplatio.compression`.
"""
