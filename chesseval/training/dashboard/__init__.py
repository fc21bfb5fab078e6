"""What a run shows of itself: TensorBoard's curves and pictures, and the diagnosis at its end."""
