# (768 x 10 king buckets, mirrored -> N)x2 -> 1, with 8 output buckets.
hidden: 512
mirror: true
output_buckets: 8
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  4, 4, 5, 5,
  6, 6, 6, 6,
  7, 7, 7, 7,
  8, 8, 8, 8,
  8, 8, 8, 8,
  9, 9, 9, 9,
  9, 9, 9, 9,
]
