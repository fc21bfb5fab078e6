# Heimdall's net: (768 x 16 -> 1536)x2 -> 16 -> 32 -> 1, in integers.
family: heimdall
hidden: 1536
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  4, 5, 6, 7,
  8, 8, 9, 9,
  10, 10, 11, 11,
  12, 12, 13, 13,
  12, 12, 13, 13,
  14, 14, 15, 15,
  14, 14, 15, 15,
]
output_buckets: 8
eval_scale: 322

head:
  ops:
    - pairwise
    - {op: rescale, shift: 9, scale: 128}
    # Builds without VNNI add four products in 16 bits.
    - {op: dense, name: l1, outputs: 16, scale: 128, limit: 0.5, in_16_bits: fours}
    - {op: rescale, shift: 8}
    - dual
    - {op: dense, name: l2, outputs: 32, type: int32, limit: 1.98, bias_limit: 8}
    - crelu
    - {op: dense, name: out, type: int32, limit: 1.98, bias_limit: 8}
    - {op: rescale, scale: 262144, rounding: trunc, name: shifted}
  within: {shifted: 6669203}  # it is multiplied by 322 in 32 bits

file:
  engine: Heimdall
  ending: .bin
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
  repository: nocturn9x/heimdall
  commit: 'd8ec13e'
  takes_net: 'Set the UCI option EvalFile to the net.'
  checked: null
  verify:
    option: 'EvalFile'
    command: 'eval'
    pattern: 'Raw eval: (-?\d+)'
    prints: 'raw'
