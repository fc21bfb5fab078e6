# Halogen's net: (768 x 8 + 79,856 threats -> 768)x2 -> 16 -> 32 -> 1.
family: halogen
hidden: 768
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  4, 4, 5, 5,
  6, 6, 6, 6,
  6, 6, 6, 6,
  7, 7, 7, 7,
  7, 7, 7, 7,
  7, 7, 7, 7,
  7, 7, 7, 7,
]
inputs:
  - name: threats
    targets: {pawn: PNR, knight: PNBRQK, bishop: PNBRK, rook: PNBRK, queen: PNBRQK, king: PNBR}
    mutual: true
    order: [kind, side, square, target_kind, target_side]
output_buckets: 8
eval_scale: 192.5

head:
  ops:
    - pairwise
    - {op: rescale, shift: 9, scale: 127}
    - {op: dense, name: l1, outputs: 16, bias: int16, bias_scale: 16320}
    - {op: rescale, rounding: float}
    - dual
    - {op: dense, name: l2, outputs: 32, summation: fused}
    - crelu
    - {op: dense, name: out, summation: single, lanes: 16}
    - {op: rescale, scale: 192.5}

file:
  engine: Halogen
  ending: .nn
  width: 768
  align: 64
  parts:
    - feature_weight
    - threats_weight
    - feature_bias
    - {tensor: l1_weight, type: int16}
    - l1_bias
    - l2_weight
    - l2_bias
    - out_weight
    - out_bias

engine:
  repository: KierenP/Halogen
  commit: 'ceb2e08'
  takes_net: 'Build the engine with make EVALFILE=PATH.'
  checked: 'its integer in 200 of 200 positions'
  verify:
    command: 'eval'
    pattern: 'Eval: (-?\d+)'
    prints: 'raw'
