"""Triton kernels. No sum in them depends on the order in which programs run, so a run repeats bit for bit."""
