# (768 -> N)x2 -> 1 with SCReLU: the defaults.
family: bullet
