"""Numba kernels for a training step. `layout` describes the memory that they share."""
