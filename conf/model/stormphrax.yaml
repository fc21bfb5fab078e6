# Stormphrax's net: (704 x 16 + threats + pawn pairs -> 1024)x2 -> 32 -> 64 -> 1, in integers, with a skip.
family: stormphrax
hidden: 1024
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
inputs: [threats, pawn_pairs]
merged_kings: true
output_buckets: 8
eval_scale: 400

head:
  ops:
    - pairwise
    - {op: rescale, shift: 9, scale: 128}
    - {op: dense, name: l1, outputs: 32, scale: 128, sum_scale: 4096}
    - dual
    - {op: rescale, shift: 6, name: wide}
    - {op: rescale, shift: 6}
    - {op: dense, name: l2, outputs: 64, type: int32, limit: 1.98, bias_limit: 8}
    - {op: crelu, name: g}
    - {op: add, of: [g, wide]}
    - {op: dense, name: out, type: int32, limit: 0.98, bias_limit: 1}
  within: {l1: 46340}  # it is squared in 32 bits

file:
  engine: Stormphrax
  ending: .nnue
  width: 1024
  align: 64
  parts:
    - {ascii: CBNF}
    - {u16: 1}
    - {u16: 14, also: 15}  # mirrored, merged kings and pairwise; 1 more for zstd
    - {u8: 0, checked: false}
    - {u8: 5}  # this shape
    - {u8: 0}  # CReLU
    - {u16: 1024}
    - {u8: 144}  # 16 king buckets, and 128 for threats
    - {u8: 8}
    - {u8: 9, checked: false}  # the length of the name
    - {ascii: chesseval, checked: false}
    - {zeros: 39}
    - {zstd: optional}
    - feature_weight
    - pawn_pairs_weight
    - threats_weight
    - feature_bias
    - {tensor: l1_weight, order: [bucket, input, output], group: 4}
    - l1_bias
    - {tensor: l2_weight, order: [bucket, input, output]}
    - l2_bias
    - out_weight
    - out_bias

engine:
  repository: Ciekce/Stormphrax
  commit: '2402cae'
  takes_net: 'Build the engine with make EVALFILE=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'raweval'
    pattern: '^(-?\d+)$'
    prints: 'raw'
