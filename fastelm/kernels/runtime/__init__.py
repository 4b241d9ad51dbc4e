"""Compiling, caching and launching kernels; their buffers and argument checks."""
