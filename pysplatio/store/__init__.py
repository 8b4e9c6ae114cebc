"""The native HDF5 scene format, which spec/README.md defines."""
