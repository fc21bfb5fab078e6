# Tarnished's net: (768 x 16 -> 1792)x2 -> 16 -> 32 -> 1.
family: tarnished
hidden: 1792
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  4, 5, 6, 7,
  8, 9, 10, 11,
  8, 9, 10, 11,
  12, 12, 13, 13,
  12, 12, 13, 13,
  14, 14, 15, 15,
  14, 14, 15, 15,
]
output_buckets: 8
eval_scale: 369

head:
  ops:
    - pairwise
    - {op: rescale, shift: 10}
    - {op: dense, name: l1, outputs: 16, bias: float32}
    - dual
    - {op: dense, name: l2, outputs: 32, summation: fused}
    - screlu
    - {op: dense, name: out, summation: fused, lanes: 16}
    - {op: rescale, scale: 369}

file:
  engine: Tarnished
  ending: .bin
  width: 1792
  align: 64
  parts:
    - feature_weight
    - feature_bias
    - {tensor: l1_weight, order: [input, bucket, output]}
    - l1_bias
    - {tensor: l2_weight, order: [input, bucket, output]}
    - l2_bias
    - {tensor: out_weight, order: [input, bucket, output]}
    - out_bias

engine:
  repository: Bobingstern/Tarnished
  commit: '3aab27b'
  takes_net: 'Build the engine with make EVALFILE=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'eval'
    pattern: 'Raw: (-?\d+)'
    prints: 'raw'
