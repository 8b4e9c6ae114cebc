"""PlayCanvas's SOG format: a meta.json and lossless WebP textures, in a directory or bundled in a ZIP archive.

- `layout`: the description of the format, and the constants that the reader and the writer share.
- `writer`: `write_sog` and `write_unbundled_sog`, for versions 2 and 3. `attribute_encoders` does their quantization.
- `reader`: `read_sog`, for versions 1 to 3. `blind_fields` decodes the custom data of version 3.
- `lod_writer` and `lod_reader`: streamed SOG, a spatial tree over many SOGs with levels of detail.
- `archive` and `textures`: access to the files of a SOG, and WebP encoding and decoding.
- `spec`: the `FormatSpec`s.
"""
