# Berserk's net: (768 x 16 -> 1024)x2 -> 16 -> 32 -> 1, with ReLU in integers.
family: berserk
hidden: 1024
mirror: true
king_buckets: [  # files a to d, from rank 1
  3, 2, 1, 0,
  7, 6, 5, 4,
  11, 10, 9, 8,
  11, 10, 9, 8,
  13, 13, 12, 12,
  13, 13, 12, 12,
  15, 15, 14, 14,
  15, 15, 14, 14,
]
square_xor: 63  # it counts from a8, with the king on files e to h
qa: 1024
units_per_pawn: 158
eval_scale: 640

head:
  ops:
    # The engine fixes the shifts. The scales are our choice.
    - {op: crelu, top: 127/32}
    - {op: rescale, shift: 5}
    # Builds without VNNI add four products in 16 bits.
    - {op: dense, name: l1, outputs: 16, limit: 1, in_16_bits: fours}
    - {op: rescale, shift: 5}
    - {op: relu, name: h}
    - {op: dense, name: l2, outputs: 32, type: int16, scale: 256, limit: 4}
    - {op: rescale, shift: 5}
    - {op: relu, name: g}
    - {op: dense, name: out, type: int16, scale: 5120, limit: 1.5}
    - {op: rescale, shift: 12}
  within: {h: 32767, g: 8191}  # 16 bits, and what keeps the last sum within 32

file:
  engine: Berserk
  ending: .nn
  width: 1024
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
  repository: jhonnold/berserk
  commit: '19f96bd'
  takes_net: 'Set the UCI option EvalFile to the net.'
  checked: 'its scaled score in 200 of 200 positions'
  verify:
    option: 'EvalFile'
    command: 'eval'
    pattern: 'NNUE Score: (-?\d+)cp'
    prints: 'trunc(white * raw / 1.58)'
