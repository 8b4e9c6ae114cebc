"""Niantic's SPZ format. Versions 1 to 4 are read, and versions 2 to 4 are written.

- `writer`: `write_spz`, and how each attribute of a Gaussian is encoded in bytes.
- `reader`: `read_spz`.
- `container`: the header, and the layout of the file around the six attribute streams.
- `parallel_gzip` and `zstd_streams`: the lossless compression of versions 1 to 3, and of version 4.
- `spec`: the `FormatSpec`.
"""
