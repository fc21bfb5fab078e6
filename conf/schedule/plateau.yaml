kind: plateau
factor: 0.3
