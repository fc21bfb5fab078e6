"""Numba kernels. `layout` explains their memory and the phases of a step."""
