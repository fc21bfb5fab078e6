"""What a net computes: its description, its operations, the plain PyTorch net, and the losses."""
