"""Ways to take a training step. `base` has the interface, and `choice` picks one."""
