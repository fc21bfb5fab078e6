# Viridithas's net: (704 x 16 + threats + pawn pairs -> 1024)x2 -> 32 -> 32 gated -> 1, with a skip.
family: viridithas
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
eval_scale: 240

head:
  ops:
    - pairwise
    - {op: rescale, shift: 9}
    # Builds without VNNI add four products in 16 bits.
    - {op: dense, name: l1, outputs: 32, bias: float32, limit: 1, in_16_bits: fours}
    - {op: hard_swish, name: h}
    - {op: dense, name: l2, outputs: 64, summation: fused}
    - {op: split, widths: [32, 32], name: [gate, value]}
    - {op: hard_swish, of: gate, name: opened}
    - {op: product, of: [opened, value], name: gated}
    - {op: add, of: [gated, h]}
    - {op: dense, name: out, summation: fused, lanes: 16}
    - {op: rescale, scale: 240}

file:
  engine: Viridithas
  ending: .zst
  width: 1024
  parts:
    - {zstd: always}
    - pawn_pairs_weight
    - threats_weight
    - feature_weight
    - feature_bias
    - {tensor: l1_weight, order: [input, bucket, output]}
    - l1_bias
    - {tensor: l2_weight, order: [input, bucket, output]}
    - l2_bias
    - {tensor: out_weight, order: [input, bucket, output]}
    - out_bias

engine:
  repository: cosmobobak/viridithas
  commit: '8bc0706'
  takes_net: 'Build the engine with make EVALFILE=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'raweval'
    pattern: '^(-?\d+)$'
    prints: 'raw'
