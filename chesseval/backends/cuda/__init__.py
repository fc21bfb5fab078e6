"""Triton kernels. They are checked in Triton's interpreter, and have not run on a GPU."""
