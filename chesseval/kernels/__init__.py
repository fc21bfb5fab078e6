"""The first layer and what is fused with it: in plain PyTorch, in Numba for CPUs, in Triton for GPUs."""
