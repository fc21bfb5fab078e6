# (768, mirrored -> N)x2, multiplied pairwise -> 16 -> 32 -> 1, with 8 output buckets.
hidden: 512
mirror: true
activation: pairwise
output_buckets: 8
dense: [16, 32]
