"""Fits Gaussians to images, by the method of 3D Gaussian Splatting (Kerbl et al. 2023).

- `trainer`: one training step, and the loops around it.
- `config`: the learning rates, the objective and the training schedule.
- `losses`: the gradients of L1, L2 and SSIM.
- `optimizer`: Adam.
- `densification`: clone, split and prune.
- `datasets`, `baking` and `initialization`: the training images, and the first Gaussians of a baked field.
- `budget`: how long training lasts.
- `cpu` and `cuda`: the kernel launches of each device.

The backward pass is in `renderer/splats`: `cpu/backward.py` and `cuda/backward.cu` for blending, and
`projection_backward.py` for the projection.
"""
