# Pawnocchio's net: (768 x 16 + threats + pawn pairs -> 768)x2 -> 16 -> 32 -> 1, in integers.
family: pawnocchio
hidden: 768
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
inputs: [threats, pawn_pairs]
output_buckets: 8
eval_scale: 400

head:
  ops:
    - pairwise
    - {op: rescale, shift: 9, scale: 128}
    # Builds without VNNI add four products in 16 bits.
    - {op: dense, name: l1, outputs: 16, scale: 128, limit: 0.5, in_16_bits: fours}
    - dual
    - {op: rescale, shift: 9}
    - {op: dense, name: l2, outputs: 32, type: int32, limit: 1.98, bias_limit: 8, sum_scale: 262144}
    - crelu
    - {op: dense, name: out, type: int32, limit: 1.98, bias_limit: 8}

file:
  engine: Pawnocchio
  ending: .nnue
  width: 768
  align: 64
  parts:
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
  repository: JonathanHallstrom/pawnocchio
  commit: 'bd86090'
  takes_net: 'Build the engine with zig build -Dnet=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'nneval'
    pattern: 'raw eval: (-?\d+)'
    prints: 'raw'
