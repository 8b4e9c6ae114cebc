"""Readers for training checkpoints, which need neither PyTorch nor the trainer that wrote them.

`containers` opens a file as a `tensors.Checkpoint`, a flat mapping from dotted names to tensors. `reader` then offers
it to the reader of each trainer family in turn. Instant-NGP snapshots have their own container, in `instant_ngp`.
"""
