"""The CPU splat rasterizer.

`rasterizer` runs a frame on the thread pool. It projects the Gaussians with SIMD and lists their tile intersections
(`binning`). One thread then sorts (`sorting`) and blends (`forward`) each tile within the cache (`tile_buffer`).
`backward` and `sensitivity` are other passes over the same lists, and `traversal` has the loop that all three share.
"""
