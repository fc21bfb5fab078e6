# Clover's net: (768 x 7 -> 1280)x2 -> 1, SCReLU.
family: clover
hidden: 1280
mirror: true
king_buckets: [  # files a to d, from rank 1
  0, 1, 2, 3,
  0, 1, 2, 3,
  4, 4, 5, 5,
  4, 4, 5, 5,
  6, 6, 6, 6,
  6, 6, 6, 6,
  6, 6, 6, 6,
  6, 6, 6, 6,
]
output_buckets: 8
eval_scale: 225

head:
  within: {out: 5000000}  # it is formed and scaled in 32 bits

file:
  engine: Clover
  ending: .nnue
  width: 1280
  align: 64

engine:
  repository: lucametehau/CloverEngine
  commit: 'e647926'
  takes_net: 'Build the engine with make EVALFILE=PATH.'
  checked: 'its scaled score in 200 of 200 positions'
  verify:
    command: 'eval'
    pattern: '^(-?\d+)$'
    prints: 'trunc(raw * (741 + (91 * P + 309 * N + 338 * B + 514 * R + 989 * Q) // 32) / 1024)'
