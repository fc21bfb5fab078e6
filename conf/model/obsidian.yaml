# Obsidian's net: (768 x 13 -> 1536)x2 -> 16 -> 32 -> 1.
family: obsidian
hidden: 1536
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  4, 5, 6, 7,
  8, 8, 9, 9,
  10, 10, 10, 10,
  11, 11, 11, 11,
  11, 11, 11, 11,
  12, 12, 12, 12,
  12, 12, 12, 12,
]
output_buckets: 8
eval_scale: 400

head:
  ops:
    - pairwise
    - {op: rescale, shift: 9, scale: 127}
    - {op: dense, name: l1, outputs: 16, scale: 128, bias: float32}
    - dual
    - {op: dense, name: l2, outputs: 32, summation: fused}
    - crelu
    - {op: dense, name: out, summation: fused, lanes: 16}
    - {op: rescale, scale: 400}

file:
  engine: Obsidian
  ending: .bin
  width: 1536
  align: 64
  parts:
    - feature_weight
    - feature_bias
    - {tensor: l1_weight, order: [bucket, input, output]}
    - l1_bias
    - {tensor: l2_weight, order: [bucket, input, output]}
    - l2_bias
    - out_weight
    - out_bias

engine:
  repository: gab8192/Obsidian
  commit: '44239cc'
  takes_net: 'Build the engine with make nopgo EVALFILE=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'eval'
    pattern: 'not normalized: (-?\d+)'
    prints: 'white * raw'
