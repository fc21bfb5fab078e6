# Reckless's net: (768 x 10 + 66,864 threats -> 768)x2 -> 16 -> 32 -> 1.
family: reckless
hidden: 768
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  4, 5, 6, 7,
  8, 8, 8, 8,
  9, 9, 9, 9,
  9, 9, 9, 9,
  9, 9, 9, 9,
  9, 9, 9, 9,
  9, 9, 9, 9,
]
inputs:
  - {name: threats, targets: {pawn: PNR, king: PNBR}}
bucket_table: [0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5, 6, 6, 6, 7, 7, 7, 7]
output_buckets: 8
eval_scale: 380

head:
  ops:
    - pairwise
    - {op: rescale, shift: 9}
    # Builds without VNNI add four products in 16 bits.
    - {op: dense, name: l1, outputs: 16, bias: float32, limit: 1, in_16_bits: fours}
    - crelu
    - {op: dense, name: l2, outputs: 32, summation: fused}
    - crelu
    - {op: dense, name: out, summation: fused, lanes: 16}
    - {op: rescale, scale: 380}

file:
  engine: Reckless
  ending: .nnue
  width: 768
  align: 64
  parts:
    - threats_weight
    - feature_weight
    - feature_bias
    - {tensor: l1_weight, order: [bucket, input, output], group: 4}
    - l1_bias
    - {tensor: l2_weight, order: [bucket, input, output]}
    - l2_bias
    - out_weight
    - out_bias

engine:
  repository: codedeliveryservice/Reckless
  commit: '789de89'
  takes_net: 'Build the engine with make EVALFILE=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'eval'
    pattern: 'NNUE evaluation +([-+][\d.]+)'
    prints: 'white * raw / 100'
