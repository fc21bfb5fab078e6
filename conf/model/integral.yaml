# Integral's net: (768 x 12 -> 1536)x2 -> 16 -> 32 -> 1.
family: integral
hidden: 1536
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  4, 5, 6, 7,
  8, 8, 9, 9,
  10, 10, 10, 10,
  10, 10, 10, 10,
  11, 11, 11, 11,
  11, 11, 11, 11,
  11, 11, 11, 11,
]
output_buckets: 8
eval_scale: 200

head:
  ops:
    - pairwise
    - {op: rescale, shift: 9}
    # Builds without VNNI add four products in 16 bits.
    - {op: dense, name: l1, outputs: 16, scale: 128, bias: float32, limit: 0.5, in_16_bits: fours}
    - crelu
    - {op: dense, name: l2, outputs: 32, summation: fused}
    - crelu
    - {op: dense, name: out, summation: fused, lanes: 16}
    - {op: rescale, scale: 200}

file:
  engine: Integral
  ending: .nnue
  width: 1536
  align: 64
  parts:
    - feature_weight
    - feature_bias
    - l1_weight
    - l1_bias
    - l2_weight
    - l2_bias
    - out_weight
    - out_bias

engine:
  repository: aronpetko/integral
  commit: '3f15ba6'
  takes_net: 'Build the engine with make EVALFILE=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'eval'
    pattern: '^info cp (-?\d+)'
    prints: 'raw'
