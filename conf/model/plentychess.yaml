# PlentyChess's net: (768 x 12 + threats + pawn pairs -> 1024)x2 -> 16 -> 32 -> 1, with a skip.
family: plentychess
hidden: 1024
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  4, 5, 6, 7,
  8, 8, 9, 9,
  10, 10, 10, 10,
  11, 11, 11, 11,
  11, 11, 11, 11,
  11, 11, 11, 11,
  11, 11, 11, 11,
]
inputs: [threats, pawn_pairs]
output_buckets: 8
eval_scale: 287

head:
  ops:
    - pairwise
    - {op: rescale, shift: 9}
    # Builds without VNNI add four products in 16 bits.
    - {op: dense, name: l1, outputs: 16, bias: float32, limit: 1, in_16_bits: fours}
    - {op: dual, name: h}
    - {op: dense, name: l2, outputs: 32, summation: fused}
    - {op: screlu, name: g}
    - {op: concat, of: [g, h]}
    - {op: dense, name: out, summation: fused, lanes: 16}
    - {op: rescale, scale: 287}

file:
  engine: PlentyChess
  ending: .bin
  width: 1024
  parts:
    - leb128:
        - feature_weight
        - pawn_pairs_weight
        - threats_weight
        - feature_bias
        - {tensor: l1_weight, order: [input, bucket, output]}
        - l1_bias
        - {tensor: l2_weight, order: [input, bucket, output]}
        - l2_bias
        - {tensor: out_weight, order: [input, bucket, output]}
        - out_bias

engine:
  repository: Yoshie2000/PlentyChess
  commit: '20878a8'
  takes_net: 'Build the engine with make EVALFILE=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'eval'
    pattern: '^(-?\d+)$'
    prints: 'raw'
