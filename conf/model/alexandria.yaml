# Alexandria's net: (768 x 16 -> 1536)x2 -> 16 -> 32 -> 1.
family: alexandria
hidden: 1536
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
bucket_table: [7, 7, 7, 6, 6, 6, 5, 5, 5, 4, 4, 4, 3, 3, 3, 3, 2, 2, 2, 2, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0]
output_buckets: 8
eval_scale: 362

head:
  ops:
    - pairwise
    - {op: rescale, shift: 10}
    - {op: dense, name: l1, outputs: 16, bias: float32}
    - dual
    - {op: dense, name: l2, outputs: 32, summation: fused}
    - screlu
    - {op: dense, name: out, summation: fused, lanes: 16}
    - {op: rescale, scale: 362}

file:
  engine: Alexandria
  ending: .net
  width: 1536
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
  repository: PGG106/Alexandria
  commit: '2ebf114'
  takes_net: 'Build the engine with make EVALFILE=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'eval'
    pattern: 'Raw eval: (-?\d+)'
    prints: 'raw'
