"""The float net: its architecture, its definition in PyTorch, its fast CPU form, the loss and checkpoints."""
